"""`compare` on a scripted clock: its figures, its result, its command and its pytest fixture."""

import json
import sys
import textwrap
import weakref
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from fakes.toy_state import hidden
from helpers import ROOT, assert_manifest_matches, flat
from pytest import approx  # noqa: PT013
from standin import ALLOCATION_NODE, CLUSTER, COOPERATIVE, DEPENDENT, installed_driver

import bench
from bench.devices.selection import has_nvidia_gpu
from bench.records.summary import MODE_METRICS

VALUES = np.linspace(-3, 3, 64, dtype=np.float32)


def four_kernels(toy):
    """Python takes 5 us a launch and the driver 2; a kernel takes 0.5, and a sync 1.5."""
    toy.script.kernel_ns["toy"] = 500
    x = toy.asarray(VALUES)

    def step():
        return (x + 1) * 2 + x * 3

    return step


def medians(result, mode):
    return [float(np.median(result.samples(mode, metric))) for metric in MODE_METRICS]


def test_the_known_figures_come_back(toy):
    result = bench.compare(four_kernels(toy))
    assert medians(result, "stream") == approx([30, 28, 28 + 2 / 16, 28 + 0.5 / 16, 2], abs=1e-3)
    assert medians(result, "native")[:2] == approx([10, 8])
    assert medians(result, "graph") == approx([5.5, 2, 2 + 3.5 / 16, 2 + 2 / 16, 2], abs=1e-3)
    assert (result.speedup, result.verdict, result.nodes) == (approx(30 / 5.5), "faster", 4)
    # Capturing takes 4 x 5 + 7 us and instantiating 50; each replay saves 24.5.
    assert result.payback_replays == 4
    text = flat(repr(result))
    assert "A graph makes step 5.45x as fast" in text
    assert "Of the 24.50 µs that it saves a call, Python's share is 20.00 µs" in text
    assert "and the driver's 4.50 µs." in text
    assert "4 nodes took 27.0 µs to capture, 50.0 µs to instantiate" in text
    assert "A/A noise floor: 0.0% (call and sync) and 0.0% (GPU time)." in text
    assert "warm L2" in text
    assert max(map(len, repr(result).splitlines())) <= 80


def test_a_graph_that_loses_never_pays_back(toy):
    toy.script.graph_launch_ns = 50_000
    result = bench.compare(four_kernels(toy))
    assert (result.verdict, result.payback_replays) == ("slower", None)
    assert "paid" not in repr(result)


@pytest.mark.parametrize("sleep_us", [100, 20_000, 400_000])
def test_a_sleep_moves_the_host_timings_and_leaves_gpu_time_alone(toy, sleep_us):
    step = four_kernels(toy)

    def sleepy():
        installed_driver().now += 1000 * sleep_us
        return step()

    result = bench.compare(sleepy, rounds=6)
    timings = result.summary.timing_cases["sleepy"]
    assert medians(result, "stream")[:2] == approx([sleep_us + 30, sleep_us + 28])
    assert (timings.batches["sleepy"].gated, medians(result, "graph")[-1]) == (16, approx(2))
    if sleep_us < 125_000:
        assert medians(result, "stream")[-1] == approx(2)
    else:
        assert "too long to queue one call" in timings.missing_samples["sleepy_stream"]


def test_very_slow_work_gets_fewer_rounds(toy):
    step = four_kernels(toy)
    toy.script.kernel_ns["toy"] = 100e6
    assert len(bench.compare(step).samples("graph")) == 6


def test_reset_runs_before_each_turn_and_is_never_timed(toy):
    step, resets = four_kernels(toy), hidden()

    def reset(stream):
        resets().append(stream.ptr)
        installed_driver().now += 1e6

    counts = []
    for rounds in (6, 7):
        assert medians(bench.compare(step, reset=reset, rounds=rounds), "stream")[0] == approx(30)
        counts.append(len(resets()) - sum(counts))
    assert counts[1] - counts[0] == 6  # stream, native, graph, the control, and two unrolled


def test_without_outputs_there_is_no_verdict(toy, cli):
    step = four_kernels(toy)
    result = bench.compare(lambda: step() and None)
    assert (result.verified, result.verdict, result.payback_replays) == (False, None, None)
    assert "work is UNVERIFIED, so there is no verdict" in repr(result)
    assert "as fast" not in repr(result)
    result.save("run")
    assert "faster" not in cli("show", "run", "--json").out
    verified = cli("verify", "run")
    assert (verified.code, "not shown to be right" in flat(verified.out)) == (1, True)


@pytest.mark.slow
def test_several_are_set_against_the_first_whatever_their_names(toy):
    step, x = four_kernels(toy), toy.asarray(VALUES)
    several = {"as it is": step, "copy": lambda: x + 0, "<b>": lambda: x + 1 + 1}
    result = bench.compare(several, outputs_differ=True)
    assert result.names == ["as-it-is", "copy", "b"]
    assert [result[name].nodes for name in result.names] == [4, 1, 2]
    assert "copy 3.33x faster 1.38x faster 4.00x faster" in flat(repr(result))
    assert "<td" in result._repr_html_()
    with pytest.raises(KeyError):
        result["other"]


