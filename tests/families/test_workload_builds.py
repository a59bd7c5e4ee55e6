"""The builds of a user's source for a GPU: untouched when timed, and sound when derived."""

import re
import runpy
from dataclasses import replace
from pathlib import Path

import compiled
import numpy as np
import pytest
from helpers import ROOT

import bench
from bench.devices.cuda.compilers import cached_compile
from bench.devices.emulator.device import Emulator
from bench.errors import UnsupportedError
from bench.families.own.case import WorkloadCase
from bench.families.own.problem import WorkloadProblem
from bench.model.plan import Kernel, Module

WORKLOADS = ROOT / "tests/families/workloads"
norm_scale = runpy.run_path(str(WORKLOADS / "mlp.py"))["norm_scale"]
BODY = "{ y[threadIdx.x] = 2 * x[threadIdx.x]; }"


def plan_of(work, name, device=None, **options):
    case = WorkloadCase("case", work)
    (variant,) = (each for each in case.variants if each.name == name)
    return variant.plan(WorkloadProblem(case, 0), device or Emulator(), **options)


def machine_code(kernel):
    build = cached_compile(kernel.module, 90)
    section = compiled.disassembled(build.cubin)[build.entries[kernel.name].symbol]
    return re.findall(r"/\*\w{4}\*/\s+(?:@\S+ )?([A-Z][\w.]+)", section)


def twice_twice(source, kernel="twice", **options):
    work = bench.Workload(source, lambda x: 4 * x, **options)
    x = work.input("x", lambda rng: rng.random(32, np.float32))
    t, y = work.scratch("t", 32, np.float32), work.output("y", 32, np.float32)
    pair = work.variant("pair")
    pair.launch(kernel, 1, 32, (x, t))
    pair.launch(kernel, 1, 32, (t, y))
    return work


def test_the_timed_build_is_the_users_own_file():
    _, scale = plan_of(norm_scale(), "separate").launches
    module = scale.kernel.module
    assert (Path(module.file), module.defines, module.options) == (WORKLOADS / "ops.cu", (), ())
    code = machine_code(scale.kernel)
    assert "LDG.E.CONSTANT" in code
    assert not any(name.startswith(("ACQBULK", "ATOM", "RED")) for name in code)


@pytest.mark.slow_except("False")
@pytest.mark.parametrize("traced", [False, True])
def test_a_derived_kernel_waits_before_it_touches_memory(traced):
    gated = runpy.run_path(str(ROOT / "examples/gated_matvec.py"))["gated_matvec"]
    for work in (norm_scale(), gated(64, 8)):
        first, *later = plan_of(work, "separate_pdl", traced=traced).launches
        assert (first.start, {each.start for each in later}) == ("ordinary", {"dependent"})
        for launch in later:
            code = machine_code(launch.kernel)
            accesses = [at for at, name in enumerate(code) if re.match("LDG|STG|ATOM|RED", name)]
            assert code.index("ACQBULK") < min(accesses)
            assert not any("CONSTANT" in name for name in code)


def test_no_variant_is_derived_from_a_load_that_could_pass_the_wait():
    source = """__global__ void twice(const float* x, float* y) {
      float value;
      asm("ld.global.nc.f32 %0, [%1];" : "=f"(value) : "l"(x + threadIdx.x));
      y[threadIdx.x] = 2 * value;
    }"""
    assert plan_of(twice_twice(source), "pair")
    with pytest.raises(UnsupportedError, match="above the wait"):
        plan_of(twice_twice(source), "pair_pdl")


def test_only_a_launch_that_directly_follows_another_starts_early():
    work = twice_twice(f"__global__ void twice(const float* x, float* y) {BODY}")
    arguments = work.variants["pair"].steps[0].arguments
    mixed = work.variant("mixed")

    def launch(**options):
        return mixed.launch("twice", 1, 32, arguments, **options)

    launch()
    awaited = launch()
    launch()
    launch(stream=1)
    launch(stream=1, after=awaited)
    launch(stream=1)
    launch(stream=1, cooperative=True)
    launch(stream=1)
    starts = [each.start for each in plan_of(work, "mixed_pdl").launches]
    assert [at for at, start in enumerate(starts) if start == "dependent"] == [1, 5]
    on_ampere = Emulator()
    on_ampere.architecture = 80
    with pytest.raises(UnsupportedError):
        plan_of(work, "mixed_pdl", on_ampere)


