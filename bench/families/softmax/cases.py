"""What a case is, and how a well-formed name spells one."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, get_args

from bench.errors import UsageError
from bench.families.sizes import ceil_div
from bench.records.family_keys import TypeName
from bench.records.summary import CaseRecord

Family = Literal["row", "dag"]
# One width for all rows, each row's length, or the name of a layout that the seed shuffles.
Lengths = int | tuple[int, ...] | Literal["ragged", "zipf"]

TILE = 1024
BALANCED_ROW = 8192
RAGGED_GROUP, RAGGED_LONG_ROW, RAGGED_SHORT_ROW = 8, 36864, 4096

# The kernels count rows, tiles and the elements of one row in 32 bits.
MAX_ROWS = 2**28
MAX_ROW_LENGTH = 2**30
MAX_ELEMENTS = 2**36

SOFTMAX_FORMS = (
    "row-ROWS-COLS-balanced or dag-ROWS-0-{balanced,ragged,zipf}, plus any -fp16 or -bf16"
)
_NUMBER = "([1-9][0-9]{0,30})"
_ROW_NAME = re.compile(f"row-{_NUMBER}-{_NUMBER}-balanced")
_DAG_LAYOUTS: dict[str, Lengths] = {"balanced": BALANCED_ROW, "ragged": "ragged", "zipf": "zipf"}
_DAG_NAME = re.compile(f"dag-{_NUMBER}-0-({'|'.join(_DAG_LAYOUTS)})")


@dataclass(frozen=True)
class Case:
    name: str
    family: Family
    rows: int
    lengths: Lengths
    dtype: TypeName = "fp32"
    input: Path | None = None

    def __post_init__(self) -> None:
        self._require(self.rows, MAX_ROWS, "rows")
        self._require(self._longest_row(), MAX_ROW_LENGTH, "elements in a row")
        self._require(self.elements, MAX_ELEMENTS, "elements")

    @cached_property
    def elements(self) -> int:
        if isinstance(self.lengths, int):
            return self.rows * self.lengths
        if self.lengths == "ragged":
            long_rows = ceil_div(self.rows, RAGGED_GROUP)
            return long_rows * RAGGED_LONG_ROW + (self.rows - long_rows) * RAGGED_SHORT_ROW
        return sum(self.lengths if isinstance(self.lengths, tuple) else zipf_lengths(self.rows))

    @property
    def bytes_moved(self) -> int:
        """The least that a softmax can move: each element read once and written once."""
        return 2 * self.elements * (4 if self.dtype == "fp32" else 2)

    def record(self) -> CaseRecord:
        """Return the part of the record that needs no seed."""
        return CaseRecord(
            self.family,
            rows=self.rows,
            elements=self.elements,
            bytes_moved=self.bytes_moved,
            dtype=self.dtype,
            own_input=self.input is not None,
        )

    def _longest_row(self) -> int:
        if isinstance(self.lengths, str):
            return RAGGED_LONG_ROW if self.lengths == "ragged" else TILE * self.rows
        return self.lengths if isinstance(self.lengths, int) else max(self.lengths)

    def _require(self, count: int, limit: int, what: str) -> None:
        if count > limit:
            raise UsageError(
                f"Case {self.name} is too large: it has {count:,} {what}, "
                f"and the limit is {limit:,}."
            )


def zipf_lengths(rows: int) -> list[int]:
    """The k-th longest row is 1/k of the longest, and the shortest is one tile."""
    return [TILE * rows // rank for rank in range(1, rows + 1)]


def split_type(name: str) -> tuple[str, TypeName]:
    """Return the name without its -fp16 or -bf16, and the type that it asks for."""
    for dtype in get_args(TypeName):
        if name.endswith(f"-{dtype}"):
            return name.removesuffix(f"-{dtype}"), dtype
    return name, "fp32"


def case_from_name(name: str) -> Case | None:
    shape, dtype = split_type(name)
    if match := _ROW_NAME.fullmatch(shape):
        return Case(name, "row", int(match[1]), int(match[2]), dtype)
    if match := _DAG_NAME.fullmatch(shape):
        return Case(name, "dag", int(match[1]), _DAG_LAYOUTS[match[2]], dtype)
    return None
