"""`work.constant` fills a source's variables, and a variable that nothing fills is named."""

import numpy as np
import pytest
from helpers import mentions
from standin import Script
from test_workload_builds import plan_of
from test_workload_programs import needs_nvcc

import bench
from bench.devices.emulator.device import Emulator

SOURCE = """
namespace ops { __constant__ float taps[2][16]; }
static __device__ int shift;
__device__ __noinline__ float tap(int i) { return ops::taps[i / 16][i % 16]; }
__global__ void weigh(const float* x, float* y)
{ y[threadIdx.x] = x[threadIdx.x] * tap(threadIdx.x); }
__global__ void add(float* y) { y[threadIdx.x] += shift; }
"""
PROGRAM = SOURCE.replace("__device__ int", "__managed__ int")
PROGRAM += "int main() { add<<<1, 32>>>(nullptr); }"


def uniform(count):
    return lambda rng: rng.random(count, np.float32)


def weighted(source=SOURCE, taps=uniform(20), name="ops::taps", shift=np.int32(3)):  # noqa: B008
    def reference(x, taps=(0,), shift=0):
        return x * np.pad(taps, (0, 32 - len(taps))) + shift

    work = bench.Workload(source, reference, name="weighted")
    x, y = work.input("x", uniform(32)), work.output("y", 32, np.float32)
    if taps is not None:
        work.constant(name, taps)
    if shift is not None:
        work.constant("shift", shift)
    pair = work.variant("pair")
    pair.launch("weigh", 1, 32, (x, y))
    pair.launch("add", 1, 32, (y,))
    return work


@pytest.mark.parametrize("device", ["cpu", pytest.param("0", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "source",
    [SOURCE, pytest.param(PROGRAM, marks=[pytest.mark.slow, needs_nvcc])],
    ids=["kernels", "program"],
)
def test_every_build_gets_the_values_of_both_inputs(source, device):
    result = bench.run(weighted(source), device=device, rounds=2)
    assert {trace.variant for trace in result.summary.traces} >= {"pair"}
    assert device != "cpu" or result.names[:2] == ["pair", "pair_pdl"]


def test_a_variable_is_filled_before_the_launch_that_loads_its_plan(scripted):
    device = scripted(Script())
    plan = plan_of(weighted(), "pair", device)
    device.load(plan)
    add = plan.launches[1]
    address = device.backend.variable_address(add.kernel.module, "shift")
    found = np.zeros(1, np.int32)
    device.memory.copy(found.ctypes.data, address, 4)
    assert found == 3


@needs_nvcc
@pytest.mark.slow
def test_a_program_with_constants_is_timed_on_the_stand_in(scripted, monkeypatch):
    monkeypatch.setattr("bench.devices.selection.open_device", lambda *_: scripted(Script()))
    result = bench.run(weighted(PROGRAM), variants="pair", rounds=2, cold=True)
    assert result["pair"].gpu_us > 0


def test_a_device_that_stays_open_keeps_no_values(monkeypatch):
    device = Emulator()
    monkeypatch.setattr("bench.devices.selection.open_device", lambda *_: device)
    source = SOURCE.replace("int shift;", "int shift = -1;").replace("+= shift", "+= shift + 1")
    longer = weighted(source, uniform(32), shift=np.int32(5))
    assert list(bench.run(longer, variants="pair", check=False).failed) == ["pair"]
    for shift in (None, np.int32(5)):
        result = bench.run(weighted(source, uniform(4), shift=shift), variants="pair", check=False)
        assert bool(result.failed) == (shift is not None)
    for count in (32, 4):
        assert not bench.run(weighted(taps=uniform(count)), variants="pair").failed


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"taps": None}, 'weigh reads ops::taps ... work.constant("ops::taps"'),
        ({"shift": None}, "add reads shift"),
        ({"name": "taps"}, "line ... Did you mean 'ops::taps'"),
        ({"name": "ops::"}, "cannot name"),
        ({"taps": np.ones(4)}, "line ... float32 ... float64"),
        ({"shift": np.float32(3)}, "int32 ... float32"),
        ({"taps": uniform(33)}, "128 bytes ... 132"),
        (
            {"source": SOURCE.replace("__ float taps[2][16]", "__ const float taps[2][16] = {}")},
            "const",
        ),
    ],
)
def test_a_mistake_is_named_and_is_no_wrong_result(options, said):
    with pytest.raises(bench.UsageError) as raised:
        plan_of(weighted(**options), "pair")
    assert mentions(str(raised.value), said), raised.value


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("+= shift", "+= atomicAdd(&shift, 0)"),
        ("{ y[threadIdx.x] = x", "{ if (!threadIdx.x) shift = 0; y[threadIdx.x] = x"),
        ("__global__ void add", "__device__ int* at = &shift; __global__ void add"),
        ("+= shift", "+= zeros[threadIdx.x]"),
        ("+= shift", "+= 0"),
    ],
    ids=["atomic", "earlier kernel", "pointer", "const", "unread"],
)
def test_a_variable_that_needs_no_host_is_accepted(old, new):
    source = "__device__ const int zeros[32] = {};" + SOURCE.replace(old, new)
    if "at = " in new:
        source = source.replace("+= shift", "+= shift + (*at = 0)")
    assert plan_of(weighted(source, shift=None), "pair")


def test_a_variant_fails_if_it_leaves_a_constant_changed():
    source = SOURCE.replace("+= shift;", "+= shift; __syncthreads(); if (!threadIdx.x) ++shift;")
    result = bench.run(weighted(source), device="cpu", variants="pair", check=False)
    assert "overwrote the constant shift" in result.failed["pair"]


def test_another_source_takes_the_same_values_as_an_array():
    work = bench.Workload(SOURCE, lambda x, taps: x * taps)
    x, y = work.input("x", uniform(32)), work.output("y", 32, np.float32)
    taps = work.constant("ops::taps", uniform(32))
    source = "__global__ void k(float* x, float* taps, float* y) { int i = threadIdx.x; "
    source += "y[i] = x[i] * taps[i]; }"
    work.variant("array", source=source, trace=False).launch("k", 1, 32, (x, taps, y))
    work.variant("constant", trace=False).launch("weigh", 1, 32, (x, y))
    assert bench.run(work, device="cpu").names[:2] == ["array", "constant"]


@pytest.mark.slow
def test_resuming_needs_the_same_constants(cli, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "shifted.py").write_text(
        "import os, numpy as np\n"
        "from test_workload_constants import weighted\n"
        "def make(): return weighted(shift=np.int32(os.environ['SHIFT']))\n"
    )
    options = ["run", "--case", "shifted.py:make", "--device", "cpu", "--out", "r"]
    for shift, more, code in (("3", [], 0), ("4", ["--resume"], 2), ("3", ["--resume"], 0)):
        monkeypatch.setenv("SHIFT", shift)
        assert cli(*options, *more).code == code
