"""Tells the difference that rounding makes between two callables from a real one.

A real difference follows the inputs smoothly. One that is due to rounding comes out anew when the
inputs move a little, whatever the precision in which a callable computes. So both are called at
five evenly spaced inputs, and the noise is the part of their difference that no cubic explains.
"""

from collections.abc import Callable, Mapping
from itertools import repeat
from statistics import median_low
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from bench.comparison.agreement.trials import Overrides
from bench.model.noise import Noise, Nudge, can_be_nudged, size_of_inputs, usual_movement
from bench.model.numerics import at_least_single, same_bits, usual_sizes, wide_chunks
from bench.model.plan import Array
from bench.model.tolerance import TIMES_THE_NOISE, Tolerance, default_rtol

# The fourth difference, by the multiple of the shift. The difference at no shift has the weight 1.
_WEIGHTS = {-2: 1 / 6, -1: -4 / 6, 1: -4 / 6, 2: 1 / 6}
# The shifts, as shares of each value, are tried in turn until everything agrees. The first is a few
# roundings of fp32, and the last is one of TF32 or fp16.
_SHARES = (2**-21, 2**-14, 2**-10)
# These go up to a rounding of bf16, and are for work that has shown itself to round coarsely.
_COARSE_SHARES = (2**-9, 2**-8, 2**-7, 2**-7, 2**-7)
# A result in fp64 is not meant to be computed in less.
_SHARES_IN_DOUBLE = (2**-50, 2**-46)
_SINGLE_RTOL = default_rtol(np.dtype(np.float32))
_Key = TypeVar("_Key")


class Pair(NamedTuple):
    """One array, as the standard and another callable left it."""

    name: str
    expected: Array
    found: Array
    # What a parameter held before, so that its update is judged.
    start: Array | None = None

    def mismatch(self, tolerance: Tolerance, noise: Noise | None = None) -> str | None:
        return tolerance.judge(self.expected, self.found, noise, self.start).mismatch

    def difference(self) -> Array:
        return _apart(self.found, self.expected)

    def as_shares(self, movement: Array) -> tuple[float, float]:
        """Return a movement's part along the expected values, and its length, as shares of them."""
        right = self.expected if self.start is None else _apart(self.expected, self.start)
        sums = np.zeros(3)
        for one, other in zip(wide_chunks(right), wide_chunks(movement), strict=True):
            one, other = (np.nan_to_num(each, posinf=0, neginf=0) for each in (one, other))
            sums += np.real([np.vdot(one, one), np.vdot(one, other), np.vdot(other, other)])
        squares, product, own_squares = sums.tolist()
        return (product / squares, (own_squares / squares) ** 0.5) if squares else (0.0, 0.0)


class Differences(Generic[_Key]):
    """The differences between two callables that the tolerance does not allow without noise."""

    def __init__(self, pairs: Mapping[_Key, Pair], tolerance: Tolerance) -> None:
        self._tolerance = tolerance
        inexact = {key: one for key, one in pairs.items() if not same_bits(one.expected, one.found)}
        self.pairs = {key: one for key, one in inexact.items() if one.mismatch(tolerance)}
        self._quiet_count = len(inexact) - len(self.pairs)

    def first_real(
        self, inputs: Overrides, rerun: Callable[[Overrides], Mapping[_Key, Pair]]
    ) -> tuple[_Key, str] | None:
        """Return the first real difference. `rerun` calls both callables from other inputs."""
        scale, tolerance = size_of_inputs(inputs.values()), self._tolerance
        for key, pair in self.pairs.items():
            if not self._may_be_noise(pair, scale):
                return key, pair.mismatch(tolerance) or ""
        for is_double in (False, True):
            measured = {
                key: _Measured(pair, scale)
                for key, pair in self.pairs.items()
                if _is_double(pair.expected, pair.found) == is_double
            }
            movable = {k: one for k, one in inputs.items() if not is_double or _is_double(one)}
            left = dict.fromkeys(measured, "")
            shares = _SHARES_IN_DOUBLE if is_double else (*_SHARES, *_COARSE_SHARES)
            for seed, share in enumerate(shares if measured else ()):
                _measure(measured, movable, share, seed, rerun)
                coarseness = self._spread_among(measured)
                judged = {key: measured[key].mismatch(tolerance) for key in left}
                left = {key: why for key, why in judged.items() if why}
                if not left or (share == _SHARES[-1] and coarseness < _SINGLE_RTOL):
                    break
            if left:
                return next(iter(left.items()))
        return None

    def _may_be_noise(self, pair: Pair, scale: float) -> bool:
        """No call is spent on a difference that would fail even if all of it were noise."""
        if pair.expected.squeeze().shape != pair.found.squeeze().shape:
            return False
        if not self._tolerance.admits_noise(pair.expected.dtype, pair.found.dtype):
            return False
        whole = Noise(pair.expected, scale)
        whole.add(pair.difference())
        return not pair.mismatch(self._tolerance, whole)

    def _spread_among(self, measured: "Mapping[_Key, _Measured]") -> float:
        """Gives each array at least the relative noise that most of them have, and returns that.

        A mean hardly moves with the inputs, so the last rounding of a loss may never come out anew.
        """
        shares = [each.noise.usual_share for each in measured.values()]
        most_have = median_low([*shares, *repeat(0.0, self._quiet_count)] or [0.0])
        for each in measured.values():
            each.noise.least_share = min(most_have, _COARSE_SHARES[-1])
        return most_have


