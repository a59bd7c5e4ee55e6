"""Task traces: decoding a kernel's stamps, checking their order, and counting overlap."""

import io
from dataclasses import dataclass
from typing import Self

import numpy as np

from bench.errors import CheckError
from bench.model.plan import Array
from bench.records.ordering import Ordering
from bench.records.summary import TraceRecord

KINDS = "ABC"
COLUMNS = ("kind", "row", "tile", "start_ns", "end_ns", "sm", "worker", "visits")
NO_TILE = -1

# Mirrors `Stamp` in trace.cuh.
_STAMP = np.dtype(
    [("start_ns", "i8"), ("end_ns", "i8"), ("sm", "u4"), ("worker", "u4"), ("visits", "u4")],
    align=True,
)
_LINE = np.dtype([("kind", "U2"), *((name, "i8") for name in COLUMNS[1:])])


def empty_stamps(tiles: int) -> Array:
    return np.zeros(tiles * len(KINDS), _STAMP)


@dataclass(frozen=True)
class Trace:
    """Stamps of A and C by tile, and of B by row."""

    a: Array
    b: Array
    c: Array
    tile_rows: Array

    @classmethod
    def from_stamps(cls, stamps: Array, tile_rows: Array) -> Self:
        a, b, c = stamps.reshape(-1, len(KINDS)).T
        return cls(a, b[: tile_rows[-1] + 1], c, tile_rows)

    @classmethod
    def from_csv(cls, text: str) -> Self:
        """Raises ValueError unless it has an A and a C for each tile, and a B for each row."""
        header, _, body = text.partition("\n")
        if header != ",".join(COLUMNS) or not body.strip():
            raise ValueError(f"it should have tasks under the header {','.join(COLUMNS)}")
        lines = np.loadtxt(io.StringIO(body), _LINE, delimiter=",", comments=None, ndmin=1)
        a, b, c = (
            _numbered(lines[lines["kind"] == kind], kind, "row" if kind == "B" else "tile")
            for kind in KINDS
        )
        if len(a) + len(b) + len(c) != len(lines):
            raise ValueError("a task's kind is not A, B or C")
        if not np.array_equal(a["row"], c["row"]):
            raise ValueError("its A and C tasks cover different tiles")
        if not np.array_equal(np.unique(a["row"]), b["row"]):
            raise ValueError("its A and B tasks cover different rows")
        a_stamps, b_stamps, c_stamps = (
            tasks[list(COLUMNS[3:])].astype(_STAMP) for tasks in (a, b, c)
        )
        return cls(a_stamps, b_stamps, c_stamps, a["row"])

    def check(self, ordering: Ordering) -> None:
        a, b, c = self.a, self.b, self.c
        for kind, tasks in zip(KINDS, (a, b, c), strict=True):
            _require(tasks["visits"] >= 1, kind, "never ran")
            if kind == "C" or ordering is not Ordering.REPEATABLE:
                _require(tasks["visits"] == 1, kind, "ran more than once")
            _require(tasks["start_ns"] <= tasks["end_ns"], kind, "ended before it started")
        # The timer moves in steps, so equal stamps are in order.
        _require(a["end_ns"] <= b["start_ns"][self.tile_rows], "A", "ended after its row's B began")
        _require(
            b["end_ns"][self.tile_rows] <= c["start_ns"], "C", "began before its row's B ended"
        )
        if ordering is Ordering.PHASES:
            _require(a["end_ns"].max() <= b["start_ns"], "B", "began before the last A ended")
            _require(b["end_ns"].max() <= c["start_ns"], "C", "began before the last B ended")

    def record(self, case: str, file: str, *, emulated: bool, saved: bool) -> TraceRecord:
        a, b, c = self.a, self.b, self.c
        tasks = self._relative_tasks()
        step = np.gcd.reduce(np.concatenate([tasks["start_ns"], tasks["end_ns"]]))
        return TraceRecord(
            case=case,
            file=file,
            tasks=len(tasks),
            rows=len(b),
            tiles=len(a),
            b_before_last_a=int(np.sum(b["start_ns"] < a["end_ns"].max())),
            c_before_last_a=int(np.sum(c["start_ns"] < a["end_ns"].max())),
            c_before_last_b=int(np.sum(c["start_ns"] < b["end_ns"].max())),
            span_us=None if emulated else int(tasks["end_ns"].max()) / 1000,
            observed_sms=np.unique(tasks["sm"]).tolist(),
            repeated_a=int(a["visits"].sum()) - len(a),
            repeated_b=int(b["visits"].sum()) - len(b),
            timer_step_ns=None if emulated else int(step) or None,
            saved=saved,
        )

    def columns(self) -> dict[str, Array]:
        """Every task: the A's, the B's, then the C's. Times count from the first start."""
        tasks, rows, tiles = self._relative_tasks(), len(self.b), len(self.a)
        return {
            "kind": np.repeat(list(KINDS), [tiles, rows, tiles]),
            "row": np.concatenate([self.tile_rows, np.arange(rows), self.tile_rows]),
            "tile": np.concatenate([np.arange(tiles), np.full(rows, NO_TILE), np.arange(tiles)]),
        } | {name: tasks[name] for name in COLUMNS[3:]}

    def to_csv(self) -> bytes:
        columns = self.columns().values()
        lines = [COLUMNS, *zip(*(column.tolist() for column in columns), strict=True)]
        return "".join(",".join(map(str, line)) + "\n" for line in lines).encode()

    def _relative_tasks(self) -> Array:
        tasks = np.concatenate([self.a, self.b, self.c])
        first_start = tasks["start_ns"].min()
        tasks["start_ns"] -= first_start
        tasks["end_ns"] -= first_start
        return tasks


def _numbered(tasks: Array, kind: str, unit: str) -> Array:
    ordered: Array = tasks[np.argsort(tasks[unit], kind="stable")]
    in_place = ordered[unit] == np.arange(len(ordered))
    if not len(ordered) or not in_place.all():
        first = int(in_place.argmin()) if len(ordered) else 0
        if len(ordered) and ordered[unit][first] < first:
            raise ValueError(f"task {kind} of {unit} {ordered[unit][first]} is out of place")
        raise ValueError(f"task {kind} of {unit} {first} is missing")
    return ordered


def _require(holds: Array, kind: str, fault: str) -> None:
    if not holds.all():
        unit = "row" if kind == "B" else "tile"
        raise CheckError(f"in the trace, task {kind} of {unit} {holds.argmin()} {fault}")
