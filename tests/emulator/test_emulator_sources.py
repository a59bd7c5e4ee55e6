"""What the emulator makes of a user's files: what runs, what is refused, and what is a mistake."""

import numpy as np
import pytest
from emulating import launch, module_in

from bench.errors import CheckError, UnsupportedError, UsageError
from bench.model.plan import Module

PLAIN = 'extern "C" __global__ void plain(int* x) { *x = 7; }\n'
MIXED = (
    PLAIN
    + r"""__device__ __noinline__ int fenced() {
  asm volatile("wgmma.fence.sync.aligned; // ) {");
  return 7;
}
template <bool LACKS> __global__ void either(int* x) { *x = LACKS ? fenced() : 7; }
__global__ void texture(float* x) { *x = tex2D<float>(cudaTextureObject_t(x), 0, 0); }
__global__ void allocating(int* x) { *x = size_t(malloc(4)) % 7; }
__global__ void labelled(int* x) {
#pragma unroll
  for (int twice = 0; twice < 2; ++twice)
    asm("{ .reg .pred p; .reg .f32 f; mov.f32 f, 2.5; again: add.s32 %0, %0, 0x1;"
        "setp.lt.s32 p, %0, 6; /* ; */ @p bra again; }" : "+r"(*x));
}
"""
)


def result_of(module, name="plain"):
    x = np.zeros(1, np.int32)
    launch(module, name, 1, 1, x)
    return x[0]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    names = ("plain", "either<true>", "either<false>", "texture", "allocating", "labelled")
    options = ("--gpu-architecture=sm_90a",)
    return module_in(tmp_path_factory.mktemp("mixed"), MIXED, templates=names, options=options)


@pytest.mark.parametrize("name", ["plain", "either<false>", "labelled"])
def test_kernels_run_beside_those_that_cannot(mixed, name):
    assert result_of(mixed, name) == 7


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("either<true>", "user.cu:3 .*wgmma"),
        ("texture", "user.cu:7 .*tex"),
        ("allocating", "user.cu:8 .*malloc"),
    ],
)
def test_a_kernel_beyond_the_emulator_is_skipped_by_instruction_and_line(mixed, name, reason):
    with pytest.raises(UnsupportedError, match=reason):
        result_of(mixed, name)


@pytest.mark.parametrize("line", ["*x = sevn; }", '#include "absent.cuh"'])
def test_a_mistake_is_the_users(tmp_path, line):
    with pytest.raises(UsageError, match=r"user\.cu\W2"):
        result_of(module_in(tmp_path, f"__global__ void plain(int* x) {{\n{line}\n"))


def test_an_unknown_kernel_is_the_users_mistake(tmp_path):
    with pytest.raises(UsageError, match="plane"):
        result_of(module_in(tmp_path, PLAIN), "plane")


def test_headers_defines_and_options(tmp_path):
    for name, text in {"a/one.h": "#define ONE 1", "b c/two.h": "#define TWO 20"}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    text = """#include <one.h>
    #include "two.h"
    namespace a::b { template <class T, int N> __global__ void sum(T* x) {
      *x = ONE + TWO + N + FOUR + FIVE;
    } }"""
    module = module_in(
        tmp_path,
        text,
        defines=(("THREE", 300), ("TYPE", "int")),
        options=(
            "--use_fast_math",
            "-DFOUR=4000",
            "--define-macro=FIVE=50000",
        ),
        include_folders=(str(tmp_path / "a"), str(tmp_path / "b c")),
        templates=("a::b::sum<TYPE, THREE>",),
    )
    assert result_of(module, "a::b::sum<TYPE, THREE>") == 54321
    (tmp_path / "b c/two.h").write_text("#define TWO 90")
    assert result_of(module, "a::b::sum<TYPE, THREE>") == 54391


def test_the_standard_headers_do_not_clash_with_cudas_functions(tmp_path):
    headers = ["math.h", "cmath", "stdint.h", "cstdint", "float.h", "assert.h", "stdio.h"]
    headers += ["stdlib.h", "string.h", "time.h", "algorithm", "cuda/std/type_traits"]
    headers += ["cuda/std/cmath", "cuda_bf16.h", "cooperative_groups.h", "math_constants.h"]
    text = "".join(f"#include <{name}>\n" for name in headers)
    text += """extern __shared__ float outside[];
    __global__ void plain(int32_t* x) {
      static_assert(cuda::std::is_same_v<decltype(exp(1.f) + abs(1.f) + pow(1.f, 2.f)), float>);
      assert(!isnan(FLT_MAX) && isinf(INFINITY) && clock() > 0 && M_PI == CUDART_PI);
      outside[0] = __expf(0) + rsqrtf(0.25f) + max(1, 2) + cuda::std::sqrt(4.0f);
      *x = outside[0];
    }"""
    x = np.zeros(1, np.int32)
    launch(module_in(tmp_path, text), "plain", 1, 1, x, shared_bytes=4)
    assert x == 7


def test_a_file_from_windows_in_a_folder_with_an_odd_name(tmp_path):
    path = tmp_path / "my 'modèle' 1" / "k 1.cu"
    path.parent.mkdir()
    text = f"// caf\xe9\n{PLAIN}__global__ void stray(int* x) {{\nx[1] = 0; }}"
    path.write_bytes(text.replace("\n", "\r\n").encode("latin-1"))
    assert result_of(Module(str(path))) == 7
    with pytest.raises(CheckError, match=r"k 1\.cu:4"):
        result_of(Module(str(path)), "stray")


def test_a_kernel_may_have_the_name_of_a_math_function(tmp_path):
    text = 'extern "C" __global__ void tanh(int* x) { *x = 8 * tanhf(M_PI) + isinf(INFINITY) - 1; }'
    assert result_of(module_in(tmp_path, text, templates=("tanh",)), "tanh") == 7


@pytest.mark.parametrize(
    ("value", "expected"),
    [("(1u << (32 + *x)) - 1", -1), ("unsigned(*x - 2.5f)", 0), ("1e20 + *x", 2**31 - 1)],
)
def test_what_cpp_leaves_undefined_comes_out_as_on_a_gpu(tmp_path, value, expected):
    text = f"__global__ void plain(int* x) {{ *x = {value}; }}"
    assert result_of(module_in(tmp_path, text)) == expected


def test_odd_corners_of_the_language(tmp_path):
    text = r"""#include <cuda_bf16.h>
    static __device__ const int TABLE[] = {1'000, '}', '"', 4};
    template <int N = 3> struct Row {
      int cells[N];
      __device__ Row() : cells{1} {}
      __device__ auto operator()(int at) const -> int { return cells[at]; }
    };
    namespace { static __global__ __launch_bounds__(256,
        2) void
    plain(int* __restrict__ const x) {
      __shared__ alignas(128) __half halves[3];
      volatile half* shared = halves;
      shared[0] = __float2half(2);
      halves[1] = 1.0f;
      const __nv_bfloat16 two(shared[0]);
      if (size_t(halves) % 128) printf(R"(})");
      else *x = TABLE[3] + Row<>()(0) + int(two) * int(halves[1]);
    } }"""
    assert result_of(module_in(tmp_path, text)) == 7
