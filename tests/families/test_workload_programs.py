"""Whole programs as workloads: what NVRTC refuses is built by nvcc, as it is."""

import re

import compiled
import numpy as np
import pytest
from helpers import ROOT, edit_json, flat, mentions
from test_workload_builds import BODY, plan_of, twice_twice

import bench
from bench.devices.cuda import headers, nvcc
from bench.devices.cuda.compilers import cached_compile
from bench.devices.cuda.ptx_text import PtxText, qualified_name

PROGRAM = ROOT / "tests/families/workloads/program.cu"
KERNEL = f"__global__ void twice(const float* x, float* y) {BODY}\n"
MAIN = "int main() { twice<<<1, 32>>>(nullptr, nullptr); }\n"
needs_nvcc = pytest.mark.skipif(not nvcc.find_nvcc(), reason="the cu12 extra brings no nvcc")


def program(source=PROGRAM):
    work = bench.Workload(source, lambda x: 4 * x)
    x = work.input("x", lambda rng: rng.random(32, np.float32))
    t, y = work.scratch("t", 32, np.float32), work.output("y", 32, np.float32)
    three = work.variant("three")
    three.launch("norm", 1, 32, (x, t))
    three.launch("idle", 3, 1)
    three.launch("scale<2>", 2, 16, (t, y))
    return work


def error_of(work):
    with pytest.raises(bench.UsageError) as raised:
        plan_of(work, "pair")
    return str(raised.value)


@needs_nvcc
@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("0", marks=pytest.mark.gpu)])
def test_a_whole_program_is_checked_and_traced_with_its_twin(device, cli, tmp_path):
    work = program()
    kernels = work.variant("kernels", source=KERNEL.replace("2 *", "4 *"))
    x, _ = work.variants["three"].steps[0].arguments
    kernels.launch("twice", 1, 32, (x, work.variants["three"].steps[2].arguments[1]))
    result = bench.run(work, device=device, rounds=2)
    (record,) = result.summary.cases.values()
    assert not record.untraced
    tasks = {trace.variant: trace.tasks for trace in result.summary.traces}
    assert (tasks["three"], tasks.get("three_pdl", 6), tasks["kernels"]) == (6, 6, 1)
    assert device != "cpu" or "three_pdl" in tasks
    compilers = {name: record.compilers[name].split()[0] for name in tasks}
    assert compilers == dict.fromkeys(tasks, "nvcc") | {"kernels": "nvrtc"}
    assert nvcc.nvcc_version() in repr(result)
    result.save(tmp_path / "run")
    assert cli("verify", "run").code == 0


@needs_nvcc
@pytest.mark.slow
def test_the_timed_build_has_the_launched_kernels_as_nvrtc_would_make_them():
    unused = "__global__ void unused(float* y) { *y = 1; }\n"
    (alone, _), (whole, _) = (
        plan_of(twice_twice(source), "pair").launches for source in (KERNEL, unused + KERNEL + MAIN)
    )
    assert (alone.kernel.module.compiler, whole.kernel.module.compiler) == ("nvrtc", "nvcc")
    (first,), (second,) = (
        compiled.disassembled(cached_compile(each.kernel.module, 90).cubin).values()
        for each in (alone, whole)
    )
    instruction = re.compile(r"/\*\w{4}\*/\s+([^;`]*)")
    assert instruction.findall(first) == instruction.findall(second) != []


@needs_nvcc
@pytest.mark.slow
def test_paths_and_defines_reach_nvcc_as_they_are(tmp_path):
    folder = tmp_path / "a b, $(c) é"
    (folder / "it's").mkdir(parents=True)
    (folder / "it's/second.h").write_text("#define SECOND(a, b) b\n#define APPLY(f, x) f(x)")
    source = '#include "second.h"\n' + KERNEL.replace("2 *", "APPLY(SECOND, PAIR) *") + MAIN
    (folder / "my program.cu").write_text(source)
    work = twice_twice(folder / "my program.cu", include=folder / "it's", defines={"PAIR": "7, 2"})
    work.variants["pair"].trace = False
    assert bench.run(work, device="cpu", variants="pair").names[0] == "pair"


