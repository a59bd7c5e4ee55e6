"""Sweeps, input copies and graph memory, with the real libraries on a real GPU."""

import json
import runpy

import numpy as np
import pytest
from helpers import ROOT

import bench

pytestmark = [pytest.mark.gpu, pytest.mark.alone]
MIB = 2**20


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_the_example_with_a_point_that_runs_out_of_memory(torch, cli):
    forward = runpy.run_path(str(ROOT / "examples/sweep_batches.py"))["forward"]
    result = bench.sweep(forward, batch=[1, 2**30, 64, 1024], rounds=6)
    shown = f"\n{result}"
    assert [each.kind for each in result.summary.failed_points.values()] == ["machine"], shown
    readings = result.line().readings
    assert [each.size for each in readings] == [1, 64, 1024], shown
    # The first layer's output and its activation are alive together, with 8 MiB each.
    assert 16 * MIB <= readings[-1].memory_bytes <= 128 * MIB, shown
    assert 0 < readings[0].memory_bytes < readings[-1].memory_bytes, shown
    point = result.at(batch=1)
    assert np.median(point.samples("copying")) > np.median(point.samples("graph")), shown
    result.save("run")
    outcome = cli("verify", "run", "--json")
    assert json.loads(outcome.out)["passed"], outcome.err
    print(shown)


def test_cupy_inputs_and_memory():
    import cupy

    x = cupy.ones(MIB, cupy.float32)
    result = bench.compare(lambda: x + x, inputs=x, rounds=6)
    print(result)
    assert result.memory_bytes == 4 * MIB, result
    copying, graph = (np.nanmedian(result.samples(m, "gated_us")) for m in ("copying", "graph"))
    assert copying > graph, result


def test_memory_that_the_graphs_own_nodes_allocate():
    import cupy

    x = cupy.ones(64, cupy.float32)
    out = cupy.empty_like(x)

    def step(stream):
        block = cupy.cuda.runtime.mallocAsync(64 * MIB, stream.ptr)
        cupy.add(x, x, out=out)
        cupy.cuda.runtime.freeAsync(block, stream.ptr)
        return out

    result = bench.compare(step, rounds=2)
    assert 64 * MIB <= (result.memory_bytes or 0) <= 128 * MIB, result


def test_a_workload():
    make = runpy.run_path(str(ROOT / "tests/families/workloads/mlp.py"))["norm_scale"]
    result = bench.sweep(make, n=[1024, 65536], variants="fused", rounds=6, traces="none")
    print(result)
    assert result.failures == {}, result
    assert result.at(n=65536).gpu_us > result.at(n=1024).gpu_us, result
