"""Reads and edits CUDA source as text. It is not preprocessed, and no edit moves a line."""

import re
from collections.abc import Mapping

from bench.families.own.copies import Files

DIRECTIVE = re.compile(rb"^[ \t]*#(?:\\\r?\n|[^\n])*", re.MULTILINE)
_NOT_CODE = re.compile(
    rb"""//(?:\\\r?\n|[^\n])*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.DOTALL
)
# A macro that holds no statement, and so may stand for the start of a function.
_DEFINE = re.compile(rb"\s*#\s*define\s+(\w+)([^{;]*)", re.DOTALL)
_BRACKETS = {b"(": re.compile(rb"[()]"), b"{": re.compile(rb"[{}]")}


def code_of(text: bytes) -> bytes:
    """Of the same length, with comments and strings blanked."""
    return _NOT_CODE.sub(lambda found: b" " * len(found[0]), text)


def with_macros(files: Files, *keywords: bytes) -> re.Pattern[bytes]:
    """Matches the keywords, and each macro that stands for one of them."""
    directives = (each[0] for text in files.values() for each in DIRECTIVE.finditer(code_of(text)))
    macros = [found for each in directives if (found := _DEFINE.fullmatch(each))]
    words = list(keywords)
    for word in words:
        uses = re.compile(rb"\b%b\b" % word).search
        words += {each[1] for each in macros if uses(each[2])}.difference(words)
    return re.compile(rb"\b(?:%b)\b" % b"|".join(words))


def after_brackets(code: bytes, opening: int) -> int:
    """The position after the round or curly bracket that closes the one at `opening`."""
    bracket, depth = code[opening : opening + 1], 0
    for found in _BRACKETS[bracket].finditer(code, opening):
        depth += 1 if found[0] == bracket else -1
        if not depth:
            return found.end()
    return len(code)


def edited(text: bytes, edits: Mapping[tuple[int, int], bytes]) -> bytes:
    parts, position = [], 0
    for (start, end), new in sorted(edits.items()):
        parts += [text[position:start], new]
        position = end
    return b"".join([*parts, text[position:]])
