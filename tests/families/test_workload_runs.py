"""A user's kernels from the command line and from Python, on the emulator and the stand-in."""

import json
import runpy
import shutil
import sys

import numpy as np
import pytest
from helpers import ROOT
from standin import Script, installed_driver

import bench
from bench.contract.registry import families
from bench.records.summary import read_summary

WORKLOADS = ROOT / "tests/families/workloads"
EVERYDAY = runpy.run_path(str(WORKLOADS / "everyday.py"))
CASE = "mlp.py:norm_scale"
TIMES = Script(kernel_ns={"norm": 3000, "scale": 3000, "norm_scale": 4000, "copy": 2000})
DEVICES = ["cpu", pytest.param("0", marks=pytest.mark.gpu)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Loading a user's file changes `sys.path`, which the next test must not see."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("mlp.py", "ops.cu"):
        shutil.copy(WORKLOADS / name, tmp_path)
    edit(tmp_path / "mlp.py", "n=4096", "n=600")
    return tmp_path


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
    for name, module in list(sys.modules.items()):
        if getattr(module, "__file__", None) == str(path):
            del sys.modules[name]
    shutil.rmtree(path.parent / "__pycache__", ignore_errors=True)


def record_of(result):
    (record,) = result.summary.cases.values()
    return record


def test_the_documented_example_is_checked_traced_and_kept(cli, folder):
    case = f"{WORKLOADS / 'mlp.py'}:norm_scale"
    assert cli("run", "--case", case, "--device", "cpu", "--keep-arrays", "--out", "r").code == 0
    summary = read_summary(folder / "r")
    record = summary.cases["norm_scale"]
    assert list(record.passed) == ["separate", "separate_pdl", "fused", "copy", "empty"]
    assert record.arrays == {"x": "float32[4096]", "y": "float32[4096]"}
    assert (record.family, record.baseline, record.bytes_moved) == ("workload", "separate", 32768)
    tasks = {trace.variant: trace.tasks for trace in summary.traces}
    assert tasks == {"separate": 17, "separate_pdl": 17, "fused": 1}
    norm, scale = record.task_graphs["separate"].kinds
    assert [wait.kind for wait in scale.waits] == [norm.name]
    kept = np.load(folder / "r/arrays/norm_scale.npz")
    for variant in ("separate", "separate_pdl", "fused"):
        assert kept[variant] == pytest.approx(2 * kept["x"] / np.mean(kept["x"] ** 2) ** 0.5, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("make", EVERYDAY["ALL"], ids=lambda make: make.__name__)
def test_everyday_kernels_pass_and_are_traced(make, device):
    work = make()
    result = bench.run(work, device=device, rounds=1)
    record = record_of(result)
    assert work.variants.keys() <= record.passed.keys()
    assert work.variants.keys() <= {trace.variant for trace in result.summary.traces}
    assert max(record.passed.values()) < 0.5


@pytest.mark.slow_except("gated_matvec.*")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "small"), [("gated_matvec", {"rows": 44}), ("stencil", {"side": 40, "steps": 3})]
)
def test_the_examples(name, small, device):
    make = runpy.run_path(str(ROOT / f"examples/{name}.py"))[name]
    result = bench.run(make(**small) if device == "cpu" else make(), device=device)
    assert len(result.names) + len(result.skipped) == 5
    assert result.skipped.keys() <= {"separate_pdl"}
    if device != "cpu":
        assert result.gpu_us > result["empty"].gpu_us


@pytest.mark.slow
def test_a_timed_run_opens_without_the_workloads_files(scripted_cli, cli, folder, monkeypatch):
    assert scripted_cli(TIMES, "run", "--case", CASE, "--rounds", 7, "--out", "r").code == 0
    timings = read_summary(folder / "r").timing_cases["norm_scale"]
    ratio = timings.gated_ratios["separate_graph/fused_graph"]
    assert (ratio.median, ratio.verdict) == (pytest.approx(1.5, 0.01), "faster")
    assert timings.gated_ratios["copy_graph/fused_graph"].median == pytest.approx(0.5, 0.01)
    # An invocation's first kernel is never dependent.
    assert installed_driver().dependent_launches == {"scale"}

    for name in ("mlp.py", "ops.cu"):
        (folder / name).unlink()
    monkeypatch.setattr(type(families()["workload"]), "problem", None)
    monkeypatch.setattr("bench.user_code.Target.load", None)
    for command in (["show", "r", "--details"], ["figures", "r", "--out", "f"], ["report", "r"]):
        assert cli(*command).code == 0
    assert json.loads(cli("verify", "r", "--figures", "f", "--json").out)["verified"]
    assert {"completion-workload.png", "timeline-sm-norm_scale.png"} <= {
        path.name for path in (folder / "f").iterdir()
    }
    stored = b"".join(path.read_bytes() for path in (folder / "r").rglob("*") if path.is_file())
    assert not any(bytes(place) in stored for place in (folder, ROOT))


