"""What commands say, as plain data that a terminal, Markdown and HTML can each show.

Every string is text, never markup. An empty one is a blank line in a terminal only.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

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


@dataclass(frozen=True)
class Column:
    header: str
    is_text: bool

    @property
    def title(self) -> str:
        return " ".join(self.header.split())


@dataclass(frozen=True)
class Table:
    """Spaces around headers and cells, and breaks in headers, lay it out in a terminal."""

    columns: Sequence[Column]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Picture:
    """Shown in HTML only."""

    title: str
    svg: bytes


@dataclass(frozen=True)
class Fold:
    """Closed until the reader opens it, where the format allows."""

    title: str
    blocks: Sequence["Block"]


Block = str | Heading | Note | Items | Table | Picture | Fold


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """A header that starts with "<" marks a column of text, which is left-aligned."""
    columns = [Column(header.removeprefix("<"), header.startswith("<")) for header in headers]
    return Table(columns, list(rows))


def printable(text: str) -> str:
    """For text from a user or a file. It keeps its line breaks."""
    return UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", text)
