"""Kills, hangs, a lack of memory and rivals for the cache, with whole processes."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest
from helpers import ROOT, assert_manifest_matches, mentions

NAMES = [f"row-{rows}-8-balanced" for rows in range(1, 25)]
CASES = [f"--case={name}" for name in NAMES]
ENVIRONMENT = {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}"}


def start(*arguments, prelude="", **environment):
    command = [sys.executable, "-c", f"{prelude}\nimport bench.__main__", *map(str, arguments)]
    return subprocess.Popen(
        command,
        env=os.environ | ENVIRONMENT | environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


def finished(run):
    return list(json.loads((run / "summary.json").read_text())["cases"])


def wait_until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.mark.slow
def test_a_run_that_is_killed_again_and_again(cli, tmp_path):
    run, draw = tmp_path / "run", random.Random(0)
    arguments = ["run", "--device", "cpu", "--variant", "fused", *CASES, "--out", run]
    whole = json.loads(cli(*arguments[:-1], "whole", "--json").out)
    done = []
    for _ in range(12):
        shutil.rmtree(run / ".staging", ignore_errors=True)
        process = start(*arguments, *["--resume"] * (run / "summary.json").exists())
        # Most of a process's life is its imports, so wait until it is writing.
        wait_until(
            lambda process=process: (run / ".staging").exists() or process.poll() is not None
        )
        time.sleep(draw.uniform(0, 0.03))
        process.kill()
        process.communicate()
        if not (run / "summary.json").exists():
            continue
        assert cli("show", run).code == 0
        assert finished(run)[: len(done)] == done
        done = finished(run)
        assert all((run / f"graphs/{name}/fused.dot").exists() for name in done)
    resumed = json.loads(cli(*arguments, "--resume", "--json").out)
    assert (resumed["cases"], resumed["saved_validation"]) == (
        whole["cases"],
        whole["saved_validation"],
    )
    assert_manifest_matches(run)
    assert cli("verify", run).code == 0


@pytest.mark.slow
def test_runs_that_share_an_empty_cache(tmp_path):
    arguments = ("run", "--device", "cpu", "--variant", "fused", CASES[0], "--out")
    cache = str(tmp_path / "cache")
    processes = [start(*arguments, tmp_path / name, XDG_CACHE_HOME=cache) for name in "abc"]
    assert [(each.communicate()[1][:5], each.returncode) for each in processes] == 3 * [
        ("Saved", 0)
    ]


ON_THE_EMULATOR = """
import pathlib, bench.devices.selection as selection
from bench.devices.emulator.device import Emulator
selection.open_device = lambda *_: Emulator(pathlib.Path({kernels!r}))
"""
ON_THE_STAND_IN = """
import time, standin, bench.devices.selection as selection
device, run = standin.scripted_device(standin.Script()), standin.Driver._run
def forever(driver, node, is_batch):
    while is_batch and node.kernel.name == "dataflow":
        time.sleep(1)
    return run(driver, node, is_batch)
