"""`compare`, the chains and the examples, with the real libraries on a real GPU."""

import json
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers import ROOT, flat

import bench

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    ("example", "needs", "said"),
    [
        ("with_cupy.py", "cupy", "A graph makes normalise"),
        ("with_pytorch.py", "torch", "A graph makes train"),
        ("with_triton.py", "triton", "speed-up over unfused"),
    ],
)
def test_the_examples(example, needs, said):
    pytest.importorskip(needs)
    command = [sys.executable, "-m", f"examples.{example.removesuffix('.py')}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert said in flat(done.stdout)
    assert "UNVERIFIED" not in done.stdout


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


def test_numba_launches_on_the_stream_that_it_is_given(gpu):
    cuda = pytest.importorskip("numba.cuda")
    if not cuda.is_available():
        pytest.skip("Numba cannot use this GPU")

    @cuda.jit
    def increment(values):
        values[cuda.grid(1)] += 1

    x = cuda.to_device(np.zeros(256, np.float32))

    def step(stream):
        increment[2, 128, cuda.external_stream(stream.ptr)](x)
        return x

    assert bench.compare(step, rounds=6).verified
    with pytest.raises(bench.CheckError, match="nothing was captured"):
        bench.compare(lambda: increment[2, 128](x), outputs=x)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_pytorch_survives_a_refusal(torch):
    x, stream = torch.ones(64, device="cuda"), torch.cuda.current_stream()
    with pytest.raises(bench.CheckError, match="copies to the host"):
        bench.compare(lambda: x + torch.rand_like(x).sum().item())
    assert bench.compare(lambda: x + torch.rand_like(x), rounds=6).verified
    assert torch.cuda.current_stream() == stream
    assert 0 < torch.rand_like(x).sum().item() < 64


def test_pytorch_work_that_escapes(torch):
    x, other = torch.rand(64, device="cuda"), torch.cuda.Stream()
    doubled = 2 * x

    def step():
        with torch.cuda.stream(other):
            torch.mul(x, 2, out=doubled)
        return doubled + 1

    with pytest.raises(bench.CheckError, match="It wrote doubled"):
        bench.compare(step)


def test_atomic_sums_and_half_precision_matrix_products(torch):
    values, bins = torch.rand(2**20, device="cuda"), torch.randint(8, (2**20,), device="cuda")
    matrix = torch.rand(512, 512, device="cuda", dtype=torch.bfloat16)
    both = {
        "atomics": lambda: torch.zeros(8, device="cuda").index_add_(0, bins, values),
        "products": lambda: (matrix @ matrix).T @ matrix,
    }
    result = bench.compare(both, rounds=6, outputs_differ=True)
    assert [result[name].verified for name in both] == [True, True]


def test_a_real_sleep_is_in_the_host_timings_only():
    import cupy

    x = cupy.ones(64)
    result = bench.compare(lambda: time.sleep(0.002) or x + 1, rounds=6)
    assert np.nanmedian(result.samples("stream")) > 2000
    assert np.nanmedian(result.samples("stream", "gated_us")) < 2000
