"""The tasks of a tiled softmax, and the three ways in which its variants order them."""

from bench.model.tasks import TaskGraph, TaskKind, Wait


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