@needs_nvcc
@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "kernel", "said", "unsaid"),
    [
        # NVRTC's complaints about the host code would bury the mistake.
        (KERNEL.replace("2", "two") + MAIN, "twice", 'source.cu:1 ... "two"', "<<<"),
        # So would nvcc's about a function that is not marked as the device's.
        (
            "float f() { return 2; }\n" + KERNEL.replace("2", "\nf() * \ntwo"),
            "twice",
            "source.cu:4",
            "f()",
        ),
        ("#include <cudnn_absent.h>\n" + KERNEL + MAIN, "twice", "pip install nvidia-cudnn", "="),
        ('#include "absent.h"\n' + KERNEL + MAIN, "twice", "absent.h ... include=", "pip"),
        (KERNEL + MAIN, "twice<2>", "no kernel ... 'twice<2>'", "launchbench"),
        ("__device__ void f() {}\n" + KERNEL + MAIN, "f", "no kernel ... 'f'", "launchbench"),
    ],
    ids=["program", "kernels", "package", "header", "template", "function"],
)
def test_a_source_that_neither_compiler_takes(source, kernel, said, unsaid):
    message = error_of(twice_twice(source, kernel))
    assert mentions(message, said), message
    assert unsaid not in message


@needs_nvcc
@pytest.mark.slow
def test_a_kernel_that_is_not_launched_may_need_separate_compilation():
    parent = "__global__ void parent(float* x) { twice<<<1, 32>>>(x, x); }\n"
    work = twice_twice(KERNEL + parent + MAIN, options="-rdc=true")
    cubin = cached_compile(plan_of(work, "pair").launches[0].kernel.module, 90).cubin
    # ELF's type 2 is an executable. A driver does not load type 1, which needs linking.
    assert cubin[16] == 2


def test_without_nvcc_a_program_asks_for_it(monkeypatch):
    monkeypatch.setattr(nvcc, "find_nvcc", lambda: None)
    assert mentions(error_of(twice_twice(KERNEL + MAIN)), "needs nvcc ... cu13")
    assert plan_of(twice_twice(KERNEL), "pair")


@needs_nvcc
@pytest.mark.slow
def test_the_headers_of_an_installed_package_are_found(tmp_path, monkeypatch, request):
    folder = tmp_path / "cutlass_library/source/include/cutlass"
    folder.mkdir(parents=True)
    (tmp_path / "cutlass_library/__init__.py").write_text("raise SystemExit")
    (folder / "factor.h").write_text(
        "#include <thread>\n#if __cplusplus < 202002L\n#error C++20 is required\n#endif\n"
        "constexpr int FACTOR = 2;"
    )
    source = "#include <cutlass/factor.h>\n" + KERNEL.replace("2", "FACTOR")
    assert "pip install nvidia-cutlass" in error_of(twice_twice(source))
    monkeypatch.syspath_prepend(tmp_path)
    headers.package_folders.cache_clear()
    request.addfinalizer(headers.package_folders.cache_clear)
    assert plan_of(twice_twice(source), "pair")


@pytest.mark.slow
def test_a_run_is_not_resumed_with_another_compiler(cli, tmp_path):
    case = f"{PROGRAM.with_name('mlp.py')}:norm_scale"
    options = ["run", "--device", "cpu", "--case", case, "--variant", "fused", "--out", "r"]
    assert cli(*options).code == cli(*options, "--resume").code == 0

    def built_by_nvcc(summary):
        summary["cases"]["norm_scale"]["compilers"]["fused"] = "nvcc 12.0.0"

    edit_json(tmp_path / "r/summary.json", built_by_nvcc)
    outcome = cli(*options, "--resume")
    assert (outcome.code, "nvcc 12.0.0" in flat(outcome.err)) == (2, True)


def test_ptx_keeps_what_its_kernels_and_variables_reach():
    text = PtxText(""".func (.param .b32 r) helper(.param .b32 a);
.global .align 8 .u64 table[1] = {pointed};
.const .align 4 .b8 _ZN3ops4tapsE[12];
.func pointed() { ret; }
.func (.param .b32 r) helper(.param .b32 a)
{
{ .reg .b32 t; // {
}
ld.const.f32 %f1, [_ZN3ops4tapsE+4];
}
.func other() { ret; }
.visible .entry wanted(.param .u64 p) .maxntid 32, 1, 1 { call.uni (r), helper, (a); }
.entry unwanted() { call.uni other, (); }
""")
    assert text.reached_from(["wanted"]) == ["wanted", "helper", "_ZN3ops4tapsE"]
    assert text.variables[text.symbols["ops::taps"]] == (True, 12, "")
    assert set(PtxText(text.with_only(["wanted"])).functions) == {"helper", "pointed", "wanted"}
    assert qualified_name("_ZN13_INTERNAL_a_b2ns13_GLOBAL__N__aL2c1E") == "ns::c1"
