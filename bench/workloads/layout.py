"""Where a case's rows and tiles lie in its packed array."""

from functools import cached_property

import numpy as np

from bench.plan import Array, Buffer
from bench.workloads.cases import RAGGED_GROUP, RAGGED_LONG_ROW, RAGGED_SHORT_ROW, TILE, Case


class Layout:
    """Also holds the input and output buffers, which every variant of the case shares."""

    def __init__(self, case: Case, seed: int) -> None:
        self.case = case
        self.rows = case.rows
        self.elements = case.elements
        self.row_lengths = _row_lengths(case, seed)
        self.row_starts = starts_of(self.row_lengths)
        self.row_tiles = -(-self.row_lengths // TILE)
        self.first_tiles = starts_of(self.row_tiles)
        self.tiles = int(self.row_tiles.sum())
        self.input = Buffer.empty(np.float32, self.elements)
        self.output = Buffer.empty(np.float32, self.elements)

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

    def locate(self, element: int) -> str:
        row = int(np.searchsorted(self.row_starts, element, side="right")) - 1
        return f"row {row}, column {element - self.row_starts[row]}"


def starts_of(lengths: Array) -> Array:
    starts: Array = np.cumsum(lengths) - lengths
    return starts


def _row_lengths(case: Case, seed: int) -> Array:
    if case.width:
        return np.full(case.rows, case.width, np.int64)
    if case.lengths:
        return np.array(case.lengths, np.int64)
    group_starts = np.arange(0, case.rows, RAGGED_GROUP)
    group_sizes = np.minimum(RAGGED_GROUP, case.rows - group_starts)
    lengths = np.full(case.rows, RAGGED_SHORT_ROW, np.int64)
    lengths[group_starts + np.random.default_rng(seed).integers(group_sizes)] = RAGGED_LONG_ROW
    return lengths
