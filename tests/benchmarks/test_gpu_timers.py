"""How true and how quick the timings are, beside Triton's and CuPy's timers. Needs an idle GPU.

Run: python -m pytest tests/benchmarks/test_gpu_timers.py -s
A benchmark's time is what one measurement takes. Readings are printed, and --figures saves them.
"""

import time

import numpy as np
import pytest

import bench
from bench.contract.registry import select_variants
from bench.families.chain.cases import chain_from_name
from bench.measure.case_run import run_case
from bench.records.statistics import half_width
from bench.records.summary import Settings

pytestmark = [pytest.mark.gpu, pytest.mark.benchmark(group="timers", timer=time.perf_counter)]
REPEATS, SPIN_NS = 10, 10_000


@pytest.fixture(scope="module")
def ten_microseconds(gpu):
    """Our spinning kernel, launched by CuPy on its current stream."""
    import cupy

    from bench.model.plan import Module

    module = cupy.RawModule(
        path=str(gpu.backend.build(Module.of("chain/chain.cu", DEPENDENT_LAUNCH=0)))
    )
    kernel, span = module.get_function("chain"), cupy.zeros(2, np.uint64)
    arguments = (span, np.int32(0), np.uint64(SPIN_NS))
    return lambda: kernel((1,), (1,), arguments)


def ours(work, notes):
    timings = bench.compare(work).summary.timing_cases["work"]
    notes.setdefault("sampling_ms", []).append(round(timings.sampling_ms))
    gain = timings.paired_completion_ratios["work_stream/work_graph"]
    notes.setdefault("half_width", []).append(round(float(half_width(gain)), 4))
    return timings.median("work_graph", "gated_us")


def cupys(work, notes):
    from cupyx.profiler import benchmark

    return 1e6 * np.median(benchmark(work).gpu_times)


def tritons(work, notes):
    return 1e3 * pytest.importorskip("triton.testing").do_bench(work, return_mode="median")


def tritons_graph(work, notes):
    import cupy

    testing, torch = pytest.importorskip("triton.testing"), pytest.importorskip("torch")

    def on_torchs_stream():
        with cupy.cuda.Stream.from_external(torch.cuda.current_stream()):
            work()

    return 1e3 * testing.do_bench_cudagraph(on_torchs_stream, return_mode="median")


@pytest.mark.parametrize("timer", [ours, cupys, tritons, tritons_graph])
def test_a_timer(benchmark, keep_figures, ten_microseconds, timer):
    timer(ten_microseconds, {})  # imports and compiles
    readings, notes = [], {}
    benchmark.pedantic(lambda: readings.append(timer(ten_microseconds, notes)), rounds=REPEATS)
    median_us = float(np.median(readings))
    keep_figures(median_us=median_us, spread=float(np.ptp(readings)) / median_us, **notes)
    assert min(readings) >= 0.9 * SPIN_NS / 1000


@pytest.mark.parametrize("spin_ns", [2000, 10_000, 200_000])
def test_a_kernel_of_known_length(benchmark, keep_figures, gpu, spin_ns):
    """Its reading is what it takes beyond a kernel that does not spin."""

    def gated_ns(nanoseconds):
        chain = chain_from_name(f"chain-1-{nanoseconds}-line")
        timings = run_case(chain, select_variants(chain, ["native"]), gpu, Settings()).timings
        return 1000 * timings.median("native_graph", "gated_us")

    spinning, idle = benchmark.pedantic(lambda: (gated_ns(spin_ns), gated_ns(0)))
    reading = float(spinning - idle)
    keep_figures(reading_ns=reading, error=reading / spin_ns - 1)
    assert spinning >= spin_ns