standin.Driver._run, selection.open_device = forever, lambda *_: device
"""
# Long enough for the timed loop to be compiled.
PATIENCE = "import bench.watchdog; bench.watchdog.PATIENCE_SECONDS = {}\n"
TWO_CASES = ("run", CASES[0], "--case=dag-1-0-balanced", "--variant=fused", "--variant=dataflow")


@pytest.fixture
def endless(plant):
    line = "  __shared__ Job job_of[WARPS];\n"
    # A loop that polled memory would be reported as a deadlock.
    kernels = plant("dataflow.cu", line, f'{line}  while (gridDim.x) asm volatile("");\n')
    return ON_THE_EMULATOR.format(kernels=str(kernels))


@pytest.mark.slow_except("emulator")
@pytest.mark.parametrize("where", ["emulator", "gpu"])
def test_a_kernel_that_never_returns(request, endless, tmp_path, where):
    if where == "gpu":
        request.getfixturevalue("scripted")
    prelude = PATIENCE.format(2) + endless if where == "emulator" else ON_THE_STAND_IN
    if where == "gpu":
        prelude += "from bench.measure import rounds\ntake = rounds.take_rounds\n"
        prelude += f"def hasty(*arguments):\n  {PATIENCE.format(2)}  return take(*arguments)\n"
        prelude += "rounds.take_rounds = hasty"
    process = start(*TWO_CASES, "--rounds=1", "--out", tmp_path / "run", prelude=prelude)
    said = process.communicate(timeout=200)[1]
    assert (process.returncode, finished(tmp_path / "run")) == (1, NAMES[:1])
    assert mentions(said.splitlines()[0], "kernel ... not returned")
    assert mentions(said, "1 of 2 ... saved")


@pytest.mark.slow
def test_ctrl_c_is_heard_while_a_kernel_hangs(endless, tmp_path):
    prelude = endless + (
        "import bench.watchdog, signal, threading, time, os\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "def press():\n"
        "  while not any(time.monotonic() - w.since > 1 for w in bench.watchdog._waits):\n"
        "    time.sleep(0.1)\n"
        f"  os.kill(os.getpid(), {signal.SIGINT:d})\n"
        "threading.Thread(target=press, daemon=True).start()"
    )
    process = start(*TWO_CASES, "--out", tmp_path / "run", prelude=prelude)
    said = process.communicate(timeout=200)[1]
    assert process.returncode == 130
    assert mentions(said.splitlines()[0], "interrupted ... 1 of 2 ... saved")


@pytest.mark.slow
def test_host_memory_that_runs_out(tmp_path):
    prelude = (
        "import resource, bench.measure.suite, bench.publish.cases.run_view\n"
        "used = int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize()\n"
        "resource.setrlimit(resource.RLIMIT_AS, 2 * [used + 2**30])"
    )
    cases = (CASES[0], "--case=row-16384-4096-balanced", "--variant=fused", "--device=cpu")
    process = start("run", *cases, "--out", tmp_path / "run", prelude=prelude)
    said = process.communicate(timeout=200)[1]
    assert (process.returncode, "Traceback" in said) == (3, False)
    if "too large" not in said:  # a small machine refuses the case at once
        assert mentions(said, "host memory")
        assert finished(tmp_path / "run") == NAMES[:1]


def test_gpu_memory_that_runs_out(scripted_cli, monkeypatch, tmp_path):
    from standin import Script, installed_driver

    real = installed_driver().cuGraphInstantiateWithFlags

    def instantiate(out, graph, flags):
        is_second_case = installed_driver().graphs[graph - 1][0].kernel.name == "dataflow"
        return 2 if is_second_case else real(out, graph, flags)

    monkeypatch.setattr(installed_driver(), "cuGraphInstantiateWithFlags", instantiate)
    outcome = scripted_cli(Script(), *TWO_CASES, "--rounds=1", "--out", "run")
    assert (outcome.code, finished(tmp_path / "run")) == (3, NAMES[:1])
    assert mentions(outcome.err, "GPU ... memory")


@pytest.mark.slow_except("verify")
@pytest.mark.parametrize("command", ["report", "verify"])
def test_a_full_disk_under_another_command(cli, command):
    outcome = cli(command, "results/reference", "--out", "/dev/full")
    assert (outcome.code, "No space left on device" in outcome.err) == (3, True)


@pytest.mark.slow
def test_a_process_that_was_stopped_has_not_hung():
    program = PATIENCE.format(3) + (
        "import os, time\n"
        "with bench.watchdog.watching(lambda _: os._exit(1)), bench.watchdog.waiting():\n"
        "  print(flush=True); input(); time.sleep(1.5)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-c", program], cwd=ROOT, **pipes)
    process.stdout.readline()
    process.send_signal(signal.SIGSTOP)
    time.sleep(4)
    process.send_signal(signal.SIGCONT)
    process.communicate(b"\n")
    assert process.returncode == 0
