"""What the stand-in cannot show of `compare`: new processes, real kernels and real time."""

import json
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers import ROOT

import bench

pytestmark = pytest.mark.gpu


@pytest.mark.alone
def test_the_pytest_example(tmp_path):
    command = [sys.executable, "-m", "pytest", "examples/test_with_pytest.py"]
    command += ["-p", "no:launchbench", "-p", "bench.pytest_plugin"]
    command += [f"--benchmark-json={tmp_path / 'fed.json'}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert len(json.loads((tmp_path / "fed.json").read_text())["benchmarks"]) == 3


def test_the_command(cli):
    outcome = cli("compare", f"{ROOT}/examples/with_cupy.py:normalise", "--cold", "--out", "run")
    assert outcome.code == 0, outcome.err
    assert cli("verify", "run").code == 0


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_atomic_sums_and_half_precision_matrix_products(torch):
    values, bins = torch.rand(2**20, device="cuda"), torch.randint(8, (2**20,), device="cuda")
    matrix = torch.rand(512, 512, device="cuda", dtype=torch.bfloat16)
    both = {
        "atomics": lambda: torch.zeros(8, device="cuda").index_add_(0, bins, values),
        "products": lambda: (matrix @ matrix).T @ matrix,
    }
    result = bench.compare(both, rounds=6, outputs_differ=True)
    assert [result[name].verified for name in both] == [True, True]


@pytest.mark.alone
def test_a_real_sleep_is_in_the_host_timings_only():
    import cupy

    x = cupy.ones(64)
    result = bench.compare(lambda: time.sleep(0.002) or x + 1, rounds=6)
    assert np.nanmedian(result.samples("stream")) > 2000
    assert np.nanmedian(result.samples("stream", "gated_us")) < 2000
