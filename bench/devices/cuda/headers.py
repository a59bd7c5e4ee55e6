"""The headers that a user's source may include: those of packages, and those that NVRTC lacks."""

import sysconfig
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from cuda.pathfinder import find_nvidia_header_directory

# What nvcc gives every file, although the file includes nothing.
PRELUDE = """#pragma once
#if __has_builtin(__builtin_bit_cast)
#define LAUNCHBENCH_FLOAT(bits) __builtin_bit_cast(float, bits)
#else
#define LAUNCHBENCH_FLOAT(bits) __int_as_float(bits)
#endif
#ifndef INFINITY
#define INFINITY LAUNCHBENCH_FLOAT(0x7f800000)
#endif
#ifndef NAN
#define NAN LAUNCHBENCH_FLOAT(0x7fc00000)
#endif
#define HUGE_VALF INFINITY
#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LOG10E 0.43429448190325182765
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
namespace std { using ::size_t; using ::ptrdiff_t; }
// These are templates so that CUDA's own definitions win if a file includes them.
template <class = void> __device__ __forceinline__ void cudaGridDependencySynchronize() {
  asm volatile("griddepcontrol.wait;" ::: "memory");
}
template <class = void> __device__ __forceinline__ void cudaTriggerProgrammaticLaunchCompletion() {
  asm volatile("griddepcontrol.launch_dependents;");
}
"""
# CCCL has these in cuda::std. The first three also define the global names and macros of C.
_FROM_CCCL = (
    *("cstdint", "climits", "cstddef"),
    *("array", "limits", "tuple", "type_traits", "utility"),
)
_C_NAMES = {"stdint.h": "cstdint", "inttypes.h": "cstdint"}
_C_NAMES |= {"limits.h": "climits", "stddef.h": "cstddef"}
# Older releases of CCCL leave these macros out.
_FLOAT_LIMITS = """#include <cuda/std/cfloat>
#ifndef FLT_MAX
#define FLT_MAX 0x1.fffffep127f
#define FLT_MIN 0x1p-126f
#define FLT_EPSILON 0x1p-23f
#define FLT_MANT_DIG 24
#define DBL_MAX 0x1.fffffffffffffp1023
#define DBL_MIN 0x1p-1022
#define DBL_EPSILON 0x1p-52
#define DBL_MANT_DIG 53
#endif
"""
# All that a kernel can use of these is built into NVRTC.
_BUILT_IN = (
    *("assert.h", "math.h", "stdbool.h", "stdio.h", "stdlib.h", "string.h"),
    *("cassert", "cstdio", "cstdlib", "cstring"),
)
# A file of kernels may include these and use nothing of them. One that uses them goes to nvcc.
_FOR_THE_HOST = (
    *("chrono", "ctime", "fstream", "functional", "iomanip", "iostream", "map", "memory"),
    *("numeric", "random", "sstream", "stdexcept", "string", "vector"),
    *("omp.h", "sys/time.h", "time.h", "unistd.h"),
    *("cublas_v2.h", "cublasLt.h", "cuda_profiler_api.h", "cuda_runtime_api.h"),
)
_MATH_FUNCTIONS = (
    "abs acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 "
    "expm1 fabs fdim floor fma fmax fmin fmod frexp hypot isfinite isinf isnan ldexp lgamma log "
    "log10 log1p log2 lrint lround modf nearbyint pow remainder rint round signbit sin sinh sqrt "
    "tan tanh tgamma trunc"
)
# The folders of headers within each package, by the name under which it is imported.
_IN_PACKAGES = {
    "nvidia": ("*/include",),
    "torch": ("include", "include/torch/csrc/api/include"),
    "cutlass_library": ("source/include", "source/tools/util/include"),
    "pybind11": ("include",),
}
# The package that brings a header, by the start of the header's name.
_PACKAGES = {
    **{name: f"nvidia-{name}" for name in ("cublas", "cufft", "curand", "cusolver", "cusparse")},
    **{"nvtx": "nvidia-nvtx", "cuda_profiler_api": "nvidia-cuda-profiler-api"},
    **dict.fromkeys(("cudnn.h", "cudnn_"), "nvidia-cudnn-cu13"),
    **{"nccl": "nvidia-nccl-cu13", "pybind11/": "pybind11"},
    **dict.fromkeys(("torch/", "ATen/", "c10/"), "torch"),
    **dict.fromkeys(("cutlass/", "cute/"), "nvidia-cutlass"),
}


def standard_headers() -> dict[str, str]:
    """The text of each header of C and C++ that kernels commonly include, by its name."""
    in_std = "namespace std { using namespace ::cuda::std; }"
    usings = " ".join(f"using ::{name};" for name in _MATH_FUNCTIONS.split())
    return {
        **{name: f"#include <cuda/std/{name}>\n{in_std}\n" for name in _FROM_CCCL},
        **{name: f"#include <cuda/std/{cccl}>\n" for name, cccl in _C_NAMES.items()},
        **dict.fromkeys((*_BUILT_IN, *_FOR_THE_HOST), "\n"),
        **dict.fromkeys(("cfloat", "float.h"), _FLOAT_LIMITS),
        "algorithm": "namespace std { using ::max; using ::min; }\n",
        "cmath": f"namespace std {{ {usings} }}\n",
    }


@cache
def toolkit_folders() -> list[Path]:
    """Those that hold CUDA's own headers, as far as they are installed."""
    if not (found := find_nvidia_header_directory("cudart")):
        return []
    runtime = Path(found)
    # The wheels of CUDA 13 share one folder. Those of CUDA 12 have one each.
    wheels = (runtime.parent.with_name(name) / "include" for name in ("cuda_cccl", "cuda_nvcc"))
    folders = [each for each in (runtime, runtime / "cccl", *wheels) if each.is_dir()]
    if not _has(folders, "cuda/std/cstdint") and (cupy := find_spec("cupy")) and cupy.origin:
        copy = Path(cupy.origin).parent / "_core/include/cupy/_cccl"
        folders += [copy / part for part in ("libcudacxx", "cub", "thrust")]
    if not _has(folders, "crt/mma.h") and (compiler := find_nvidia_header_directory("nvcc")):
        folders.append(Path(compiler))
    return folders


@cache
def package_folders() -> list[Path]:
    """Return the folders of headers of the installed packages. None of them is imported."""
    found: list[Path] = []
    for name, patterns in _IN_PACKAGES.items():
        spec = find_spec(name)
        for home in (spec and spec.submodule_search_locations) or ():
            found += (each for pattern in patterns for each in sorted(Path(home).glob(pattern)))
    # An extension of PyTorch includes Python.h.
    return [each for each in (*found, Path(sysconfig.get_path("include"))) if each.is_dir()]


def package_with(header: str) -> str:
    """Return the package that brings this header for the installed CUDA, or else nothing."""
    package = next((each for start, each in _PACKAGES.items() if header.startswith(start)), "")
    is_per_release = package.startswith("nvidia-") and package != "nvidia-cutlass"
    if is_per_release and version("cuda-bindings").startswith("12."):
        return package.removesuffix("-cu13") + "-cu12"
    return package


def _has(folders: list[Path], header: str) -> bool:
    return any((folder / header).is_file() for folder in folders)
