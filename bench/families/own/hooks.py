"""Finds the kernels in a user's text, and puts the hooks of launchbench.cuh into them.

No edit moves a line. The text is not preprocessed, so macros can hide a kernel from this search.
Whether a hook really reached a kernel is therefore never taken on trust: the compiler is asked.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from bench.families.own.copies import Files

_ATTRIBUTE = re.compile(rb"(?:\b__\w+__|\b__declspec|\bnoexcept|\brequires)[\s\\]*\Z")
_NAME = re.compile(rb"(\w+)\s*(?:<.*>)?\s*\Z", re.DOTALL)
_NO_PARAMETERS = re.compile(rb"\(\s*(?:void\s*)?\)")
_MARK = re.compile(rb"[({;}]")
_READ_ONLY = re.compile(rb"\b(?:__restrict__|__restrict|__ldg)\b")
_INCLUDE = b'#include "launchbench.cuh"\n#line 1\n'
_DIRECTIVE = re.compile(rb"^[ \t]*#(?:\\\r?\n|[^\n])*", re.MULTILINE)
_NOT_CODE = re.compile(
    rb"""//(?:\\\r?\n|[^\n])*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.DOTALL
)
# A macro that holds no statement, and so may stand for the start of a function.
_DEFINE = re.compile(rb"\s*#\s*define\s+(\w+)([^{;]*)", re.DOTALL)
_BRACKETS = {b"(": re.compile(rb"[()]"), b"{": re.compile(rb"[{}]")}


class _Kernel(NamedTuple):
    """A definition, a prototype or an explicit instance."""

    name: str
    # The positions of the bracket that opens its parameters, and of its body's brace.
    parameters: int
    body: int | None


def kernel_names(files: Files) -> list[str]:
    marker = _with_macros(files, b"__global__")
    found = (each.name for text in files.values() for each in _kernels(_code_of(text), marker))
    return list(dict.fromkeys(filter(None, found)))


def with_hooks(files: Files) -> Files:
    marker = _with_macros(files, b"__global__")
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
            for found in _READ_ONLY.finditer(_code_of(text))
        }
        result[path] = _edited(text, edits)
    return result


def _kernels(code: bytes, marker: re.Pattern[bytes]) -> Iterator[_Kernel]:
    directives = [each.span() for each in _DIRECTIVE.finditer(code)]
    for found in marker.finditer(code):
        end = next((end for start, end in directives if start <= found.start() < end), len(code))
        position, name, parameters = found.end(), "", None
        while (mark := _MARK.search(code, position, end)) and mark[0] == b"(":
            before = code[position : mark.start()]
            # The parameters are the last brackets that belong to no attribute.
            if not _ATTRIBUTE.search(before):
                named = _NAME.search(before)
                name, parameters = named[1].decode() if named else "", mark.start()
            position = _after_brackets(code, mark.start())
        if not mark or parameters is None:
            continue
        if mark[0] == b"{":
            yield _Kernel(name, parameters, mark.start())
        elif mark[0] == b";" and not code[position : mark.start()].strip():
            yield _Kernel(name, parameters, None)


def _hooked(text: bytes, marker: re.Pattern[bytes]) -> bytes:
    code, edits = _code_of(text), {}
    for _, parameters, body in _kernels(code, marker):
        if empty := _NO_PARAMETERS.match(code, parameters):
            edits[empty.span()] = b"(LAUNCHBENCH_ONLY_STAMPS%b)" % (b"\n" * empty[0].count(b"\n"))
        else:
            edits[parameters, parameters + 1] = b"(LAUNCHBENCH_STAMPS "
        if body is not None:
            edits[body, body + 1] = b"{ LAUNCHBENCH_ENTER "
    return _edited(text, edits)


def _code_of(text: bytes) -> bytes:
    """Return text of the same length, with its comments and strings blanked."""
    return _NOT_CODE.sub(lambda found: b" " * len(found[0]), text)


def _with_macros(files: Files, *keywords: bytes) -> re.Pattern[bytes]:
    """Matches the keywords, and each macro that stands for one of them."""
    directives = (
        each[0] for text in files.values() for each in _DIRECTIVE.finditer(_code_of(text))
    )
    macros = [found for each in directives if (found := _DEFINE.fullmatch(each))]
    words = list(keywords)
    for word in words:
        uses = re.compile(rb"\b%b\b" % word).search
        words += {each[1] for each in macros if uses(each[2])}.difference(words)
    return re.compile(rb"\b(?:%b)\b" % b"|".join(words))


def _after_brackets(code: bytes, opening: int) -> int:
    """Return the position after the round or curly bracket that closes the one at `opening`."""
    bracket, depth = code[opening : opening + 1], 0
    for found in _BRACKETS[bracket].finditer(code, opening):
        depth += 1 if found[0] == bracket else -1
        if not depth:
            return found.end()
    return len(code)


def _edited(text: bytes, edits: Mapping[tuple[int, int], bytes]) -> bytes:
    parts, position = [], 0
    for (start, end), new in sorted(edits.items()):
        parts += [text[position:start], new]
        position = end
    return b"".join([*parts, text[position:]])
