"""Sweeps of callables on the scripted clock, from Python and from the command line."""

import csv
import io
import json
import sys
import weakref

import numpy as np
import pytest
from helpers import assert_manifest_matches, edit_json, flat, mentions, reseal
from pytest import approx  # noqa: PT013
from standin import installed_driver
from sweep_helpers import two_kernels

import bench
from bench.records.summary import read_summary

pytestmark = pytest.mark.usefixtures("toy")


class OutOfMemoryError(RuntimeError):
    """As PyTorch's is named."""


def troubled(n):
    if n == 2:
        raise OutOfMemoryError("Tried to allocate 2 GiB.")
    if n == 3:
        raise ValueError("no such shape in /home/somebody/model.py")
    step = two_kernels(n)
    return (lambda: step().get()) if n == 4 else step


def rows(markdown):
    lines = [line for line in markdown.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Writes a user's file, which imports the helpers."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(text=""):
        (tmp_path / "swept.py").write_text(f"import bench\nfrom sweep_helpers import *\n{text}")
        sys.modules.pop("swept", None)

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield write
    sys.modules.pop("swept", None)


def test_the_known_figures_and_the_crossover_come_back(cli):
    result = bench.sweep(two_kernels, n=[64, 1, 2, 512], rounds=6)
    assert result.points == [{"n": 64}, {"n": 1}, {"n": 2}, {"n": 512}]
    assert [each[:1] + each[2:4] for each in result.line().readings] == [
        approx(each) for each in [(1, 16.5, 5.5), (2, 17.5, 7.5), (64, 136.5, 131.5)]
    ] + [approx((512, 1032.5, 1027.5))]
    assert (result.pays_up_to, result.crossover.below, result.crossover.above) == (64, 64, 512)
    assert (result.at(n=2).speedup, result.at(n=2).memory_bytes) == (approx(17.5 / 7.5), 128)
    assert result.failures == {}
    timings = ["1", "16.50", "5.50", "3.00x faster", "2.00", "128 B"]
    assert rows(result.to_markdown())[3] == timings
    assert [each[:3] for each in result.changes] == [({}, 64, 512)]
    assert max(map(len, repr(result).splitlines())) <= 80

    folder = result.save("run")
    assert_manifest_matches(folder)
    assert read_summary(folder) == result.summary
    assert cli("show", "run", "--markdown").out == result.to_markdown()
    details = cli("show", "run", "--markdown", "--details").out
    assert rows(details)[3] == [*timings, "+36%", "2.20x"]
    assert mentions(details, "faster ... n=1 to 64 ... crossover ... 64 ... 512")
    assert json.loads(cli("verify", "run", "--json").out)["verified"]
    assert cli("diff", "run", "run").code == 0
    assert cli("report", "run", "--out", "page.html").code == 0
    assert cli("figures", "run", "--out", "drawn").code == 0
    assert [each.name for each in folder.parent.glob("drawn/*.svg")] == ["sweep-two_kernels.svg"]
    result.at(n=1).save("one")
    assert json.loads(cli("verify", "one", "--json").out)["verified"]


def test_the_chart_draws_the_lines():
    result = bench.sweep(two_kernels, n=[1, 2], rounds=6)
    times, gains, _ = result.figure().axes
    assert [list(each.get_ydata()) for each in times.lines] == [[16.5, 17.5], [5.5, 7.5]]
    assert list(gains.lines[0].get_ydata()) == approx([3, 17.5 / 7.5])
    assert result._repr_html_().count("<img") == 1


@pytest.mark.slow
def test_axes_multiply_and_points_are_never_set_against_each_other():
    def both(dtype, batch):
        step = two_kernels(batch * np.dtype(dtype).itemsize)
        return {"two": step, "one": lambda: step.x * 2 + 2}

    result = bench.sweep(both, dtype=[np.int8, np.int64], batch=[1, 64], rounds=6)
    assert [str(line) for line in result.lines] == [
        f"{name} with dtype={dtype}" for dtype in ("int8", "int64") for name in ("two", "one")
    ]
    assert result.line("one", dtype=np.int8).pays_up_to == 64
    assert result.line("one", dtype="int64").pays_up_to == 1
    assert result.summary.settings.batch is None
    assert result.at(dtype=np.int64, batch=1)["one"].samples("graph") == approx(3.5 + 16)
    assert max(map(len, repr(result).splitlines())) <= 80
    with pytest.raises(bench.UsageError, match="2 points"):
        result.at(batch=1)


def test_an_axis_of_names_gives_a_table_and_no_line():
    result = bench.sweep(lambda kind: two_kernels(len(kind)), kind=["a", "bb"], rounds=6)
    assert [row[:3] for row in rows(result.to_markdown())[2:]] == [
        ["a", "16.50", "5.50"],
        ["bb", "17.50", "7.50"],
    ]
    assert result.lines == []


def test_a_point_brings_its_own_inputs():
    def make(n):
        step = two_kernels(n)
        return bench.Point(step, inputs=step.x)

    result = bench.sweep(make, n=[1, 2, 4], rounds=6)
    assert [each.graph_us for each in result.line().readings] == approx([12.5, 14.5, 20.5])
    assert result.pays_up_to == 2
    with pytest.raises(bench.UsageError, match="rounds"):
        bench.Point(make, rounds=3)


def test_no_point_is_lost_to_anothers_failure(cli):
    result = bench.sweep(troubled, n=[2, 1, 3, 4, 5], rounds=6, out="run")
    assert result.points == [{"n": 1}, {"n": 5}]
    kinds = {case[-1]: each.kind for case, each in result.summary.failed_points.items()}
    assert kinds == {"2": "machine", "3": "error", "4": "check"}
    assert list(result.failures) == ["n=2", "n=3", "n=4"]
    assert "somebody" not in "".join(result.failures.values())
    assert [row[3] for row in rows(result.to_markdown())[2:]].count("FAILED") == 3
    with pytest.raises(bench.UsageError, match="2 GiB"):
        result.at(n=2)
    assert read_summary(result.save("again")) == result.summary
    assert cli("show", "run").out == cli("show", "again").out
    assert cli("verify", "run").code == 1


def test_each_point_is_freed_before_the_next_is_made():
    made = []

    def make(n):
        assert not any(each() for each in made)
        step = two_kernels(n)
        made.append(weakref.ref(step.x))
        return bench.Point((lambda: step() + 1 // 0) if n == 2 else step, inputs=step.x)

    failures = bench.sweep(make, n=[1, 2, 3], rounds=2).failures
    assert list(failures) == ["n=2"], failures


def test_without_any_point_the_error_is_raised_and_nothing_is_written(tmp_path):
    with pytest.raises(ValueError, match="no such shape") as raised:
        bench.sweep(troubled, n=[2, 3], out=tmp_path / "run")
    assert "2 GiB" in raised.value.__notes__[-1]
    assert not (tmp_path / "run").exists()


def test_wrong_and_unverified_work_is_on_no_line():
    def make(n):
        step = two_kernels(n)
        if n == 3:
            return {"step": lambda: step() and None}
        return {"step": step, "other": lambda: (step.x + 1) * (2 if n == 1 else 3)}

    result = bench.sweep(make, n=[1, 2, 3], rounds=6)
    assert [[each.size for each in line.readings] for line in result.lines] == [[1, 2], [1]]
    assert list(result.failures) == ["n=2"]
    assert [row[4] for row in rows(result.to_markdown())[5:7]] == ["MISMATCH", "UNVERIFIED"]


def test_the_first_line_stays_first_if_its_first_point_is_lost():
    def make(n, scale):
        if (n, scale) == (1, 2):
            raise MemoryError
        return two_kernels(n * 64 if scale == 2 else n)

    result = bench.sweep(make, n=[1, 8], scale=[2, 3], rounds=6)
    assert [line.fixed for line in result.lines] == [{"scale": 2}, {"scale": 3}]
    assert result.pays_up_to is None


def test_the_cautions_of_a_point_are_shown_with_the_table():
    def make(n):
        step, calls = two_kernels(n), []
        return lambda: (calls.append(1) if n == 2 else None, step())[1]

    result = bench.sweep(make, n=[1, 2], rounds=2)
    (caution,) = result.summary.cases["make.n-2"].assurances["work"].cautions
    assert f"At n=2: {caution}" in flat(repr(result))


def test_the_runtimes_own_error_is_a_lack_of_memory_too():
    def make(n):
        if n == 2:
            raise RuntimeError("cudaErrorMemoryAllocation: out of memory")
        return two_kernels(n)

    failed = bench.sweep(make, n=[1, 2], rounds=2).summary.failed_points
    assert [each.kind for each in failed.values()] == ["machine"]


@pytest.mark.parametrize(
    ("make", "keywords", "said"),
    [
        (two_kernels, {}, "axes alone|needs an axis"),
        (two_kernels, {"m": [1]}, "Unknown axis"),
        (two_kernels, {"scale": [1]}, "'n'"),
        (two_kernels, {"n": []}, "no values"),
        (two_kernels, {"n": [1], "batch": [1, 2]}, "Unknown axis 'batch'"),
        (two_kernels, {"n": [1], "seed": 3}, "for a workload"),
        (two_kernels, {"n": [1], "rounds": 0}, "rounds"),
        (lambda: None, {"n": [1]}, "takes no parameter"),
        (lambda n: two_kernels(n)(), {"n": [1]}, "without calling it"),
        ({"a": two_kernels}, {"n": [1]}, "is a dict"),
    ],
)
def test_mistakes_are_named(make, keywords, said):
    with pytest.raises(bench.UsageError, match=said):
        bench.sweep(make, **keywords)


@pytest.mark.slow
def test_diff_sets_a_point_against_the_same_point_only(cli):
    def make(n):
        if n in lacking:
            raise MemoryError
        return two_kernels(n * slowness.get(n, 1))

    def diff(name, sizes):
        bench.sweep(make, n=sizes, rounds=6, out=name)
        outcome = cli("diff", "old", name, "--json")
        return outcome.code, json.loads(outcome.out)

    lacking, slowness = {8}, {}
    bench.sweep(make, n=[1, 2, 8], rounds=6, out="old")
    assert diff("same", [1, 2, 8])[0] == 0
    verification = json.loads(cli("verify", "same", "--json").out)
    assert (verification["passed"], verification["verified"]) == (True, False)

    code, found = diff("others", [1, 64])
    assert (code, {each["case"] for each in found["changes"]}) == (0, {"make.n-1"})
    slowness[2] = 2
    code, found = diff("slower", [2, 1])
    slower = {each["case"] for each in found["changes"] if each["verdict"] == "slower"}
    assert (code, slower) == (1, {"make.n-2"})
    lacking.add(2)
    code, found = diff("lost", [1, 2])
    assert (code, [each["case"] for each in found["lost"]]) == (1, ["make.n-2"])


@pytest.mark.parametrize(
    "edit",
    [
        lambda sweep: sweep["crossovers"][0].update(above=1024),
        lambda sweep: sweep["crossovers"].clear(),
        lambda sweep: sweep["points"]["two_kernels.n-1"].update(n=0),
        lambda sweep: sweep["failures"].update(
            {"two_kernels.n-1": {"kind": "machine", "reason": "None."}}
        ),
    ],
)
def test_verify_finds_an_edited_sweep(cli, edit):
    run = bench.sweep(two_kernels, n=[1, 2, 512], rounds=6).save("run")
    edit_json(run / "summary.json", lambda summary: edit(summary["sweeps"][0]))
    reseal(run)
    assert cli("verify", "run").code == 1


def test_csv_has_the_axes_and_keeps_text_as_text(cli):
    bench.sweep(lambda n, kind: two_kernels(n), n=[1], kind=["=1+1"], rounds=2, out="run")
    lines = list(csv.DictReader(io.StringIO(cli("show", "run", "--csv").out)))
    assert {(each["axis_n"], each["axis_kind"]) for each in lines} == {("1", "'=1+1")}
    assert cli("show", "run", "--csv", "--markdown").code == 2


@pytest.mark.slow
def test_the_command_compares_several_functions_at_each_point(cli, model):
    model(
        "def fed(n):\n"
        "    step = two_kernels(n)\n"
        "    return bench.Point(step, inputs=step.x)\n"
        "def also_fed(n):\n"
        "    return fed(n)\n"
        "def wrong(n):\n"
        "    return two_kernels(n, 2 + (n == 2))\n"
    )
    targets = "swept.py:two_kernels", "swept.py:fed"
    options = "--axis", "n=1,2", "--rounds", 6
    # Only one of these two follows the other values in `inputs`.
    assert cli("compare", *targets, *options).code == 1
    assert cli("compare", "swept.py:also_fed", targets[1], *options).code == 0

    targets += ("--outputs-differ",)
    outcome = cli("compare", *targets, *options, "--json", "--out", "run")
    assert outcome.code == 0, outcome.err
    timed = json.loads(outcome.out)["timing_cases"]["two_kernels.n-2"]["timing_variants"]
    assert timed["fed_copying"]["host_single_us"]["median"] == 14.5
    assert timed["two_kernels_copying"]["host_single_us"]["median"] == 7.5
    assert cli("compare", *targets[::-1], *options, "--out", "turned").code == 0
    assert json.loads(cli("diff", "run", "turned", "--json").out)["not_compared"] == 0

    wrong = "compare", targets[0], "swept.py:wrong", *options
    assert cli(*wrong).code == 1
    assert cli(*wrong, "--outputs-differ").code == 0


def test_the_command_looks_up_names_at_each_point(cli, model):
    model(
        "def make(n):\n"
        "    global x\n"
        "    x = array(np.ones(n, np.float32))\n"
        "    return lambda: x + 1\n"
    )
    options = "--axis", "n=1,8", "--inputs", "swept.py:x", "--rounds", 2, "--json"
    cases = json.loads(cli("compare", "swept.py:make", *options).out)["cases"].values()
    assert [each["graph_costs"]["work"]["input_bytes"] for each in cases] == [4, 32]


@pytest.mark.slow_except("1,2,3,4-1")
@pytest.mark.parametrize(("sizes", "code"), [("1,2", 3), ("1,2,3", 2), ("1,2,3,4", 1), ("2", 3)])
def test_the_gravest_failure_is_the_exit_code(cli, tmp_path, sizes, code):
    outcome = cli("compare", f"{__file__}:troubled", "--axis", f"n={sizes}", "--out", "run")
    assert outcome.code == code
    assert "2 GiB" in flat(outcome.out + outcome.err)
    assert (tmp_path / "run").exists() == sizes.startswith("1")


def test_a_sweep_is_resumed_after_ctrl_c_and_after_a_fault(cli, model, toy, tmp_path):
    model(
        "import os\n"
        "def make(n):\n"
        "    if os.path.exists(f'stop-{n}'):\n"
        "        raise KeyboardInterrupt\n"
        "    installed_driver().script.faults_in = 'toy' * (n == 3)\n"
        "    return two_kernels(n)\n"
    )
    command = "compare", "swept.py:make", "--axis", "n=1,2,3,4", "--out", "run"
    (tmp_path / "stop-2").touch()
    assert cli(*command, "--rounds", 2).code == 130
    assert list(read_summary(tmp_path / "run").cases) == ["make.n-1"]

    (tmp_path / "stop-2").unlink()
    assert cli(*command[:3], "n=1,2", "--out", "run", "--resume").code == 2
    assert cli(*command, "--resume", "--rounds", 3).code == 2
    assert cli("run", "--resume", "--out", "run").code == 2
    source = (tmp_path / "swept.py").read_text()
    (tmp_path / "swept.py").write_text(f"{source}two_kernels = None\n")
    assert cli(*command, "--resume").code == 2
    (tmp_path / "swept.py").write_text(source)
    # The interrupted point would come last, and the fault at 3 keeps it from running.
    assert cli(*command, "--resume").code == 1
    summary = read_summary(tmp_path / "run")
    assert list(summary.failed_points) == ["make.n-3"]
    assert summary.unfinished == ["make.n-2", "make.n-4"]

    # As in a new process.
    toy.script.faults_in, installed_driver().last_kernel = "", None
    assert cli(*command, "--resume").code == 1
    assert list(read_summary(tmp_path / "run").cases) == ["make.n-1", "make.n-4", "make.n-2"]
    assert_manifest_matches(tmp_path / "run")