def test_kernels_are_found_however_they_are_declared():
    source = f"""
    #ifndef GLOBAL
    #define GLOBAL __global__
    #endif
    #define BOUNDS(n) __launch_bounds__(n)
    #define KERNEL GLOBAL void
    const char* const text = "__global__ void fake() {{";
    /* __global__ void fake(int) {{ */
    GLOBAL void idle(
        void) {{}}
    namespace outer {{ template <int... sizes> KERNEL twice(const float*, float*); }}
    template <int... sizes>
    KERNEL BOUNDS(32)
    outer::twice(const float* x,  // the input (not changed)
                 float* y)
    {BODY}
    """
    result = bench.run(twice_twice(source, "outer::twice<1, 2>"), device="cpu")
    assert {trace.variant for trace in result.summary.traces} == {"pair", "pair_pdl"}


def test_a_kernel_that_a_macro_hides_is_still_checked():
    source = f"#define BEGIN {{\n__global__ void twice(const float* x, float* y) BEGIN {BODY[1:]}"
    (record,) = bench.run(twice_twice(source), device="cpu").summary.cases.values()
    assert "pair" in record.passed
    assert (list(record.untraced), list(record.skipped)) == (["pair"], ["pair_pdl"])


@pytest.mark.slow
def test_a_changed_header_is_built_again(tmp_path):
    (tmp_path / "deep").mkdir()
    source = '#include "factor.h"\n__global__ void twice(const float* x, float* y) '
    source += BODY.replace("2", "FACTOR")
    for factor, failed in ((2, []), (3, ["pair", "pair_pdl"])):
        (tmp_path / "deep/factor.h").write_text(f"#define FACTOR {factor}", "utf-8-sig")
        work = twice_twice(source, options=[f"-I{tmp_path / 'deep'}", "--use_fast_math"])
        assert list(bench.run(work, device="cpu", check=False).failed) == failed


@pytest.mark.slow
def test_nvrtc_and_the_emulator_read_the_same_parameters(tmp_path):
    (tmp_path / "all.cu").write_text("""
    #include <cmath>
    #include <cstdint>
    #include <limits>
    #include <cuda_bf16.h>
    #include <cuda_fp16.h>
    enum Mode { FIRST };
    struct Pair { int a; double b; };
    extern "C" __global__ void all(const float* __restrict__ a, volatile int* b, const half* c,
                                   __nv_bfloat16 d, size_t e, Mode f, Pair g, const void* h,
                                   float4* i, bool j, std::uint8_t k, double l) {
      constexpr float lowest = -INFINITY;
      *b = std::sqrt(l) + std::numeric_limits<float>::max() > lowest;
    }""")
    module = Module(str(tmp_path / "all.cu"), templates=("all",))
    parameters = cached_compile(module, 90).entries["all"].parameters
    assert parameters == Emulator().parameters(Kernel(module, "all", 1))
    assert [each.nbytes for each in parameters] == [8, 8, 8, 2, 8, 4, 16, 8, 8, 1, 1, 8]
    for architecture in (75, 100):
        assert cached_compile(replace(module, options=("-std=c++20",)), architecture).cubin


def test_a_device_that_stays_open_runs_an_edited_file_as_it_is_now(tmp_path, monkeypatch):
    device = Emulator()
    monkeypatch.setattr("bench.devices.selection.open_device", lambda *_: device)
    for factor in "23":
        text = f"__global__ void twice(const float* x, float* y) {BODY.replace('2', factor)}"
        (tmp_path / "edited.cu").write_text(text)
        result = bench.run(twice_twice(tmp_path / "edited.cu"), variants="pair", check=False)
        assert bool(result.failed) == (factor == "3")


def test_a_dependent_launch_that_never_waits_is_refused():
    work = twice_twice(f"__global__ void twice(const float* x, float* y) {BODY}")
    pair = work.variants["pair"]
    pair.launch("twice", 1, 32, pair.steps[-1].arguments, dependent=True)
    with pytest.raises(bench.UsageError, match="never waits"):
        plan_of(work, "pair")


@pytest.mark.slow
def test_a_kernel_with_an_unknown_instruction_is_skipped_and_its_neighbour_is_checked():
    source = f"""#include <cuda_fp16.h>
    __global__ void twice(const float* x, float* y) {BODY.replace("2", "float(half(2))")}
    __global__ void counted(const float* x, float* y) {{
      asm volatile("pmevent 1;");
    }}"""
    work = twice_twice(source)
    work.variant("counted").launch("counted", 1, 32, work.variants["pair"].steps[0].arguments)
    result = bench.run(work, device="cpu", variants=["pair", "counted"])
    assert (result.names[0], list(result.skipped)) == ("pair", ["counted"])
