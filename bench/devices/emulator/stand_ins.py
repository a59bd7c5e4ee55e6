"""Writes the small headers through which a module reaches the emulator's own."""

import re
from functools import cache
from pathlib import Path

from bench.devices.emulator.gxx import INCLUDE

# What every kernel has without an #include.
DIALECT = "emulator/cuda_dialect.h"

# CUDA's headers that add nothing to the dialect.
_EMPTY_HEADERS = (
    *("cuda.h", "cuda_runtime.h", "cuda_runtime_api.h", "cuda_device_runtime_api.h"),
    *("device_launch_parameters.h", "device_functions.h", "device_atomic_functions.h"),
    *("vector_types.h", "vector_functions.h", "builtin_types.h", "math_functions.h"),
)
_VERSIONS = "#define CUDA_VERSION 13000\n#define CUDART_VERSION 13000\n"
# For each header, the file in include/ that has its content.
_OUR_HEADERS = {
    **{name: name for name in (DIALECT, "cuda_fp16.h", "cuda_bf16.h", "math_constants.h")},
    **dict.fromkeys(("cuda/atomic", "cuda/std/atomic"), "cuda/atomic"),
    **{f"cooperative_groups{part}.h": "cooperative_groups.h" for part in ("", "/reduce", "/scan")},
}
# The headers of cuda/std that the host's C++ library can stand in for.
_STANDARD_HEADERS = (
    *("algorithm", "array", "bit", "cassert", "cfloat", "climits", "cmath", "complex", "concepts"),
    *("cstddef", "cstdint", "cstdlib", "cstring", "functional", "limits", "numeric", "optional"),
    *("span", "tuple", "type_traits", "utility"),
)
_STANDARD_NAMES = "namespace cuda::std { using namespace ::std; }\n"
_TOOLKIT_HEADER = re.compile(
    r"(cub|thrust|cuda|cute|cutlass|cupy|nv|nvtx3|crt|cooperative_groups)(/\w[\w.]*)+"
    r"|(cu[A-Za-z_]|mma|nv|nccl|sm_\d|texture_|surface_|driver_|device_)[^/]*\.h"
)
_DEFINE = re.compile(r"#\s*define\s+(\w+)")


def stand_ins(source: str) -> dict[str, str]:
    """Each header's text. The macros that `source` defines, such as T, are hidden from ours."""
    names = sorted(set(_DEFINE.findall(source)) & _names_to_protect())
    hide = "".join(f'#pragma push_macro("{name}")\n#undef {name}\n' for name in names)
    restore = "".join(f'#pragma pop_macro("{name}")\n' for name in names)
    return {
        **dict.fromkeys(_EMPTY_HEADERS, _VERSIONS),
        **{
            name: f"{hide}#include <{Path(INCLUDE.name, file)}>\n{restore}"
            for name, file in _OUR_HEADERS.items()
        },
        **{
            f"cuda/std/{name}": f"#include <{name}>\n{_STANDARD_NAMES}"
            for name in _STANDARD_HEADERS
        },
    }


def is_toolkit_header(name: str) -> bool:
    return bool(_TOOLKIT_HEADER.fullmatch(name))


@cache
def _names_to_protect() -> set[str]:
    text = "".join(path.read_text("utf-8") for path in INCLUDE.rglob("*") if path.is_file())
    return set(re.findall(r"\b[A-Za-z]\w*", text)) - {*_DEFINE.findall(text), "NDEBUG", "defined"}
