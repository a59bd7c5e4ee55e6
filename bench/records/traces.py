"""Task traces: decoding a kernel's stamps, and checking their order against a task graph."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from bench.errors import CheckError
from bench.model.plan import Array, Buffer, Tasks
from bench.model.tasks import TaskGraph, TaskKind, Wait
from bench.records.summary import TraceRecord

# In place of the number of a task that is its whole group.
NO_ITEM = -1

# Mirrors `Stamp` in trace.cuh.
_STAMP = np.dtype(
    [("start_ns", "i8"), ("end_ns", "i8"), ("sm", "u4"), ("worker", "u4"), ("visits", "u4")],
    align=True,
)
_STAMPED = ("start_ns", "end_ns", "sm", "worker", "visits")
_LINE = np.dtype([("kind", "U61"), *((name, "i8") for name in ("group", "item", *_STAMPED))])


def stamp_buffer(count: int) -> Buffer:
    return Buffer.holding(np.zeros(count, _STAMP))


@dataclass(frozen=True)
class Trace:
    """Each task's stamp and its group, by the task's kind."""

    graph: TaskGraph
    stamps: Mapping[str, Array]
    groups: Mapping[str, Array]

    @classmethod
    def from_stamps(cls, stamps: Array, tasks: Tasks) -> Self:
        by_kind = {kind.name: stamps[tasks.slots[kind.name]] for kind in tasks.graph.kinds}
        return cls(tasks.graph, by_kind, tasks.groups)

    @classmethod
    def from_csv(cls, text: str, graph: TaskGraph) -> Self:
        """Raises ValueError unless the tasks of every kind are numbered without a gap."""
        header, _, body = text.partition("\n")
        if header != _header(graph) or not body.strip():
            raise ValueError(f"it should have tasks under the header {_header(graph)}")
        lines = np.loadtxt(io.StringIO(body), _LINE, delimiter=",", comments=None, ndmin=1)
        found = {kind.name: _numbered(lines, kind, graph) for kind in graph.kinds}
        if sum(map(len, found.values())) != len(lines):
            raise ValueError("a task's kind is not in the run's task graph")
        if not 0 <= lines["group"].min() <= lines["group"].max() < len(lines):
            raise ValueError(f"a task's {graph.group} is impossible")
        stamps = {kind: each[list(_STAMPED)].astype(_STAMP) for kind, each in found.items()}
        return cls(graph, stamps, {kind: each["group"].copy() for kind, each in found.items()})

    def check(self) -> None:
        for kind in self.graph.kinds:
            tasks = self.stamps[kind.name]
            self._require(tasks["visits"] >= 1, kind, "never ran")
            if not kind.may_repeat:
                self._require(tasks["visits"] == 1, kind, "ran more than once")
            self._require(tasks["start_ns"] <= tasks["end_ns"], kind, "ended before it started")
        for kind in self.graph.kinds:
            for wait in kind.waits:
                whose = "the last" if wait.offset is None else f"its {self.graph.group}'s"
                whose = f"an earlier {self.graph.group}'s" if wait.offset else whose
                # The timer moves in steps, so equal stamps are in order.
                in_order = self._ready_ns(kind, wait) <= self.stamps[kind.name]["start_ns"]
                self._require(in_order, kind, f"began before {whose} {wait.kind} ended")

    def early(self, kind: str, before: str) -> int:
        """Count the tasks of a kind that start before the last task of another has ended."""
        return int(np.sum(self.stamps[kind]["start_ns"] < self.stamps[before]["end_ns"].max()))

    def record(
        self, case: str, file: str, facts: Mapping[str, int], *, emulated: bool, saved: bool
    ) -> TraceRecord:
        tasks = self._relative_tasks()
        step = np.gcd.reduce(np.concatenate([tasks["start_ns"], tasks["end_ns"]]))
        return TraceRecord(
            case=case,
            file=file,
            tasks=len(tasks),
            span_us=None if emulated else int(tasks["end_ns"].max()) / 1000,
            observed_sms=np.unique(tasks["sm"]).tolist(),
            timer_step_ns=None if emulated else int(step) or None,
            saved=saved,
            **facts,
        )

    def columns(self) -> dict[str, Array]:
        """Return every task, a kind at a time. Times count from the first start."""
        kinds, tasks = self.graph.kinds, self._relative_tasks()
        counts = [len(self.stamps[kind.name]) for kind in kinds]
        items = (
            np.full(count, NO_ITEM) if kind.is_whole_group else np.arange(count)
            for kind, count in zip(kinds, counts, strict=True)
        )
        return {
            "kind": np.repeat([kind.name for kind in kinds], counts),
            "group": np.concatenate([self.groups[kind.name] for kind in kinds]),
            "item": np.concatenate(list(items)),
        } | {name: tasks[name] for name in _STAMPED}

    def to_csv(self) -> bytes:
        lines = zip(*(column.tolist() for column in self.columns().values()), strict=True)
        body = "".join(",".join(map(str, line)) + "\n" for line in lines)
        return f"{_header(self.graph)}\n{body}".encode()

    def _ready_ns(self, kind: TaskKind, wait: Wait) -> Array:
        """Return, for each task of the kind, when the last of those that it waits for ended."""
        ends, their_groups = self.stamps[wait.kind]["end_ns"], self.groups[wait.kind]
        if wait.offset is None:
            return np.asarray(ends.max())
        # The last place stands for every group that there is not.
        by_group = np.full(their_groups.max() + 2, np.iinfo(np.int64).min)
        np.maximum.at(by_group, their_groups, ends)
        ready: Array = by_group[
            np.clip(self.groups[kind.name] + wait.offset, -1, len(by_group) - 1)
        ]
        return ready

    def _relative_tasks(self) -> Array:
        tasks = np.concatenate([self.stamps[kind.name] for kind in self.graph.kinds])
        first_start = tasks["start_ns"].min()
        tasks["start_ns"] -= first_start
        tasks["end_ns"] -= first_start
        return tasks

    def _require(self, holds: Array, kind: TaskKind, fault: str) -> None:
        if not holds.all():
            raise CheckError(f"in the trace, {_task(self.graph, kind, holds.argmin())} {fault}")


def _header(graph: TaskGraph) -> str:
    return ",".join(("kind", graph.group, graph.item, *_STAMPED))


def _task(graph: TaskGraph, kind: TaskKind, number: object) -> str:
    return f"task {kind.name} of {graph.group if kind.is_whole_group else graph.item} {number}"


def _numbered(lines: Array, kind: TaskKind, graph: TaskGraph) -> Array:
    tasks, column = lines[lines["kind"] == kind.name], "group" if kind.is_whole_group else "item"
    ordered: Array = tasks[np.argsort(tasks[column], kind="stable")]
    in_place = ordered[column] == np.arange(len(ordered))
    if not len(ordered) or not in_place.all():
        first = int(in_place.argmin()) if len(ordered) else 0
        if len(ordered) and ordered[column][first] < first:
            raise ValueError(f"{_task(graph, kind, ordered[column][first])} is out of place")
        raise ValueError(f"{_task(graph, kind, first)} is missing")
    return ordered
