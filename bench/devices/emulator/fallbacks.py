"""Chooses the plain branch of an `#if __CUDA_ARCH__` whose other branch cannot be emulated.

The emulator is sm_90 everywhere else. To build the whole file for an older architecture instead
would empty each kernel that has no fallback, and so give a wrong result.
"""

import re
from dataclasses import dataclass

_COMMENT_OR_STRING = re.compile(rb'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_DIRECTIVE = re.compile(
    rb"(?:^|(?<=\A\xef\xbb\xbf))[ \t]*#[ \t]*(if|elif|else|endif)(?:\\\r?\n|[^\n])*", re.MULTILINE
)
_NEEDS_A_GPU = re.compile(rb"\b(?:asm|__asm|__asm__|wmma|__pipeline_\w+)\b")
# A branch that gives up, or that only keeps a host compiler quiet, computes nothing.
_GIVES_UP = re.compile(
    rb"\b__trap\b|#\s*error|assert\s*\(\s*(?:0|false|!\s*[,)])"
    rb"|\A\s*(?:(?:\(void\)\s*\w+|printf\s*\(.*?\)|return\s*[-\d.fuUL{}]*|\w+\s*=\s*0)\s*;\s*)*\Z",
    re.DOTALL,
)


@dataclass
class _Branch:
    directive: re.Match[bytes]
    code: bytes = b""


def choose_fallbacks(source: bytes) -> bytes:
    """Every line keeps its number."""
    code = _COMMENT_OR_STRING.sub(lambda found: re.sub(rb"[^\n]", b" ", found[0]), source)
    conditionals: list[list[_Branch]] = []
    edits: list[tuple[re.Match[bytes], bytes]] = []
    position = 0
    for directive in _DIRECTIVE.finditer(code):
        if conditionals:
            conditionals[-1][-1].code += code[position : directive.start()]
        position = directive.end()
        if directive[1] == b"if":
            conditionals.append([_Branch(directive)])
        elif conditionals and directive[1] != b"endif":
            conditionals[-1].append(_Branch(directive))
        elif conditionals:
            branches = conditionals.pop()
            if fallback := _fallback_among(branches):
                edits += [
                    (each.directive, b"1" if each is fallback else b"0")
                    for each in branches
                    if each.directive[1] != b"else"
                ]
            if conditionals:
                kept = [fallback] if fallback else branches
                conditionals[-1][-1].code += b"".join(each.code for each in kept)
    for directive, condition in sorted(edits, key=lambda edit: -edit[0].start()):
        line = b"#%b %b%b" % (directive[1], condition, b"\n" * directive[0].count(b"\n"))
        source = source[: directive.start()] + line + source[directive.end() :]
    return source


def _fallback_among(branches: list[_Branch]) -> _Branch | None:
    plain = [each for each in branches if not _NEEDS_A_GPU.search(each.code)]
    # A condition on anything else, such as a define of the user's, must keep its meaning.
    names = {
        name
        for each in branches
        for name in re.findall(rb"\b[A-Za-z_]\w*", each.directive[0].partition(b"#")[2])[1:]
    }
    if names - {b"defined", b"__CUDACC__"} != {b"__CUDA_ARCH__"} or len(plain) == len(branches):
        return None
    return next((each for each in plain if not _GIVES_UP.search(each.code)), None)
