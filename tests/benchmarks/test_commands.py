"""Whole commands, start-up included, on the recorded twelve cases and on ten times as much."""

import subprocess
import sys

import pytest
from helpers import ROOT
from large_run import tenfold

from bench.paths import RESULTS

COMMANDS = {
    "show": ["show", "RUN"],
    "diff": ["diff", "RUN", "RUN"],
    "verify": ["verify", "RUN"],
    "figures": ["figures", "RUN", "--out", "figures-out"],
    "report": ["report", "RUN"],
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return {"twelve": RESULTS / "h100", "tenfold": tenfold(tmp_path_factory.mktemp("large"))}


def time_command(benchmark, folder, *arguments):
    def invoke():
        command = [sys.executable, "-m", "bench", *arguments]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True)

    done = benchmark.pedantic(invoke, rounds=3)
    assert done.returncode == 0, done.stderr


@pytest.mark.benchmark(group="commands")
@pytest.mark.parametrize("size", ["twelve", "tenfold"])
@pytest.mark.parametrize("command", COMMANDS)
def test_command(benchmark, runs, tmp_path, command, size):
    arguments = [runs[size] if word == "RUN" else word for word in COMMANDS[command]]
    time_command(benchmark, tmp_path, *arguments)


@pytest.mark.benchmark(group="commands")
def test_article(benchmark, tmp_path):
    arguments = "verify", RESULTS / "h100", "--article", ROOT / "docs/results.md"
    time_command(benchmark, tmp_path, *arguments)


@pytest.mark.benchmark(group="commands")
@pytest.mark.parametrize("argument", ["--help", "list"])
def test_start_up(benchmark, tmp_path, argument):
    time_command(benchmark, tmp_path, argument)


@pytest.mark.benchmark(group="the emulator")
@pytest.mark.parametrize(
    "case", ["dag-16-0-ragged", "dag-160-0-ragged", "chain-100-0-line", "chain-1000-0-line"]
)
def test_run(benchmark, tmp_path, case):
    time_command(benchmark, tmp_path, "run", "--device", "cpu", "--case", case)


@pytest.mark.benchmark(group="the emulator")
def test_sweep_of_100_points_that_share_one_build(benchmark, tmp_path):
    work = f"{ROOT}/tests/families/workloads/mlp.py:norm_scale"
    axis = "n=" + ",".join(map(str, range(300, 400)))
    time_command(benchmark, tmp_path, "run", "--device", "cpu", "--case", work, "--axis", axis)