@pytest.mark.slow
def test_diff_takes_a_changed_source_for_a_change_of_speed(scripted_cli, cli, folder):
    options = ["run", "--case", CASE, "--variant", "fused", "--rounds", 7, "--out"]
    scripted_cli(TIMES, *options, "old")
    edit(folder / "ops.cu", "as two kernels", "as 2 kernels")
    scripted_cli(Script(kernel_ns=TIMES.kernel_ns | {"norm_scale": 6000}), *options, "new")
    edit(folder / "mlp.py", "rng.standard_normal", "rng.random")
    scripted_cli(TIMES, *options, "other")
    old, new, other = (read_summary(folder / name) for name in ("old", "new", "other"))
    assert old.settings.cases == new.settings.cases != other.settings.cases
    assert old.kernel_sources != new.kernel_sources
    assert (cli("diff", "old", "new").code, cli("diff", "new", "old").code) == (1, 0)


def test_python_gives_timings_and_saves_a_run(scripted, monkeypatch, cli, folder):
    monkeypatch.setattr("bench.devices.selection.open_device", lambda *_: scripted(TIMES))
    result = bench.run(runpy.run_path(str(folder / "mlp.py"))["norm_scale"](), rounds=7, cold=True)
    assert installed_driver().flushes
    fused = result["fused"]
    assert (result.name, result.nodes, fused.nodes) == ("separate", 2, 1)
    assert result.gpu_us - fused.gpu_us == pytest.approx(2, 0.01)
    assert fused.over_baseline.verdict == "faster"
    assert (fused.modes, len(fused.samples("graph"))) == (["stream", "graph"], 7)
    assert cli("verify", result.save(folder / "r")).code == 0


@pytest.mark.slow_except("transpose")
@pytest.mark.parametrize("name", ["transpose", "histogram", "cluster_exchange"])
def test_grids_streams_and_clusters_reach_the_driver(name, scripted, monkeypatch):
    monkeypatch.setattr("bench.devices.selection.open_device", lambda *_: scripted(Script()))
    assert bench.run(EVERYDAY[name](), rounds=1, batch=1).gpu_us >= 3


def test_a_trace_that_would_not_fit_on_the_gpu_is_left_out(scripted, monkeypatch, folder):
    script = Script(crowded_with={"LAUNCHBENCH_TRACE_BLOCKS": 1})
    monkeypatch.setattr("bench.devices.selection.open_device", lambda *_: scripted(script))
    make = runpy.run_path(str(folder / "mlp.py"))["norm_scale"]
    result = bench.run(make(8 * 256), variants=["separate", "fused"], rounds=1, batch=1)
    assert list(record_of(result).untraced) == ["separate"]
    assert result["separate"].gpu_us
    assert {trace.variant for trace in result.summary.traces} == {"fused"}


def test_a_wrong_variant_gets_no_timing_and_exits_1(scripted_cli, folder):
    edit(folder / "ops.cu", "factor = 2 *", "factor = 2.002f *")
    assert scripted_cli(TIMES, "run", "--case", CASE, "--rounds", 1, "--out", "r").code == 1
    summary = read_summary(folder / "r")
    assert list(summary.cases["norm_scale"].failed) == ["fused"]
    assert summary.cases["norm_scale"].failed["fused"].startswith("y differs in")
    assert "fused" not in summary.timing_cases["norm_scale"].variants


@pytest.mark.slow
def test_resuming_needs_the_same_source(cli, interrupted, folder):
    options = ["run", "--device", "cpu", "--case", CASE, "--case", "chain-1-0-line", "--out", "r"]
    assert interrupted(*options).code == 130
    edit(folder / "ops.cu", "as two kernels", "as 2 kernels")
    assert cli(*options, "--resume").code == 2
    edit(folder / "ops.cu", "as 2 kernels", "as two kernels")
    assert cli(*options, "--resume").code == 0
    assert not read_summary(folder / "r").unfinished


def test_a_case_file_never_runs_code(cli, folder):
    (folder / "loud.py").write_text("open('ran', 'w').close()")
    (folder / "c.toml").write_text('[[case]]\nname = "a"\nfamily = "workload"\nf = "loud.py:f"')
    assert cli("run", "--case", "c.toml").code == 2
    assert not (folder / "ran").exists()


