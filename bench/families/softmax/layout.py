"""Where a case's rows and tiles lie in its packed array, and the tasks that work on them."""

from functools import cached_property

import numpy as np

from bench.families.softmax.cases import (
    RAGGED_GROUP,
    RAGGED_LONG_ROW,
    RAGGED_SHORT_ROW,
    TILE,
    Case,
    zipf_lengths,
)
from bench.families.softmax.elements import element_type
from bench.model.plan import Array, Buffer, Kernel, Module, Tasks
from bench.model.tasks import TaskGraph, TaskKind, Wait
from bench.records.traces import stamp_buffer

# Mirrors `Tile` in tile.cuh.
_TILE = np.dtype([("start", "i8"), ("length", "i4"), ("row", "i4")])


class Layout:
    """A case's rows and tiles, with the buffers and tables that all its variants share."""

    def __init__(self, case: Case, seed: int) -> None:
        self.case = case
        self.rows = case.rows
        self.elements = case.elements
        self.row_lengths = _row_lengths(case, seed)
        self.row_starts = starts_of(self.row_lengths)
        self.row_tiles = -(-self.row_lengths // TILE)
        self.first_tiles = starts_of(self.row_tiles)
        self.tiles = int(self.row_tiles.sum())
        self.element = element_type(case.dtype)
        self.input = Buffer(self.element.dtype, self.elements, name="input", is_read_only=True)
        self.output = Buffer(self.element.dtype, self.elements, name="output")
        self.is_aligned = not np.any(self.row_lengths % self.element.per_vector)
        self.has_whole_tiles = self.elements == self.tiles * TILE

    @property
    def cols(self) -> int:
        return self.elements // self.rows

    @cached_property
    def tile_rows(self) -> Array:
        return np.repeat(np.arange(self.rows), self.row_tiles)

    @cached_property
    def tile_starts(self) -> Array:
        within_row = np.arange(self.tiles) - self.first_tiles[self.tile_rows]
        starts: Array = self.row_starts[self.tile_rows] + TILE * within_row
        return starts

    @cached_property
    def tile_lengths(self) -> Array:
        return np.diff(self.tile_starts, append=self.elements)

    @cached_property
    def tile_table(self) -> Buffer:
        tiles = np.empty(self.tiles, _TILE)
        tiles["start"], tiles["length"] = self.tile_starts, self.tile_lengths
        tiles["row"] = self.tile_rows
        return Buffer.holding(tiles)

    @cached_property
    def first_tile_table(self) -> Buffer:
        """The table holds each row's first tile, and then the count of tiles."""
        return Buffer.holding(np.append(self.first_tiles, self.tiles).astype(np.int32))

    def tasks(self, graph: TaskGraph, traced: bool) -> Tasks | None:
        """Each tile has three stamps, as in task_stamps.cuh. Row r's B takes that of tile r."""
        if not traced:
            return None
        groups = {"A": self.tile_rows, "B": np.arange(self.rows), "C": self.tile_rows}
        slots = {kind: 3 * np.arange(len(groups[kind])) + at for at, kind in enumerate(groups)}
        return Tasks(graph, stamp_buffer(3 * self.tiles), groups, slots)

    def module(self, file: str, **defines: int) -> Module:
        # Without contraction, the same source gives the same bits wherever it is inlined.
        return Module.of(f"softmax/{file}", "--fmad=false", ELEMENT=self.element.code, **defines)

    def team_kernel(self, name: str, lanes: int, threads: int, **defines: int) -> Kernel:
        """Return a kernel whose rows are each held by `lanes` threads, as team.cuh describes."""
        module = self.module(f"{name}.cu", LANES=lanes, THREADS=threads, **defines)
        return Kernel(module, name, threads, cluster=max(1, lanes // threads))

    def locate(self, element: int) -> str:
        row = int(np.searchsorted(self.row_starts, element, side="right")) - 1
        return f"row {row}, column {element - self.row_starts[row]}"


def starts_of(lengths: Array) -> Array:
    starts: Array = np.cumsum(lengths) - lengths
    return starts


def _row_lengths(case: Case, seed: int) -> Array:
    if not isinstance(case.lengths, str):
        return np.full(case.rows, case.lengths, np.int64)
    if case.lengths == "zipf":
        return np.random.default_rng(seed).permutation(zipf_lengths(case.rows))
    group_starts = np.arange(0, case.rows, RAGGED_GROUP)
    group_sizes = np.minimum(RAGGED_GROUP, case.rows - group_starts)
    lengths = np.full(case.rows, RAGGED_SHORT_ROW, np.int64)
    lengths[group_starts + np.random.default_rng(seed).integers(group_sizes)] = RAGGED_LONG_ROW
    return lengths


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