class _Measured:
    def __init__(self, pair: Pair, scale: float) -> None:
        self.pair, self.noise = pair, Noise(pair.expected, scale)
        _, self._larger = usual_sizes(pair.expected)
        self._least_movement: float | None = None
        self._noise_in_scale = 0.0

    def mismatch(self, tolerance: Tolerance) -> str | None:
        """Noise has no direction, so an error in the scale shows even where it is the smaller."""
        pair = self.pair
        if why := pair.mismatch(tolerance, self.noise):
            return why
        along, whole = pair.as_shares(pair.difference())
        rtol = tolerance.rtol or default_rtol(pair.expected.dtype, pair.found.dtype)
        noise = max(self._noise_in_scale, self.noise.least_share)
        # Noise that turns an array without making it longer shortens it along its old direction.
        if abs(along) > rtol + TIMES_THE_NOISE * noise + whole**2:
            return f"is {1 + along:.3g} times as large, which rounding does not explain"
        return None

    def add(self, unexplained: Array, moved: Pair) -> None:
        """A shift that changes the result entirely, as of a large angle, would hide a real error.

        But a result that is nothing but noise changes entirely with the least shift too.
        """
        movement = usual_movement(_apart(moved.expected, self.pair.expected))
        # A reference may not follow the inputs.
        movement = movement or usual_movement(_apart(moved.found, self.pair.found))
        if self._least_movement is None:
            self._least_movement = movement
        if movement <= max(self._larger / 4, 16 * self._least_movement):
            self.noise.add(unexplained)
            along, _ = self.pair.as_shares(unexplained)
            self._noise_in_scale = max(self._noise_in_scale, abs(along))


def _measure(
    measured: Mapping[_Key, _Measured],
    inputs: Overrides,
    share: float,
    seed: int,
    rerun: Callable[[Overrides], Mapping[_Key, Pair]],
) -> None:
    nudges = {one: Nudge(each, share, seed) for one, each in inputs.items() if can_be_nudged(each)}
    sums = {key: each.pair.difference() for key, each in measured.items()}
    for times, weight in _WEIGHTS.items():
        again = rerun({array: each.times(times) for array, each in nudges.items()})
        for key, total in sums.items():
            # The work has refused these inputs, or the shape of a result depends on them.
            pair = again.get(key)
            if not (pair and pair.expected.size == pair.found.size == total.size):
                return
            with np.errstate(all="ignore"):
                total += weight * pair.difference()
    for key, each in measured.items():
        each.add(sums[key], again[key])


def _is_double(*arrays: Array) -> bool:
    return default_rtol(*(each.dtype for each in arrays)) < _SINGLE_RTOL


def _apart(first: Array, second: Array) -> Array:
    with np.errstate(all="ignore"):
        apart: Array = at_least_single(first).reshape(-1) - at_least_single(second).reshape(-1)
    return apart
