"""Format 1's constants, which never change.

A run of format 1 did not describe itself, so this is what its families were. It also had keys for
particular families. Later formats keep those keys, and the schema inherits them from here.
"""

from collections.abc import Collection
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from bench.model.modes import GRAPH, STREAM, USUAL_MODES, Mode
from bench.model.tasks import TaskGraph, TaskKind, Wait
from bench.model.variant import Role
from bench.records.fields import Count, Name

TypeName = Literal["fp32", "fp16", "bf16"]

# Format 1 had one hash for all kernels, which no later checkout has. This is that of the runs in
# results/. While they are there, a test holds the default kernels to their machine code.
RECORDED_KERNELS = "449376be2435e7c5e24279089d74478dac4f7a56bb5e8c299febcd03c3f703d7"

COMPARISON_FAMILY = "user"
# The mode in which a Python callable's kernels are launched without Python.
NATIVE = "native"
COMPARISON_MODES = (
    STREAM,
    Mode(GRAPH.name, is_graph=True, against=(STREAM.name, NATIVE)),
    Mode(NATIVE, is_graph=False, against=(STREAM.name,)),
)


def _tiled_softmax(*, in_phases: bool = False, may_repeat: bool = False) -> TaskGraph:
    offset = None if in_phases else 0
    kinds = (
        TaskKind("A", "A: a tile's max and sum", (), may_repeat),
        TaskKind("B", "B: merge a row", (Wait("A", offset),), may_repeat, is_whole_group=True),
        TaskKind("C", "C: write a tile", (Wait("B", offset),)),
    )
    return TaskGraph(kinds, group="row", item="tile")


IN_PHASES = _tiled_softmax(in_phases=True)
AFTER_PRODUCERS = _tiled_softmax()
REPEATABLE = _tiled_softmax(may_repeat=True)

_VARIANTS = {
    "row": "staged fused cudnn torch triton tuned copy empty",
    "dag": "separate phased dag pipelined pipelined_pdl rowwise dataflow copy empty",
    "chain": "native native_pdl cupy empty",
}
_ROLES: dict[str, Role] = {"torch": "peer", "triton": "peer", "copy": "floor", "empty": "floor"}
_FEATURED = ("tuned", "dataflow")
_TASK_GRAPHS = dict.fromkeys(("separate", "phased", "pipelined", "pipelined_pdl"), IN_PHASES)
_TASK_GRAPHS |= {"dag": AFTER_PRODUCERS, "dataflow": REPEATABLE}


class Description(NamedTuple):
    roles: dict[str, Role]
    featured: list[str]
    modes: list[Mode]
    task_graphs: dict[str, TaskGraph]


def description(family: str, callables: list[str]) -> Description:
    if family == COMPARISON_FAMILY:
        return Description(dict.fromkeys(callables, "contender"), [], list(COMPARISON_MODES), {})
    variants = _VARIANTS.get(family, "").split()
    return Description(
        {name: _ROLES.get(name, "contender") for name in variants},
        [name for name in variants if name in _FEATURED],
        list(USUAL_MODES),
        {name: _TASK_GRAPHS[name] for name in variants if name in _TASK_GRAPHS},
    )


def twins(family: str, variants: Collection[str]) -> dict[str, str]:
    """Before a run listed its twins, only their names told them from a user's own variants."""
    named = {f"{variant}_pdl": variant for variant in variants if family == "workload"}
    return {twin: variant for twin, variant in named.items() if twin in variants}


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
    """Zero unless the trace is of a tiled softmax."""

    rows: int = 0
    tiles: int = 0
    b_before_last_a: int = 0
    c_before_last_a: int = 0
    c_before_last_b: int = 0
    repeated_a: int = 0
    repeated_b: int = 0
