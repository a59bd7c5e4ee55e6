"""Reads a kernel's parameters from the compiler.

NVRTC is asked for the mangled name of a variable whose template arguments are numbers, one for
each parameter. That needs no second build, and works for `extern "C"` kernels too, whose own names
say nothing of their types.
"""

import re
from typing import Literal

from bench.model.plan import Parameter

_KINDS: tuple[Literal["struct", "pointer", "float", "integer"], ...]
_KINDS = ("struct", "pointer", "float", "integer")
# Each C++ type, with NumPy's name for it. A plain `char` often stands for raw bytes, and has none.
_TYPES = {
    **{"float": "float32", "double": "float64", "__half": "float16", "__nv_bfloat16": "bfloat16"},
    **{"bool": "bool", "char": None, "signed char": "int8", "unsigned char": "uint8"},
    **{"short": "int16", "unsigned short": "uint16", "int": "int32", "unsigned int": "uint32"},
    **{"long": "int64", "unsigned long": "uint64"},
    **{"long long": "int64", "unsigned long long": "uint64"},
}
_DTYPES = (None, *_TYPES.values())
# A parameter's number is its size in bytes, followed by two decimal digits each for its type, its
# kind, and whether it points to const.
_TYPE, _KIND, _SIZE = 10**4, 10**2, 10**6


def _codes() -> str:
    kinds = (_KINDS.index("float" if "float" in str(each) else "integer") for each in _DTYPES[1:])
    return "\n".join(
        f"template <> constexpr int code_of<{name}> = {number * _TYPE + kind * _KIND};"
        for number, (name, kind) in enumerate(zip(_TYPES, kinds, strict=True), start=1)
    )


SIGNATURE_HEADER = f"""
struct __half;
struct __nv_bfloat16;
namespace launchbench {{
template <class Type>
constexpr int code_of = __is_enum(Type) ? {_KINDS.index("integer") * _KIND} : 0;
{_codes()}
template <class Type> constexpr int code_of<volatile Type> = code_of<Type>;
template <class Type>
constexpr int code_of<Type*> =
    code_of<Type> / {_TYPE} * {_TYPE} + {_KINDS.index("pointer") * _KIND};
template <class Type> constexpr int code_of<const Type*> = code_of<Type*> + 1;
template <unsigned long long... numbers> struct codes {{}};
template <class... Types>
__device__ codes<(sizeof(Types) * {_SIZE} + code_of<Types>)...> codes_of(void (*)(Types...));
template <class Codes> __device__ char signature;
template <class Type> struct element {{ using type = Type; }};
template <class Type> struct element<Type&> : element<Type> {{}};
template <class Type, size_t count> struct element<Type[count]> : element<Type> {{}};
template <class Type> __global__ void takes_elements_of(typename element<Type>::type*) {{}}
}}
"""


def signature_expression(kernel: str) -> str:
    return f"&launchbench::signature<decltype(launchbench::codes_of({kernel}))>"


def decode_signature(mangled: str) -> list[Parameter]:
    return [
        Parameter(
            code // _SIZE, _KINDS[code // _KIND % 100], _DTYPES[code // _TYPE % 100], bool(code % 2)
        )
        for code in map(int, re.findall(r"Ly(\d+)E", mangled))
    ]
