"""The softmax of an input in float64, with every quantity that a kernel computes on the way."""

from functools import cached_property

import numpy as np

from bench.families.softmax.layout import Layout
from bench.model.plan import Array


class Reference:
    def __init__(self, layout: Layout, values: Array) -> None:
        self.layout = layout
        self.input = values = values.astype(np.float32, copy=False)  # exact, from any type
        self.row_max = np.maximum.reduceat(values, layout.row_starts).astype(np.float64)
        self.exponentials = _exp_shifted(values, self.row_max, layout.row_lengths)
        self.row_sum = np.add.reduceat(self.exponentials, layout.row_starts)
        denominators = np.repeat(self.row_sum, layout.row_lengths)
        self.softmax = np.divide(self.exponentials, denominators, out=denominators)

    @cached_property
    def tile_max(self) -> Array:
        maxima: Array = np.maximum.reduceat(self.input, self.layout.tile_starts)
        return maxima.astype(np.float64)

    @cached_property
    def tile_sum(self) -> Array:
        shifts = np.where(self.tile_max == -np.inf, 0, self.tile_max)
        exponentials = _exp_shifted(self.input, shifts, self.layout.tile_lengths)
        sums: Array = np.add.reduceat(exponentials, self.layout.tile_starts)
        return sums


def _exp_shifted(values: Array, shifts: Array, lengths: Array) -> Array:
    result = np.repeat(shifts, lengths)
    np.subtract(values, result, out=result)
    np.exp(result, out=result)
    return result
