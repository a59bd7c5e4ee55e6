"""What older runs did not say of themselves. It never changes, whatever the families become."""

from collections.abc import Collection
from typing import NamedTuple

from bench.model.modes import GRAPH, NATIVE, STREAM, USUAL_MODES, Mode
from bench.model.tasks import TaskGraph, TaskKind, Wait
from bench.model.variant import Role
from bench.records.family_keys import COMPARISON_FAMILY

# Format 1 had one hash for all kernels, which no later checkout has. This is that of the runs in
# results/. While they are there, a test holds the default kernels to their machine code.
RECORDED_KERNELS = "449376be2435e7c5e24279089d74478dac4f7a56bb5e8c299febcd03c3f703d7"

_COMPARISON_MODES = (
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


_VARIANTS = {
    "row": "staged fused cudnn torch triton tuned copy empty",
    "dag": "separate phased dag pipelined pipelined_pdl rowwise dataflow copy empty",
    "chain": "native native_pdl cupy empty",
}
_ROLES: dict[str, Role] = {"torch": "peer", "triton": "peer", "copy": "floor", "empty": "floor"}
_FEATURED = ("tuned", "dataflow")
_IN_PHASES = ("separate", "phased", "pipelined", "pipelined_pdl")
_TASK_GRAPHS = dict.fromkeys(_IN_PHASES, _tiled_softmax(in_phases=True))
_TASK_GRAPHS |= {"dag": _tiled_softmax(), "dataflow": _tiled_softmax(may_repeat=True)}


class Description(NamedTuple):
    roles: dict[str, Role]
    featured: list[str]
    modes: list[Mode]
    task_graphs: dict[str, TaskGraph]


def description(family: str, callables: list[str]) -> Description:
    if family == COMPARISON_FAMILY:
        return Description(dict.fromkeys(callables, "contender"), [], list(_COMPARISON_MODES), {})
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
