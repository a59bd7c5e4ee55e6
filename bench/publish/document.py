"""What commands say, as plain data that a terminal, Markdown and HTML can each show.

Every string is text, never markup. An empty one is a blank line in a terminal only.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from bench.formatting import MISSING

# Control characters drive a terminal, and direction marks make text read as what it is not.
UNPRINTABLE = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ufffe\uffff]"
)


@dataclass(frozen=True)
class Heading:
    text: str
    detail: str = ""
    level: int = 3


@dataclass(frozen=True)
class Note:
    text: str
    tone: Literal["strong", "aside", "warning", "fault"]


@dataclass(frozen=True)
class Items:
    lines: Sequence[str]


class Words(str):
    """The title of a column of text, which may fold. Any other column holds figures."""

    __slots__ = ()


@dataclass(frozen=True)
class Table:
    """Titles and cells hold no spaces or breaks for layout, which is the renderer's job."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Picture:
    """Only HTML shows it."""

    title: str
    svg: bytes


@dataclass(frozen=True)
class Fold:
    """It is closed until the reader opens it, where the format allows."""

    title: str
    blocks: Sequence["Block"]


Block = str | Heading | Note | Items | Table | Picture | Fold
# The cells of one row, by the titles of their columns.
Row = dict[str, str]


def table(columns: Iterable[str], rows: Iterable[Sequence[str]]) -> Table:
    return Table(list(columns), list(rows))


def table_of(rows: Sequence[Row]) -> Table:
    """Return a table with the columns of all the rows. A new one goes behind its neighbour."""
    order: list[str] = []
    for columns in dict.fromkeys(map(tuple, rows)):
        place = 0
        for column in columns:
            if column not in order:
                order.insert(place, column)
            place = order.index(column) + 1
    return table(order, ([row.get(column, MISSING) for column in order] for row in rows))


def printable(text: str) -> str:
    """Make text from a user or a file safe to print. It keeps its line breaks."""
    return UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", text)