def test_a_comparison_is_a_run_like_any_other(toy, cli, tmp_path):
    step = four_kernels(toy)
    toy.script.noise = 0.01
    before = bench.compare(step)
    assert before.save("before") == before.save("before again").with_name("before")
    assert_manifest_matches(tmp_path / "before")
    assert flat(cli("show", "before").out) == flat(repr(before))
    assert max(map(len, cli("show", "before", "--details").out.splitlines())) <= 80
    assert cli("figures", "before").code == cli("report", "before").code == 0
    assert cli("verify", "before").code == 0
    toy.script.kernel_ns["toy"] = 700
    bench.compare(step).save("after")
    assert cli("diff", "before", "after").code == 1
    with pytest.raises(bench.UsageError, match="never overwritten"):
        before.save("after")
    assert str(tmp_path) not in (tmp_path / "before/summary.json").read_text()


def test_the_native_launches_keep_their_attributes(toy):
    y, switched_on = toy.zeros(64, np.float32), [1, 0, 0]
    attributes = [{COOPERATIVE: switched_on}, {DEPENDENT: switched_on, CLUSTER: [2, 1, 1]}, {}]

    def step():
        for each in attributes:
            toy.launch(partial(np.add, y.view, 1, out=y.view), attributes=each)
        return y

    assert "native" in bench.compare(step, rounds=1).modes
    launched = [node for node in installed_driver().stream_launches if node.kernel.name == "toy"]
    assert [node.attributes for node in launched[:3]] == attributes


def test_a_cluster_of_one_block_is_launched_as_a_plain_kernel(toy):
    y = toy.zeros(64, np.float32)

    def step():
        toy.launch(partial(np.add, y.view, 1, out=y.view), attributes={CLUSTER: [1, 1, 1]})
        return y

    bench.compare(step, rounds=1)
    launched = [node for node in installed_driver().stream_launches if node.kernel.name == "toy"]
    assert launched[0].attributes == {}


def test_a_graph_that_allocates_has_one_instance(toy):
    x = toy.asarray(VALUES)

    def step():
        toy.launch(lambda: None, kind=ALLOCATION_NODE)
        return x + 1

    assert "as the graph holds more than kernels" in flat(repr(bench.compare(step)))


def test_every_graph_is_destroyed(toy):
    bench.compare(four_kernels(toy))
    with pytest.raises(bench.CheckError):
        bench.compare(lambda: None)
    driver = installed_driver()
    assert driver.destroyed == len(driver.graphs) + len(driver.instances)


@pytest.mark.parametrize("after_calls", [0, 100])
def test_the_users_exception_is_raised_as_it_is(toy, after_calls):
    x, calls = toy.asarray(VALUES), hidden()

    def step():
        calls().append(None)
        if len(calls()) > after_calls:
            raise ZeroDivisionError("mine")
        return toy.add(x, 1, out=x)

    with pytest.raises(ZeroDivisionError, match="mine"):
        bench.compare(step)
    assert np.array_equal(x.get(), VALUES)
    assert bench.compare(lambda: x + 1).verified


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"fn": np.zeros(1)}, "Give the function itself"),
        ({"fn": lambda x: x}, "must take no argument but `stream`"),
        ({"fn": {}}, "Give 1 to 32 callables"),
        ({"fn": {"a": dict, "A": dict}}, "both be called A"),
        ({"fn": dict, "reset": 3}, "reset is a int"),
        ({"fn": dict, "rounds": 0}, "`rounds`"),
        ({"fn": dict, "cold": True, "batch": 8}, "single calls"),
        ({"fn": dict, "outputs": [np.zeros(1)]}, "holds no GPU array"),
    ],
)
def test_bad_arguments(toy, arguments, said):
    with pytest.raises(bench.UsageError, match=said):
        bench.compare(**arguments)


def test_arrays_are_found_wherever_programs_keep_them(toy):
    from bench.comparison.state.find_arrays import Reach

    class Model:
        __slots__ = ("__dict__", "slot")
        shared = toy.zeros(1, "f4")

        def forward(self, bias=toy.zeros(1, "f4"), *, scale=toy.zeros(1, "f4")):  # noqa: B008
            return self

        @property
        def explodes(self):
            raise AssertionError

    model = Model()
    model.slot, model._parameters = toy.zeros(1, "f4"), {"weight": toy.zeros(1, "f4")}
    model.parts = [SimpleNamespace(table={"k": (toy.zeros(1, "f4"),)}, owner=model)]
    model.gone = weakref.proxy(Exception.__new__(type("Gone", (Exception,), {})))
    step = partial(model.forward, toy.zeros(1, "f4"))
    assert set(Reach([("step", step)]).arrays) == {
        *(
            "args[0]",
            "Model.shared",
            "bias",
            "scale",
            "self.slot",
            "self.weight",
            "self.parts[0].table['k'][0]",
        )
    }


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    modules = set(sys.modules)

    def write(text, name="my model.py"):
        prelude = "import numpy as np\nfrom fakes import toy\nx = toy.asarray(np.ones(8, 'f4'))\n"
        (tmp_path / name).write_text(prelude + textwrap.dedent(text), "utf-8-sig", newline="\r\n")
        return name

    yield write
    for name in set(sys.modules) - modules:
        if str(tmp_path) in str(getattr(sys.modules[name], "__file__", "")):
            del sys.modules[name]


