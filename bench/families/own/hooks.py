"""Finds the kernels in a user's text, and puts the hooks of launchbench.cuh into them.

Macros can hide a kernel from this search. Whether a hook really reached a kernel is therefore
never taken on trust: the compiled kernel is asked.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from bench.families.own.copies import Files
from bench.families.own.cuda_text import DIRECTIVE, after_brackets, code_of, edited, with_macros

_ATTRIBUTE = re.compile(rb"(?:\b__\w+__|\b__declspec|\bnoexcept|\brequires)[\s\\]*\Z")
_NAME = re.compile(rb"(\w+)\s*(?:<.*>)?\s*\Z", re.DOTALL)
_NO_PARAMETERS = re.compile(rb"\(\s*(?:void\s*)?\)")
_MARK = re.compile(rb"[({;}]")
_READ_ONLY = re.compile(rb"\b(?:__restrict__|__restrict|__ldg)\b")
_INCLUDE = b'#include "launchbench.cuh"\n#line 1\n'


class _Kernel(NamedTuple):
    """A definition, a prototype or an explicit instance."""

    name: str
    # The positions of the bracket that opens its parameters, and of its body's brace.
    parameters: int
    body: int | None


def kernel_names(files: Files) -> list[str]:
    marker = with_macros(files, b"__global__")
    found = (each.name for text in files.values() for each in _kernels(code_of(text), marker))
    return list(dict.fromkeys(filter(None, found)))


def with_hooks(files: Files) -> Files:
    marker = with_macros(files, b"__global__")
    hooked = {path: _hooked(text, marker) for path, text in files.items()}
    main = next(iter(files))
    return hooked | {main: _INCLUDE + hooked[main]}


def without_read_only_loads(files: Files) -> Files:
    """The compiler may move a read-only load anywhere, even above a dependent kernel's wait.

    It makes such loads for __ldg, and for pointers that are `__restrict__`.
    """
    result = {}
    for path, text in files.items():
        edits = {
            found.span(): b"launchbench::ordinary_load" if found[0] == b"__ldg" else b""
            for found in _READ_ONLY.finditer(code_of(text))
        }
        result[path] = edited(text, edits)
    return result


def _kernels(code: bytes, marker: re.Pattern[bytes]) -> Iterator[_Kernel]:
    directives = [each.span() for each in DIRECTIVE.finditer(code)]
    for found in marker.finditer(code):
        end = next((end for start, end in directives if start <= found.start() < end), len(code))
        position, name, parameters = found.end(), "", None
        while (mark := _MARK.search(code, position, end)) and mark[0] == b"(":
            before = code[position : mark.start()]
            # The parameters are the last brackets that belong to no attribute.
            if not _ATTRIBUTE.search(before):
                named = _NAME.search(before)
                name, parameters = named[1].decode() if named else "", mark.start()
            position = after_brackets(code, mark.start())
        if not mark or parameters is None:
            continue
        if mark[0] == b"{":
            yield _Kernel(name, parameters, mark.start())
        elif mark[0] == b";" and not code[position : mark.start()].strip():
            yield _Kernel(name, parameters, None)


def _hooked(text: bytes, marker: re.Pattern[bytes]) -> bytes:
    code, edits = code_of(text), {}
    for _, parameters, body in _kernels(code, marker):
        if empty := _NO_PARAMETERS.match(code, parameters):
            edits[empty.span()] = b"(LAUNCHBENCH_ONLY_STAMPS%b)" % (b"\n" * empty[0].count(b"\n"))
        else:
            edits[parameters, parameters + 1] = b"(LAUNCHBENCH_STAMPS "
        if body is not None:
            edits[body, body + 1] = b"{ LAUNCHBENCH_ENTER "
    return edited(text, edits)
