"""The keys of a summary that only one family fills.

They belong to the schema, so that a reader holds them to their types without the family's code.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from bench.records.fields import Count, Name

COMPARISON_FAMILY, LOOP_FAMILY = "user", "loop"
TypeName = Literal["fp32", "fp16", "bf16"]


class ChainShape(Struct, frozen=True):
    nodes: Annotated[int, Meta(ge=1, le=2**20)]
    spin_ns: Count
    streams: Annotated[int, Meta(ge=1, le=2**10)]


class Line(Struct):
    """A call and a sync take `fixed_us + per_node_us * nodes`."""

    fixed_us: float
    per_node_us: float
    # The largest distance of a median from the line, as a share of the median.
    worst_miss: float


class ChainFit(Struct):
    """One variant over chains that differ only in their length."""

    variant: Name
    spin_ns: Count
    streams: Count
    cases: list[Name]
    nodes: list[Count]
    stream: Line
    graph: Line
    # From where, within the measured lengths, the graph's line lies lower.
    crossover_nodes: float | None
    # The shortest measured length from which every verdict is "faster".
    faster_from_nodes: int | None


class SummaryKeys(Struct, kw_only=True):
    chain_fits: list[ChainFit] = []


class CaseKeys(Struct, kw_only=True):
    """Only the softmax families have rows, elements and tiles."""

    rows: Annotated[int, Meta(ge=0, le=2**28)] = 0
    elements: Count = 0
    tiles: Count = 0
    # Null where all rows have the same length.
    row_lengths: list[Count] | None = None
    dtype: TypeName = "fp32"
    chain: ChainShape | None = None

    def require_keys_of(self, family: str) -> None:
        if (family in ("row", "dag")) != (self.rows > 0):
            raise ValueError(f"a {family} case cannot have {self.rows} rows")
        if (family == "chain") != (self.chain is not None):
            raise ValueError("`chain` goes with the chain family, and no other")

    @property
    def size(self) -> tuple[object, ...]:
        """What a case's name says of its work."""
        return self.rows, self.elements, self.dtype

    @property
    def layout(self) -> tuple[object, ...]:
        """What only a record says of it. A seed shuffles the rows, and that changes no work."""
        return self.chain, *sorted(self.row_lengths or ())


class TraceKeys(Struct, kw_only=True):
    """These are zero unless the trace is of a tiled softmax."""

    rows: int = 0
    tiles: int = 0
    b_before_last_a: int = 0
    c_before_last_a: int = 0
    c_before_last_b: int = 0
    repeated_a: int = 0
    repeated_b: int = 0