def test_the_command(toy, cli, program, tmp_path):
    file = program(
        """
        print("loading")
        def step():
            global y
            y = x + 1 + 1
        def other():
            global y
            y = x + 2
        both = {"two": step, "one": other}
        if __name__ == "__main__":
            raise SystemExit("not to be run")
        """
    )
    outcome = cli("compare", f"{file}:step", f"{file}::other", "--outputs", f"{file}:y", "--json")
    assert outcome.code == 0, outcome.err
    assert list(json.loads(outcome.out)["cases"]["step"]["passed"]) == ["step", "other"]
    assert outcome.err.startswith("loading\nSaved in results/")
    outcome = cli("compare", f"{file}:both", "--cold", "--out", "cold", "--details")
    assert "They agree on y, bit for bit." in flat(outcome.out)
    assert "cold L2" in outcome.out
    assert "one is UNVERIFIED" in outcome.out
    assert cli("verify", "cold").code == 1


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("def step(): open('absent')", "FileNotFoundError"),
        ("import absent_module", "ModuleNotFoundError"),
        ("def step(:", "SyntaxError"),
        ("raise SystemExit(0)", "SystemExit"),
    ],
)
def test_the_command_shows_the_users_exception_as_theirs(toy, cli, program, text, shown):
    outcome = cli("compare", f"{program(text)}:step")
    assert (outcome.code, outcome.out) == (2, "")
    assert outcome.err.startswith("Your code raised an exception:")
    assert 'my model.py", line 4' in outcome.err
    assert shown in outcome.err
    assert str(ROOT / "bench") not in outcome.err


def test_the_command_refuses_and_saves_nothing(toy, cli, program, tmp_path):
    file = program("def step(): return x")
    outcome = cli("compare", f"{file}:step")
    assert (outcome.code, outcome.out, "nothing was captured" in outcome.err) == (1, "", True)
    assert not (tmp_path / "results").exists()
    assert "Did you mean 'step'?" in cli("compare", f"{file}:stpe").err


def test_without_a_gpu(cli, program):
    if has_nvidia_gpu():
        pytest.skip("this machine has one")
    outcome = cli("compare", f"{program('raise ValueError')}:step")
    assert (outcome.code, outcome.err) == (
        3,
        "`compare` needs an NVIDIA GPU, and this machine has none.\n",
    )
    assert [cli("compare", each).code for each in ("my model.py", "absent.py:step")] == [2, 2]
    with pytest.raises(bench.MachineError):
        bench.compare(dict)


USERS_TEST = """
import numpy as np, pytest
from fakes import toy

@pytest.mark.benchmark(group="mine")
def test_step({fixtures}):
    x = toy.asarray(np.ones(8, "f4"))
    assert launchbench(lambda: x + 1 + 1).verdict == "faster"
    launchbench({{"one": lambda: x + 1}}, metric="gated_us", rounds=7)
"""
PLUGIN = ("-p", "no:launchbench", "-p", "bench.pytest_plugin", "-p", "no:cacheprovider")


@pytest.mark.slow
@pytest.mark.parametrize("fixtures", ["launchbench", "benchmark, launchbench"])
def test_the_fixture_feeds_pytest_benchmark(toy, pytester, monkeypatch, fixtures):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    bench.compare(four_kernels(toy))  # pytester forgets modules that its own run imports
    pytester.makepyfile(USERS_TEST.format(fixtures=fixtures))
    pytester.runpytest(*PLUGIN, "--benchmark-json=fed.json").assert_outcomes(passed=1, warnings=0)
    fed = json.loads((pytester.path / "fed.json").read_text())["benchmarks"]
    assert {each["name"]: round(1e6 * each["stats"]["median"], 3) for each in fed} == {
        "test_step[work_stream-host_single_us]": 16,
        "test_step[work_native-host_single_us]": 6,
        "test_step[work_graph-host_single_us]": 4.5,
        **{f"test_step[one_{mode}-gated_us]": 0.5 for mode in ("stream", "native", "graph")},
    }
    assert {(each["group"], each["extra_info"]["verified"]) for each in fed} == {("mine", True)}
    pytester.runpytest(*PLUGIN, "--benchmark-disable").assert_outcomes(passed=1)
    pytester.makepyfile(USERS_TEST.format(fixtures="launchbench"))
    pytester.runpytest(*PLUGIN, "-p", "no:benchmark").assert_outcomes(passed=1)


def test_the_fixture_skips_without_a_gpu(pytester, monkeypatch):
    monkeypatch.setattr("bench.devices.selection.has_nvidia_gpu", lambda: False)
    pytester.makepyfile("def test_step(launchbench): assert False")
    pytester.runpytest(*PLUGIN).assert_outcomes(skipped=1)
