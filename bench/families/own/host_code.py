"""Takes the host's functions out of a whole program, since NVRTC compiles device code only.

As under nvcc, a function is the host's unless it is marked otherwise. No kernel can call such a
function, so the kernels' machine code stays as it was.
"""

import re
from collections.abc import Iterator

from bench.families.own.copies import Files
from bench.families.own.cuda_text import DIRECTIVE, after_brackets, blanked, code_of, with_macros

_HOST_CODE = re.compile(rb"<<<|\bmain\s*\(|\bcuda(?:Malloc|Mem|Free|Launch|Get|DeviceSync)\w*\s*\(")
_SCOPE = re.compile(rb"\s*(?:(?:inline\s+)?namespace\b[\w:\s]*|extern\s*)")
_FUNCTION = re.compile(rb"\)(?:\s|const|noexcept)*(?:->[^;{}]*)?\Z")
_TYPE = re.compile(rb"\s*(?:template\s*<.*>\s*)?(?:struct|class|union|enum)\b", re.DOTALL)
_MARK = re.compile(rb"[({};]")


def without_host_code(files: Files) -> Files:
    """A file of kernels alone stays as it is, and so does one that guards its own host code."""
    code = b"\n".join(map(code_of, files.values()))
    if b"__CUDACC_RTC__" in code or not _HOST_CODE.search(blanked(DIRECTIVE, code)):
        return files
    for_device = with_macros(files, b"__global__", b"__device__", b"constexpr")
    return {path: _without_functions(text, for_device) for path, text in files.items()}


def _without_functions(text: bytes, for_device: re.Pattern[bytes]) -> bytes:
    """Directives stay, so that each #if keeps its #endif."""
    code, kept = blanked(DIRECTIVE, code_of(text)), bytearray(text)
    only_directives = bytearray(re.sub(rb"[^\n]", b" ", text))
    for found in DIRECTIVE.finditer(code_of(text)):
        only_directives[found.start() : found.end()] = text[found.start() : found.end()]
    for start, body, end in _functions(code):
        if not for_device.search(code, start, body):
            kept[start:end] = only_directives[start:end]
    return bytes(kept)


def _functions(code: bytes) -> Iterator[tuple[int, int, int]]:
    """Where each function of a namespace starts, where its body starts, and where it ends."""
    start = position = 0
    while mark := _MARK.search(code, position):
        head = code[start : mark.start()]
        if mark[0] in b";}" or (mark[0] == b"{" and _SCOPE.fullmatch(head)):
            start = position = mark.end()
            continue
        position = after_brackets(code, mark.start())
        if mark[0] == b"{" and _FUNCTION.search(head) and not _TYPE.match(head):
            yield start, mark.start(), position
            start = position
