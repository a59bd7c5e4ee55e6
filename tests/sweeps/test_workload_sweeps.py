"""Sweeps of a user's kernels, on the emulator and on the scripted clock."""

import json
import runpy
import shutil
import sys

import pytest
from helpers import ROOT, assert_manifest_matches
from pytest import approx  # noqa: PT013
from standin import Script

import bench
from bench.records.summary import read_summary

WORKLOADS = ROOT / "tests/families/workloads"
norm_scale = runpy.run_path(str(WORKLOADS / "mlp.py"))["norm_scale"]
COMMAND = "run", "--case", "sized.py:norm_scale", "--variant", "fused", "--device", "cpu"


@pytest.fixture
def sized(tmp_path, monkeypatch):
    """Writes the example workload with one piece of its text replaced."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    shutil.copy(WORKLOADS / "ops.cu", tmp_path)

    def write(old="", new=""):
        text = (WORKLOADS / "mlp.py").read_text()
        assert old in text
        (tmp_path / "sized.py").write_text(text.replace(old, new))
        sys.modules.pop("sized", None)

    yield write
    sys.modules.pop("sized", None)


def test_each_value_becomes_a_case(cli, sized, tmp_path):
    sized()
    outcome = cli(*COMMAND, "--axis", "n=300,600", "--out", "run")
    assert outcome.code == 0, outcome.err
    assert outcome.out.count("passed") == 2
    cases = read_summary(tmp_path / "run").cases
    assert {name: case.arrays["x"] for name, case in cases.items()} == {
        "norm_scale.n-300": "float32[300]",
        "norm_scale.n-600": "float32[600]",
    }
    assert_manifest_matches(tmp_path / "run")
    assert json.loads(cli("verify", "run", "--json").out)["verified"]
    assert cli("report", "run", "--out", "page.html").code == 0


def test_a_wrong_point_and_a_broken_one_lose_no_other(cli, sized, tmp_path):
    sized('"y": 2 * x', '"y": (2 + (n == 400)) * x')
    assert cli(*COMMAND, "--axis", "n=-1,400,600", "--out", "run").code == 1
    summary = read_summary(tmp_path / "run")
    assert [each.kind for each in summary.failed_points.values()] == ["error"]
    assert [list(case.failed) for case in summary.cases.values()] == [["fused"], []]


def test_a_point_that_is_too_large_loses_no_other(monkeypatch):
    monkeypatch.setattr("bench.measure.suite.host_memory_bytes", lambda: 10**6)
    result = bench.sweep(norm_scale, n=[10**5, 300], variants="fused", device="cpu")
    assert (list(result.failures), result.points) == (["n=100000"], [{"n": 300}])
    assert "fused" in result.at(n=300).names


@pytest.mark.slow
def test_resuming_refuses_other_work(cli, sized, tmp_path):
    interrupt = "    assert n != 600 or exit_now()\n    return work"
    stop = "\n\ndef exit_now():\n    raise KeyboardInterrupt"
    command = *COMMAND, "--axis", "n=300,600", "--out", "run"
    sized("    return work", interrupt + stop)
    assert cli(*command).code == 130
    sized("standard_normal(n,", "random(n,")
    outcome = cli(*command, "--resume")
    assert (outcome.code, "another shape or input" in outcome.err) == (2, True)
    sized()
    assert cli(*command, "--resume").code == 0
    assert read_summary(tmp_path / "run").unfinished == []


@pytest.mark.parametrize(
    "arguments",
    [
        ["--case", "row-4-32-balanced"],
        ["--all"],
        ["--case", "sized.py:np.pi"],
        ["--case", "sized.py:norm_scale", "--axis", "m=1"],
        ["--case", "sized.py:norm_scale", "--variant", "fusde"],
    ],
)
def test_bad_usage_writes_nothing(cli, sized, tmp_path, arguments):
    sized()
    assert cli("run", *arguments, "--axis", "n=300", "--device", "cpu", "--out", "run").code == 2
    assert not (tmp_path / "run").exists()


def test_an_exhausted_iterator_is_the_users_own_error(cli, sized):
    # The reference works for the first input, and so fails only in the middle of the run.
    once = "    once, right = iter([0]), work.reference\n"
    sized(
        "    return work",
        f"{once}    work.reference = lambda x: next(once) or right(x)\n    return work",
    )
    outcome = cli(*COMMAND)
    assert (outcome.code, "StopIteration" in outcome.err) == (2, True)
    with pytest.raises(StopIteration):
        bench.sweep(lambda n: next(iter([])), n=[1, 2], device="cpu")


def test_callables_need_a_gpu():
    with pytest.raises(bench.MachineError):
        bench.sweep(lambda n: print, n=[1], device="cpu")


@pytest.mark.slow
@pytest.mark.usefixtures("without_libraries")
def test_the_known_figures_come_back(scripted, monkeypatch, cli):
    script = Script()
    monkeypatch.setattr("bench.devices.selection.open_device", lambda *_: scripted(script))

    def make(n):
        """Fusing saves a fixed time, and costs a tenth more for each element."""
        script.kernel_ns |= {"norm": 2000 + 50 * n, "scale": 2000, "norm_scale": 2000 + 55 * n}
        return norm_scale(n)

    result = bench.sweep(make, n=[100, 1000], variants=["separate", "fused"], rounds=6)
    points = [result.at(n=n)["fused"] for n in (100, 1000)]
    assert [each.gpu_us for each in points] == approx([7.5, 57])
    assert [each.over_baseline.verdict for each in points] == ["faster", "slower"]
    assert [line.variant for line in result.lines] == ["separate", "fused"]
    said = "fused is faster at n=100 (1.20x) and slower at n=1000 (1.06x)"
    assert max(map(len, repr(result).splitlines())) <= 80
    result.save("run")
    assert said in cli("show", "run", "--markdown", "--details").out
    assert json.loads(cli("verify", "run", "--json").out)["verified"]
