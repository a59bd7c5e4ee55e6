"""The labels of the table cell that a number stands in, which may give its unit."""

import re
from collections.abc import Iterable

from bench.publish.article.units import LETTER, TIMES, UNIT, unit_named

_BORDER = re.compile(r"(?<!\\)\|")
_HTML_ROW, _HTML_CELL = re.compile(r"(?i)<tr\b"), re.compile(r"(?i)<t[dh]\b[^<>]*>")
_TAG = re.compile("<[^<>]*>")
# Not the plural in "GPU(s)", nor the unit of another number, as in "95% interval".
_UNIT_OF_LABEL = re.compile(rf"(?<!{LETTER})(?<![0-9] )(?<!['\u2019])(?!(?<={LETTER}[(/])s){UNIT}")


def markdown_labels(row_so_far: str, headers: tuple[str, ...]) -> list[str]:
    """The column's header, then the row's first cell."""
    return _labels(headers, _BORDER.split(row_so_far.lstrip("> \t").removeprefix("|")))


def html_labels(block_so_far: str) -> list[str]:
    _, *rows = _HTML_ROW.split(block_so_far[max(0, block_so_far.lower().rfind("<table")) :])
    if len(rows) < 2:
        return []
    headers, cells = (
        [_TAG.sub("", c) for c in _HTML_CELL.split(row)[1:]] for row in (rows[0], rows[-1])
    )
    return _labels(tuple(headers), cells)


def units_in(labels: Iterable[str]) -> list[str]:
    """A lone x or "times" is a word more often than a unit, and scales nothing."""
    found = (unit for label in labels for unit in _UNIT_OF_LABEL.findall(label))
    return [unit for unit in found if unit_named(unit) != TIMES]


def _labels(headers: tuple[str, ...], cells: list[str]) -> list[str]:
    return [*headers[len(cells) - 1 : len(cells)], *cells[:-1][:1]]
