"""What a case is, and how a well-formed name spells one."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bench.errors import UsageError

Family = Literal["row", "dag"]

TILE = 1024
BALANCED_ROW = 8192
RAGGED_GROUP, RAGGED_LONG_ROW, RAGGED_SHORT_ROW = 8, 36864, 4096

# The kernels count rows, tiles and the elements of one row in 32 bits.
MAX_ROWS = 2**28
MAX_ROW_LENGTH = 2**30
MAX_ELEMENTS = 2**36

NAME_FORMS = "row-ROWS-COLS-balanced, dag-ROWS-0-balanced or dag-ROWS-0-ragged"
_NUMBER = "([1-9][0-9]{0,30})"
_ROW_NAME = re.compile(f"row-{_NUMBER}-{_NUMBER}-balanced")
_DAG_NAME = re.compile(f"dag-{_NUMBER}-0-(balanced|ragged)")


@dataclass(frozen=True)
class Case:
    """Rows of `width` elements, or of the `lengths` given, or else the study's ragged layout."""

    name: str
    family: Family
    rows: int
    width: int | None = None
    lengths: tuple[int, ...] = ()
    input: Path | None = None

    def __post_init__(self) -> None:
        longest = self.width or max(self.lengths, default=RAGGED_LONG_ROW)
        for count, limit, what in (
            (self.rows, MAX_ROWS, "rows"),
            (longest, MAX_ROW_LENGTH, "elements in a row"),
            (self.elements, MAX_ELEMENTS, "elements"),
        ):
            if count > limit:
                raise UsageError(
                    f"Case {self.name} is too large: it has {count:,} {what}, "
                    f"and the limit is {limit:,}."
                )

    @property
    def elements(self) -> int:
        if self.width:
            return self.rows * self.width
        if self.lengths:
            return sum(self.lengths)
        long_rows = ceil_div(self.rows, RAGGED_GROUP)
        return long_rows * RAGGED_LONG_ROW + (self.rows - long_rows) * RAGGED_SHORT_ROW

    @property
    def bytes_moved(self) -> int:
        """The least that a softmax can move: each fp32 element read once and written once."""
        return 8 * self.elements


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def case_from_name(name: str) -> Case | None:
    if match := _ROW_NAME.fullmatch(name):
        return Case(name, "row", int(match[1]), int(match[2]))
    if match := _DAG_NAME.fullmatch(name):
        return Case(name, "dag", int(match[1]), BALANCED_ROW if match[2] == "balanced" else None)
    return None
