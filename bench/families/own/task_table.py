"""The tasks that a persistent kernel stamps itself, laid out as launchbench.cuh expects them."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import numpy as np

from bench.errors import CheckError, UsageError, unknown
from bench.families.own.mistakes import whole_number
from bench.model.plan import Array, Tasks
from bench.model.tasks import TaskGraph, TaskKind, Wait
from bench.records.traces import stamp_buffer

MOST_TASKS = 2**20
_ITEM = "task"


class TaskTable:
    def __init__(self, kinds: Mapping[str, Any], waits: Mapping[str, str | Iterable[str]]) -> None:
        if not (isinstance(kinds, Mapping) and kinds and isinstance(waits, Mapping)):
            raise UsageError("`tasks` takes dicts, as in tasks({'a': 64, 'b': 1}, {'b': 'a'}).")
        self._groups = {kind: _groups_of(kind, given) for kind, given in kinds.items()}
        count = sum(map(len, self._groups.values()))
        whole_number(count, "The number of tasks", 1, MOST_TASKS)
        for groups in self._groups.values():
            for group in (groups.min(), groups.max()):
                whole_number(group, "A task's group", 0, count - 1)
        awaited = {k: [each] if isinstance(each, str) else list(each) for k, each in waits.items()}
        for kind in (*awaited, *(other for others in awaited.values() for other in others)):
            if kind not in kinds:
                raise unknown("kind of task", str(kind), kinds, "`waits` names it.")

        def wait(kind: str, other: str) -> Wait:
            return Wait(other, 0 if np.ndim(kinds[kind]) and np.ndim(kinds[other]) else None)

        listed = (TaskKind(k, k, tuple(wait(k, w) for w in awaited.get(k, ()))) for k in kinds)
        graph = TaskGraph(tuple(listed), "group", _ITEM)
        try:
            self._graph = msgspec.convert(msgspec.to_builtins(graph), TaskGraph)
        except msgspec.ValidationError:
            raise UsageError("A kind of task is named by up to 60 letters and digits.") from None

    def tasks(self) -> Tasks:
        counts = [len(groups) for groups in self._groups.values()]
        firsts = np.cumsum([len(counts), *counts])
        stamps = stamp_buffer(int(firsts[-1]))
        assert stamps.initial is not None  # stamps start at zero
        table = _table(stamps.initial)[: len(counts)]
        table[:, 0], table[:, 1] = firsts[:-1], counts
        slots = dict(zip(self._groups, map(np.arange, firsts, firsts[1:]), strict=False))
        return Tasks(self._graph, stamps, self._groups, slots)


def require_no_strays(tasks: Tasks, read: Array) -> None:
    if tasks.graph.item == _ITEM and (strays := int(_table(read)[0, 2])):
        raise CheckError(f"{strays:,} of its stamps have a kind or a number that `tasks` lacks")


def _table(stamps: Array) -> Array:
    """A row for each `Tasks` of launchbench.cuh, which is as large as a stamp."""
    return stamps.view(np.uint64).reshape(len(stamps), -1)


def _groups_of(kind: str, given: Any) -> Array:
    if not np.ndim(given):
        return np.zeros(whole_number(given, f"The number of {kind} tasks", 1, MOST_TASKS), np.int64)
    groups = np.array(given).reshape(-1)
    if groups.dtype.kind not in "iu":
        raise UsageError(f"The groups of the {kind} tasks must be whole numbers.")
    return groups.astype(np.int64)
