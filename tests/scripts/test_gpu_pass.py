"""scripts/gpu-pass, rehearsed on the stand-in driver so that no GPU minute goes to a typo."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
import tomllib
from pathlib import Path
from typing import get_args

import pytest
from gpu_pass import launch_cost, running
from gpu_pass.archive import unpack
from gpu_pass.check_steps import LONE_TESTS, TESTS
from gpu_pass.commands import Command, Family, Step
from gpu_pass.steps import BY_NAME, CLOSING_SECONDS, DEFAULTS, STEPS, preparation
from helpers import ROOT, checkout_copy, script

from bench.devices.selection import has_nvidia_gpu
from bench.records.summary import Environment

SANITIZER = """
[ "$1" = --version ] && echo "Version ${SANITIZER_VERSION:-2025.3.1.0} (build 1)" && exit
case "$1 $2" in "--tool memcheck" | "--tool racecheck" | "--tool synccheck") ;; *) exit 64;; esac
until [ -x "$1" ]; do shift; done
exec "$@"
"""


def stand_in_tools(folder):
    """The real nvcc builds the real C++, but links it to a stand-in for the runtime."""
    runtime = ROOT / "tests/fakes/cuda_runtime.cpp"
    tools = {
        "compute-sanitizer": SANITIZER,
        "ncu": f'exec "{sys.executable}" -P -m fakes.ncu "$@"',
        "nvcc": f'exec "{shutil.which("nvcc")}" "$@" "{runtime}" -cudart none -cudadevrt none '
        "-Xlinker=-Bsymbolic",
    }
    folder.mkdir()
    for name, body in tools.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    return folder


@pytest.mark.slow
@pytest.mark.skipif(
    has_nvidia_gpu(), reason="a process holds one libcuda, and this has the real one"
)
def test_the_whole_pass_and_its_record(tmp_path):
    checkout = checkout_copy(tmp_path / "a checkout")
    steps = [step.name for step in STEPS if step.name != "launch-cost" or shutil.which("nvcc")]
    # A second pass has the steps that follow our tuner's, and is given its winners.
    later = steps[steps.index("decode-tuned") + 1 :]
    folders = ("tests/fakes/rehearsal", "tests", "scripts", ".")
    rehearsing = {
        "PATH": f"{stand_in_tools(tmp_path / 'bin')}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join(str(checkout / each) for each in folders),
        # The tests marked gpu need the real one, so here they are only found.
        "PYTEST_ADDOPTS": "--collect-only",
    }
    for arguments in (steps[: -len(later)], ["--winners", "gpu-pass.tar.gz", *later]):
        done = script(checkout, "gpu-pass", *arguments, cwd=tmp_path, variables=rehearsing)
        assert done.returncode == 0, done.stdout + done.stderr
    first, second = (tmp_path / name for name in ("gpu-pass.tar.gz", "gpu-pass-2.tar.gz"))
    ran = [*unpack(first, tmp_path / "first").steps, *unpack(second, tmp_path / "second").steps]
    assert [name for name in ran if name != "prepare"] == steps
    assert not list((tmp_path / "second").rglob("*.ncu-rep"))

    # Tests that were only found leave no figures.
    options = ("--name=standin", "--leave-out=timers", "--leave-out=predictions")
    done = script(checkout, "gpu-record", first, second, *options)
    assert done.returncode == 0, done.stdout + done.stderr
    row = "| racecheck, on `standin` | chain, loop |  | softmax, decode |"
    assert row in (checkout / "README.md").read_text()
    results = checkout / "results"
    suffixes = ["", "-chain", "-compare", "-counters", "-tuning.json", "-wide", "-workloads"]
    suffixes += ["-decode", "-decode-tuning.json", "-loop", "-checks.json"]
    suffixes += ["-peer-tuning-128.json", "-peer-tuning-2048.json"]
    assert {path.name for path in results.glob("standin*")} - {"standin-launch-cost.json"} == {
        f"standin{suffix}" for suffix in suffixes
    }
    assert {path.name for path in (checkout / "figures").glob("standin*")} == {
        "standin",
        "standin-chain",
        "standin-counters",
        "standin-decode",
        "standin-loop",
    }
    project = tomllib.loads((checkout / "pyproject.toml").read_text())
    shipped = project["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
    assert {path for path in shipped if "standin" in path} == {
        f"results/standin{suffix}/summary.json"
        for suffix in ("", "-chain", "-decode", "-loop", "-wide")
    }

    def sources(run):
        cases = json.loads((run / "summary.json").read_text())["cases"].values()
        return {config["source"] for case in cases for config in case["configs"].values()}

    assert sources(results / "standin") == sources(tmp_path / "first/decode/run") == {"default"}
    assert sources(results / "standin-wide") == sources(results / "standin-decode") == {"tuned"}
    assert json.loads((results / "standin-decode/summary.json").read_text())["settings"]["peers"]
    recorded = [path for path in results.glob("standin*/**/*") if path.is_file()]
    assert not [path for path in recorded if str(tmp_path).encode() in path.read_bytes()]

    if "launch-cost" in steps:
        cost = json.loads((results / "standin-launch-cost.json").read_text())
        assert (cost["cpp_us"], cost["ours_us"], cost["cause"]) == (2.0, 2.5, "loop")
        in_cpp = {"chevrons": 2.0, "cuLaunchKernel": 1.8, "cuLaunchKernelEx": 1.9, "graph": 1.5}
        assert cost["medians_us"] == pytest.approx(
            {f"{place} {way}": us for place in ("cpp", "inside") for way, us in in_cpp.items()}
            | {f"{place} stream": 2.5 for place in ("loop", "rounds", "run")}
            | {f"{place} graph": 2.0 for place in ("loop", "rounds", "run")}
        )
        assert cost["pinned_us"]
        assert cost["environment"]["cpu"] in Path("/proc/cpuinfo").read_text() + os.uname().machine


def test_the_estimates_let_every_family_and_any_other_step_into_560_seconds():
    assert {step.family for step in DEFAULTS} == set(get_args(Family))
    left = 560 - CLOSING_SECONDS - preparation(STEPS).seconds
    assert sum(step.seconds for step in DEFAULTS) <= left
    assert max(step.seconds for step in STEPS) <= left


@pytest.mark.slow
def test_every_gpu_test_is_in_just_one_command():
    def collected(*words):
        command = [*words, "--collect-only", "--verbosity=-1"]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
        return [line for line in done.stdout.splitlines() if "::" in line]

    commands = [*TESTS.commands.values(), *LONE_TESTS.commands.values()]
    found = [test for each in commands for test in collected(*each.words(python=sys.executable))]
    assert sorted(found) == sorted(collected(sys.executable, "-m", "pytest", "-m", "gpu"))


@pytest.mark.parametrize(("version", "skipped"), [("2025.3.1.0", 1), ("2025.4.0.0", 0)])
def test_only_an_old_racecheck_of_mbarriers_is_skipped(tmp_path, monkeypatch, version, skipped):
    monkeypatch.setenv("PATH", str(stand_in_tools(tmp_path / "bin")))
    monkeypatch.setenv("SANITIZER_VERSION", version)
    commands = BY_NAME["sanitizer"].commands.values()
    found = [each.check for each in commands if each.why_skipped()]
    assert found == skipped * [("racecheck", each) for each in ("softmax", "decode", "softmax")]


def start_pass(folder, steps, budget=600, winners=None, **traits):
    """`steps` maps a name to its estimate and its shell commands. A trait lists its steps."""
    program = f"""
