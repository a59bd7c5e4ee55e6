"""Unrolled graphs on a real driver. The only times asserted are those of kernels that spin."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import run

import bench
from bench.families.chain.plans import Links, native
from bench.model.plan import HOPPER, Plan
from bench.records.family_keys import ChainShape

pytestmark = [pytest.mark.gpu, pytest.mark.alone]


def unrolled_everywhere(result):
    timings = result.timings
    assert (result.record.failed, timings.missing_unrolled) == ({}, {})
    assert list(timings.unrolled) == timings.variants
    return {name: timings.median(f"{name}_graph", "unrolled_us") for name in timings.variants}


@pytest.mark.parametrize(("layout", "in_a_row"), [("line", 4), ("fork2", 2)])
def test_a_call_takes_as_long_as_its_kernels_spin(gpu, layout, in_a_row):
    result = run(f"chain-4-50000-{layout}", gpu, rounds=3, batch=None)
    times = unrolled_everywhere(result)
    print(times, result.timings.unrolled)
    del times["empty"]
    assert all(50 * in_a_row <= each < 60 * in_a_row for each in times.values())
    assert all(shape.calls > 1 and not shape.nested for shape in result.timings.unrolled.values())


def test_a_call_that_starts_early_is_nested_and_costs_its_kernel(gpu):
    """It prints what a child graph adds to a call."""
    from bench.measure.timed_loop import time_gated
    from bench.measure.unrolling import Unroller

    if gpu.architecture < HOPPER:
        pytest.skip("needs programmatic dependent launch")
    (link,) = native(Links(ChainShape(1, 20_000, 1)), gpu, dependent=True).launches
    for start, is_nested in (("ordinary", False), ("dependent", True)):
        program = gpu.load(Plan((replace(link, start=start),)))
        graph = Unroller(gpu, program, batch=32).of_rows([program.calls["stream"].tolist()])
        launch = graph.instantiate()
        gpu.stream.time(launch, then_sync=True)
        call_us = min(time_gated(gpu.instruments, launch, 1) for _ in range(5)) / 32
        print(graph.shape, call_us)
        assert graph.shape.nested == is_nested
        assert 20 <= call_us < 30
    gpu.release()


@pytest.mark.parametrize("cold", [False, True])
@pytest.mark.parametrize("case", ["row-512-1024-balanced", "dag-4-0-ragged", "decode-tiny-16"])
def test_every_variant_is_unrolled_and_passes(gpu, case, cold):
    """Among them are cooperative and dependent launches, cuDNN, and calls made by Python."""
    result = run(case, gpu, rounds=1, batch=None, cold=cold, peers=case.startswith("row"))
    print(unrolled_everywhere(result), result.timings.unrolled)
    for shape in result.timings.unrolled.values():
        assert (shape.copies > 1) == (cold and shape.calls > 1)


@pytest.mark.parametrize("copies_memory", [False, True])
def test_a_cupy_callable_is_unrolled(copies_memory):
    import cupy

    x, y = cupy.zeros(1000, np.float32), cupy.zeros(1000, np.float32)

    def step():
        cupy.add(x, 1, out=x)
        if copies_memory:
            y.data.copy_from_device_async(x.data, x.nbytes)
        return x + y

    timings = bench.compare(step, rounds=3).summary.timing_cases["step"]
    print(timings.timing_variants["step_graph"], timings.unrolled)
    assert timings.missing_unrolled == {}
    assert timings.unrolled["step"].calls > 1
    assert timings.unrolled["step"].nested == copies_memory
    assert not x.any()


def test_a_pytorch_callable_that_draws_random_numbers_is_unrolled():
    torch = pytest.importorskip("torch")
    x, weights = (torch.ones(64, 64, device="cuda") for _ in range(2))

    def step():
        return (torch.nn.functional.dropout(x) @ weights).sum()

    timings = bench.compare(step, rounds=3).summary.timing_cases["step"]
    print(timings.timing_variants["step_graph"], timings.unrolled)
    assert timings.missing_unrolled == {}
    assert timings.unrolled["step"].calls > 1