@pytest.mark.slow
def test_prints_stay_out_of_the_json(cli, folder):
    edit(folder / "mlp.py", "lambda x: {", "lambda x: print('reference') or {")
    edit(folder / "mlp.py", "    return work", "    print('made')\n    return work")
    outcome = cli("run", "--case", CASE, "--case", CASE, "--device", "cpu", "--json")
    assert list(json.loads(outcome.out)["cases"]) == ["norm_scale"]
    assert {"made", "reference"} <= set(outcome.err.split())


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("ops.cu", "2 * __ldg(t + i);", "2 * __ldg(t + j);", "ops.cu:23"),
        ("mlp.py", '"ops.cu"', '"op.cu"', "op.cu"),
        ("mlp.py", 'launch("scale"', 'launch("scal"', "'scale'"),
        ("mlp.py", 'launch("scale"', 'launch("inverse_rms"', "inverse_rms"),
        ("mlp.py", "(t, y, np.int32(n))", "(t, y)", "line 14"),
        ("mlp.py", "(t, y, np.int32(n))", "(t, y, np.int64(n))", "Argument 3"),
        ("mlp.py", "normal(n, np.float32)", "normal(n)", "float64 array x"),
        ("mlp.py", "(n + 255) // 256", "n / 256", "line 14"),
        ("mlp.py", "(256,), (x, y", "(2048,), (x, y", "1,024"),
        ("mlp.py", "shared_mem=1024", "shared=1024", "TypeError"),
        ("mlp.py", "shared_mem=1024", "dependent=True", "line 13"),
        ("mlp.py", 'scratch("t"', 'scratch("x"', "inout"),
        ("mlp.py", 'variant("fused")', 'variant("copy")', "floor"),
        ("mlp.py", 'variant("fused")', 'variant("../fused")', "../fused"),
        ("mlp.py", "lambda x: {", "lambda X: {", "`X`"),
        ("mlp.py", '{"y": 2', '{"Y": 2', "'y'"),
        ("mlp.py", "2 * x /", "2 * x[1:] /", "(599,)"),
        ("mlp.py", "2 * x /", "np.nan * x /", "NaN"),
        ("mlp.py", "np.mean(x * x)", "np.mean(x * z)", "NameError"),
        ("mlp.py", "return work", "pass", "None"),
        ("mlp.py", "import bench", "import bench; raise SystemExit(0)", "SystemExit"),
    ],
)
def test_a_mistake_exits_2_before_anything_is_written(cli, folder, file, old, new, named):
    edit(folder / file, old, new)
    outcome = cli("run", "--case", CASE, "--device", "cpu", "--out", "r")
    assert (outcome.code, (folder / "r").exists()) == (2, False)
    assert named in outcome.err


@pytest.mark.slow
def test_a_run_of_nothing_is_no_all_clear(cli, folder):
    edit(folder / "ops.cu", "return rsqrtf", 'asm volatile("pmevent 1;");\n  return rsqrtf')
    assert cli("run", "--case", CASE, "--device", "cpu", "--out", "r").code == 3
    skipped = read_summary(folder / "r").cases["norm_scale"].skipped
    assert list(skipped) == ["separate", "separate_pdl", "fused"]
    assert all("ops.cu:11" in reason and "/" not in reason for reason in skipped.values())
    assert not json.loads(cli("verify", "r", "--json").out)["verified"]
    with pytest.raises(bench.MachineError):
        bench.run(runpy.run_path(str(folder / "mlp.py"))["norm_scale"](), device="cpu")


@pytest.mark.slow
def test_a_file_saved_on_windows_gives_the_same_run(cli, folder):
    options = ["run", "--case", CASE, "--device", "cpu", "--out"]
    cli(*options, "plain")
    text = (folder / "ops.cu").read_text()
    (folder / "ops.cu").write_text(text, "utf-8-sig", newline="\r\n")
    assert cli(*options, "windows").code == 0
    assert read_summary(folder / "plain").cases == read_summary(folder / "windows").cases
    (folder / "ops.cu").write_text(text, "utf-16")
    outcome = cli(*options, "wide")
    assert (outcome.code, "UTF-8" in outcome.err) == (2, True)


def test_the_emulator_refuses_an_argument_of_the_wrong_type(cli, folder):
    edit(folder / "mlp.py", "(t, y, np.int32(n))", "(t, y, np.float32(n))")
    assert cli("run", "--case", CASE, "--device", "cpu").code == 2


def test_a_profiled_job_launches_the_users_kernels_once(scripted, folder, monkeypatch):
    from bench.counters.collecting import replay
    from bench.counters.collecting.jobs import case_jobs
    from bench.counters.record import PASSED, Replay

    jobs = case_jobs([f"{folder / CASE}"], [], False, 0)
    assert [job.variant for job in jobs] == ["separate", "separate_pdl", "fused", "copy"]
    found = Replay(status=PASSED)
    replay._replay_case(jobs[0], scripted(TIMES), found)
    assert installed_driver().profiled == ["norm", "scale"]
    assert (found.correctness.shape, found.correctness.finite) == ([600], True)
    assert 0 < found.correctness.max_abs < 1e-5
