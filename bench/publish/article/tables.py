"""The header of the table column that a number stands in, which may give its unit."""

import re

from bench.publish.article.numerals import NUMBER
from bench.publish.article.passages import Passage
from bench.publish.article.units import LETTER, TIMES, UNIT, unit_named

CELL_BORDER = re.compile(r"(?i)(?<!\\)\||</?t[dhr]\b[^<>]{0,2000}>")
_HTML_ROW, _HTML_CELL = re.compile(r"(?i)<tr\b"), re.compile(r"(?i)<t[dh]\b[^<>]*>")
# The plural in "GPU(s)" is no unit.
_UNIT_OF_LABEL = re.compile(rf"(?<!{LETTER})(?<!['\u2019])(?!(?<={LETTER}[(/])s){UNIT}")
# A unit after a number may be that number's, as in "4 MiB". The digits of "H100" are no number.
_QUANTITY = re.compile(rf"{NUMBER} ({UNIT})")
# Finding a cell reads all before it, so a header is sought only so far.
_LONGEST_ROW, _LONGEST_HTML_TABLE = 10_000, 50_000


def header_at(text: str, passage: Passage, at: int) -> str | None:
    """None outside the body of a table."""
    if at - passage.start > (_LONGEST_ROW if passage.headers else _LONGEST_HTML_TABLE):
        return None
    so_far = text[passage.start : at] if passage.headers or passage.is_html else ""
    if passage.headers:
        column = len(CELL_BORDER.findall(so_far.lstrip("> \t").removeprefix("|")))
        return "".join(passage.headers[column : column + 1])
    table = re.split(r"(?i)</?table\b", so_far)[-1]
    _, *rows = _HTML_ROW.split(table)
    if len(rows) < 2:
        return None
    column = len(_HTML_CELL.findall(rows[-1]))
    return re.sub("<[^<>]*>", "", "".join(_HTML_CELL.split(rows[0])[column : column + 1]))


def units_in(header: str) -> list[str]:
    """A lone x or "times" is a word more often than a unit, and scales nothing."""
    found = _UNIT_OF_LABEL.findall(_QUANTITY.sub("", header))
    return [unit for unit in found if unit_named(unit) != TIMES]


def units_after_numbers(header: str) -> list[str]:
    """That of "RTX 4090 ms" is the column's, but that of "500 ns kernels" is not."""
    return _QUANTITY.findall(header)
