"""Judges whether an error of g++ is a mistake in the source or a gap in the emulator."""

import re
from difflib import ndiff

_UNDECLARED = re.compile(
    r"'(?P<name>[\w:]+)' (?:was not declared in this scope|has not been declared"
    r"|does not name a type)(?:; did you mean '(?P<nearest>\w+)'\?)?"
    r"|there are no arguments to '(?P<called>\w+)' that depend.*"
)
_SYNTAX = re.compile(
    r"expected .*|stray .*|missing terminating .*|unterminated .*|invalid preprocessing .*"
    r"|invalid suffix .*|#error .*|#e\w+ without .*|.*: No such file or directory"
    r"|redeclaration of .*|too (?:few|many) arguments to function '[^'(]*\b(?!__)\w+\(.*"
    r"|'(?!.*(?:cooperative_groups|cuda)::)[^']*' (?:\{aka .*\} )?has no member named .*"
    r"|cannot convert '(?:const )?(?:int|float|double)\*' to '(?:const )?(?:int|float|double)\*'.*"
    r"|static assertion failed.*|assignment of read-only .*"
)
# The names that CUDA has, or may have in a later release.
_CUDA_NAME = re.compile(
    r"__|cu[A-Z]|cu(?:da|b|te|tlass|rand|blas)|CU|nv|NV|wmma|thrust|tex[123CF]|surf[123C]"
    r"|atomic[A-Z]|make_|\w+4_(?:16|32)a$"
    r"|(?:[jy][01n]|cyl_bessel_i[01]|erfcx|r?norm(?:[34]d)?|remquo|scalbln|alloca)f?$"
)


def is_mistake(message: str, line: str) -> bool:
    """True only where no CUDA compiler would accept the line either."""
    if "<<<" in line:
        return False
    if found := _UNDECLARED.fullmatch(message):
        name = found["name"] or found["called"]
        return not _CUDA_NAME.match(name) or _is_slip(name, found["nearest"] or "")
    return bool(_SYNTAX.fullmatch(message))


def _is_slip(name: str, nearest: str) -> bool:
    """As `__syncthread` or `atomicadd`. CUDA's short names, such as `__hadd`, lie too close."""
    differences = sum(line[0] != " " for line in ndiff(name.lower(), nearest.lower()))
    return differences <= 1 and name.lower().startswith(("__sync", "__shfl", "__thread", "atomic"))
