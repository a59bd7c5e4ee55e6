"""Measures how much of a result is rounding, by computing it again from slightly other inputs."""

from collections.abc import Iterable, Iterator

import numpy as np

from bench.model.numerics import (
    at_least_single,
    finite_sizes,
    has_fractions,
    is_float,
    rounding_step,
    scattered,
    typical_size,
    wide_chunks,
)
from bench.model.plan import Array

# Values that jump about by more than these shares of their own size and of the inputs' size are
# garbage. The second is for a result whose true value is zero, such as the gradient of a bias
# before a batch norm, which holds nothing but noise.
_MOST_OF_OWN_SIZE, _MOST_OF_INPUTS = 1 / 8, 1 / 32
# A coarser type has no small step to be nudged by.
_COARSEST_STEP = 2**-7


class Nudge:
    """Moves each value by about a share of itself, and by at least one step of its type.

    Whole numbers stay, since they may serve as indices or flags. So do values that would pass a
    power of two, which keeps a probability below 1 and makes multiples of the shift exact.
    """

    def __init__(self, values: Array, share: float, seed: int) -> None:
        self._values, self._reals = values, _as_reals(values)
        wide = at_least_single(self._reals)
        share = max(share, 1.5 * rounding_step(values.dtype))
        with np.errstate(all="ignore"):
            moved = (wide + wide * share * scattered(wide, seed)).astype(self._reals.dtype)
            shift = moved.astype(wide.dtype) - wide
            below, above = (np.frexp(wide + times * shift)[1] for times in (-2, 2))
            may_move = (wide != np.rint(wide)) & (below == above) & np.isfinite(shift)
        self._shift = np.where(may_move, shift, 0)

    def times(self, count: int) -> Array:
        """The values, moved by up to two shifts in either direction."""
        moved = np.where(self._shift == 0, self._reals, self._reals + count * self._shift)
        return moved.astype(self._reals.dtype).view(self._values.dtype).reshape(self._values.shape)


def can_be_nudged(values: Array) -> bool:
    return is_float(values.dtype) and rounding_step(values.dtype) <= _COARSEST_STEP


class Noise:
    """How far each element of one result has moved in the runs so far."""

    def __init__(self, expected: Array, input_size: float) -> None:
        self._sizes = finite_sizes(at_least_single(expected))
        self._typical, self._input_size = typical_size(expected), input_size
        self._furthest = np.zeros_like(self._sizes)
        # How far most elements have moved, as a share of their size plus the typical size.
        self.usual_share = 0.0
        # What other results say that each element has as noise, as a share of its size.
        self.least_share = 0.0

    def add(self, movement: Array) -> None:
        moved = finite_sizes(movement)
        self._furthest = np.maximum(self._furthest, moved)
        # An expected result of all zeros has no size of its own.
        if typical := self._typical or typical_size(moved):
            self._typical = typical
            self.usual_share = max(
                self.usual_share, usual_movement(moved / (self._sizes + typical))
            )

    def chunks(self) -> Iterator[Array]:
        """A few runs show little of one element, so each gets at least the usual movement."""
        for own, sizes in zip(wide_chunks(self._furthest), wide_chunks(self._sizes), strict=True):
            yield np.maximum(own, self.usual_share * (sizes + self._typical))

    def most(self, sizes: Array) -> Array:
        """The most that noise can excuse on average, in elements of these sizes."""
        return _MOST_OF_OWN_SIZE * sizes + _MOST_OF_INPUTS * self._input_size


def usual_movement(movement: Array) -> float:
    """Nine elements in ten move no further, so a few that crossed a threshold do not count."""
    return float(np.quantile(finite_sizes(movement), 0.9, method="higher"))


def size_of_inputs(inputs: Iterable[Array]) -> float:
    """Whole numbers such as counts and masks say nothing of the size of the data."""
    return max(map(typical_size, filter(has_fractions, inputs)), default=0.0)


def _as_reals(values: Array) -> Array:
    flat = np.ascontiguousarray(values).reshape(-1)
    return flat.view(flat.real.dtype) if values.dtype.kind == "c" else flat