import shlex, sys, time
from pathlib import Path
from gpu_pass.commands import Check, Command, Step
from gpu_pass.running import run_pass
steps = []
for name, (seconds, *lines) in {steps!r}.items():
    traits = {{trait: name in names for trait, names in {traits!r}.items()}}
    check = Check("tests", "harness") if traits.pop("is_check", False) else None
    commands = (Command(shlex.join(["sh", "-c", line]), check) for line in lines)
    named = {{str(at): command for at, command in enumerate(commands)}}
    steps.append(Step(name, "", seconds, named, **traits))
winners = {winners!r} and Path({winners!r})
sys.exit(run_pass(steps, Path("pass.tar.gz"), time.monotonic() + {budget}, winners))
"""
    paths = {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'scripts'}", "TMPDIR": str(folder)}
    return subprocess.Popen([sys.executable, "-c", program], cwd=folder, env=os.environ | paths)


def wait_until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid_file):
    status = Path(f"/proc/{pid_file.read_text().strip()}/stat")
    return status.exists() and status.read_text().split()[2] != "Z"


def statuses(archive, folder):
    return {name: each.status for name, each in unpack(archive, folder).steps.items()}


def test_a_step_that_fails_or_hangs_stops_no_other_and_keeps_its_evidence(tmp_path):
    child = tmp_path / "child"
    steps = {
        "fails": (60, "echo why; exit 5", "echo more > {out}/second"),
        "hangs": (
            1,
            f"echo half > {{out}}/half; trap '' TERM; sleep 600 & echo $! > {child}; wait",
        ),
        "passes": (60, "echo all > {out}/whole"),
    }
    assert start_pass(tmp_path, steps).wait() == 1
    out = tmp_path / "out"
    assert statuses(tmp_path / "pass.tar.gz", out) == {
        "fails": "failed",
        "hangs": "unfinished",
        "passes": "passed",
    }
    kept = ("fails/0.log", "fails/second", "hangs/half", "passes/whole")
    assert [(out / name).read_text() for name in kept] == ["why\n", "more\n", "half\n", "all\n"]
    wait_until(lambda: not is_running(child))


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_pass_that_is_killed_leaves_the_steps_before(tmp_path, ending):
    child = tmp_path / "child"
    steps = {
        "first": (60, "echo all > {out}/whole"),
        "second": (60, f"echo $$ > {child}.new; mv {child}.new {child}; exec sleep 60"),
        "third": (60, "true"),
    }
    started = start_pass(tmp_path, steps)
    wait_until(child.exists)
    started.send_signal(ending)
    assert started.wait() != 0
    if ending == signal.SIGKILL:
        os.kill(int(child.read_text()), signal.SIGKILL)
    wait_until(lambda: not is_running(child))
    found = statuses(tmp_path / "pass.tar.gz", tmp_path / "out")
    assert found == {"first": "passed", "second": "unfinished"}
    assert (tmp_path / "out/first/whole").read_text() == "all\n"


def test_a_step_that_does_not_fit_the_budget_gives_way_to_one_that_does(tmp_path, capfd):
    steps = {"first": (60, "true"), "long": (101, "true"), "short": (60, "true")}
    assert start_pass(tmp_path, steps, budget=100 + CLOSING_SECONDS).wait() == 0
    assert list(statuses(tmp_path / "pass.tar.gz", tmp_path / "out")) == ["first", "short"]
    assert "scripts/gpu-pass long\n" in capfd.readouterr().out


def test_the_budget_stops_a_step_that_is_within_its_own_limit(tmp_path, monkeypatch):
    deadlines = []
    monkeypatch.setattr(running, "run_together", lambda _, deadline: deadlines.append(deadline))
    monkeypatch.setattr(running.signal, "signal", lambda *_: None)
    end = time.monotonic() + 1000
    running.run_pass([Step("slow", "", 900, {"it": Command("true")})], tmp_path / "pass.tgz", end)
    assert deadlines == [end - CLOSING_SECONDS]


def test_a_check_fails_only_if_it_found_a_fault(tmp_path):
    lines = {
        "true": "passed",
        "exit 1": "failed",
        "kill -SEGV $$": "failed",
        "exit 2": "unfinished",
        "echo 'tests/test_a.py::test_b[x y] PASSED'; sleep 600": "unfinished",
        "echo 'tests/test_a.py::test_b[x y] FAILED [ 5%]'; sleep 600": "failed",
        "echo 'SANITIZER: Invalid __global__ write'; sleep 600": "failed",
        "trap 'echo SANITIZER: it was stopped' TERM; sleep 600": "unfinished",
    }
    traits = {"is_check": ["tests"], "shares_gpu": ["tests"]}
    assert start_pass(tmp_path, {"tests": (2, *lines)}, **traits).wait() == 1
    endings = unpack(tmp_path / "pass.tar.gz", tmp_path / "out").steps["tests"].commands
    assert [ending.status for ending in endings.values()] == list(lines.values())


def test_winners_reach_a_later_pass_but_none_of_its_default_steps(tmp_path):
    cache = "$XDG_CACHE_HOME/launchbench"
    tuning = {"tuning": (60, f"touch {cache}/winners/best")}
    assert start_pass(tmp_path, tuning, is_tuned=["tuning"]).wait() == 0
    steps = {
        "default": (60, f"test ! -e {cache}/winners/best && touch {cache}/builds/cubin"),
        "tuned": (60, f"test -e {cache}/winners/best && test -e {cache}/builds/cubin"),
    }
    assert start_pass(tmp_path, steps, winners="pass.tar.gz", is_tuned=["tuned"]).wait() == 0


def test_a_second_pass_keeps_the_first_archive(tmp_path):
    for name in ("one", "two"):
        assert start_pass(tmp_path, {name: (60, "true")}).wait() == 0
    for file, name in (("pass.tar.gz", "one"), ("pass-2.tar.gz", "two")):
        with tarfile.open(tmp_path / file) as tar:
            assert f"./{name}/0.log" in tar.getnames()


@pytest.mark.parametrize("arguments", ["study chian", "--budget soon", "study --budget 60"])
def test_a_mistake_is_refused_before_anything_runs(tmp_path, arguments):
    assert script(ROOT, "gpu-pass", *arguments.split(), cwd=tmp_path).returncode == 2
    assert not list(tmp_path.iterdir())


TIMINGS = ("cpp chevrons", "cpp cuLaunchKernelEx", "inside cuLaunchKernelEx", "loop stream")
TIMINGS += ("rounds stream", "run stream")


@pytest.mark.parametrize(
    ("times", "pinned", "cause"),
    [
        ((3.3, 3.2, 3.3, 3.3, 3.4, 3.4), (3.3, 3.3), "machine"),
        ((3.3, 3.2, 3.3, 3.3, 3.4, 3.4), (1.9, 3.3), "machine"),  # one lucky process
        ((3.3, 3.2, 3.3, 3.3, 3.4, 3.4), (1.9, 2.0), "placement"),
        ((1.9, 3.2, 3.3, 3.3, 3.4, 3.4), (1.9, 3.3), "call"),
        ((1.9, 1.8, 3.3, 3.3, 3.4, 3.4), (1.9, 3.3), "process"),
        ((1.9, 1.8, 1.9, 3.3, 3.4, 3.4), (1.9, 3.3), "loop"),
        ((1.9, 1.8, 1.9, 1.9, 3.4, 3.4), (1.9, 1.9), "rounds"),
        ((1.9, 1.8, 1.9, 1.9, 1.9, 3.4), (1.9, 1.9), "neighbours"),
    ],
)
def test_the_launch_cost_is_blamed_on_what_adds_it(times, pinned, cause):
    """On made-up times, with the whole machine's pace drifting from turn to turn."""
    turns = [
        {name: pace * us for name, us in zip(TIMINGS, times, strict=True)} for pace in (0.7, 1, 1.4)
    ]
    on_one_cpu = dict(zip(("cpp chevrons", "loop stream"), pinned, strict=True))
    found = launch_cost.conclude(turns, {0: turns[1], 1: on_one_cpu}, Environment())
    assert (found.cpp_us, found.ours_us, found.cause) == (times[0], times[-1], cause)
