"""Whether two computations gave the same values, but for rounding.

One rule holds a user's kernel to its reference, a callable to another, and a graph to its calls.
An element may differ by

    rtol * (its size + the array's typical size) + TIMES_THE_NOISE * its noise

where rtol follows the type, and the noise is measured by computing again. docs/your-python.md
explains it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import repeat
from math import inf
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from bench.errors import UsageError
from bench.model.noise import Noise
from bench.model.numerics import (
    at_least_single,
    differences,
    finite_sizes,
    is_float,
    limits_of,
    rounding_step,
    same_bits,
    usual_sizes,
    wide_chunks,
)
from bench.model.plan import Array

TIMES_THE_NOISE = 4
# Long sums in another order need hundreds of roundings. The narrow types are summed in fp32, and
# get eight for the results that are stored on the way. Those of 8 bits or fewer get one.
_RTOL = {"float64": 1e-10, "float32": 1e-4, "float16": 2**-7, "bfloat16": 2**-4}
_RTOL |= {"complex128": _RTOL["float64"], "complex64": _RTOL["float32"]}
# That is several percent in a narrow type, but rounding takes few elements near the limit. An
# error that takes more than this share of it on average is real.
_NARROW_AVERAGE = 1 / 6
# Textbook formulas such as log(1 + exp(x)) and 1 - tanh(x)^2 err by a few roundings of their larger
# results everywhere, which is this share of rtol in fp32.
_FLOOR = 1 / 100


class Judgement(NamedTuple):
    # How the values differ, as the rest of a sentence. None if they agree.
    mismatch: str | None
    # The largest difference, as a share of what is allowed.
    worst_share: float = 0.0


class _Chunk(NamedTuple):
    """For some elements: how far apart they are, and how far each and their average may be."""

    apart: Array
    allowed: Array
    on_average: Array


@dataclass(frozen=True)
class Tolerance:
    """An element may differ by atol + rtol * |expected|. None leaves the choice to the rule."""

    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            is_number = isinstance(value, Real) and not isinstance(value, bool)
            if value is not None and not (is_number and 0 <= value < inf):
                raise UsageError(f"`{name}` must be a finite number from 0 up, not {value!r}.")

    def described(self, *dtypes: np.dtype[Any]) -> str:
        rtol = default_rtol(*dtypes) if self.rtol is None else self.rtol
        return f"rtol={rtol:.2g}" + ("" if self.atol is None else f" and atol={self.atol:.2g}")

    def admits_noise(self, *dtypes: np.dtype[Any]) -> bool:
        """Noise is part of the default atol, unless the user has asked for a closer rtol."""
        default = default_rtol(*dtypes)
        return bool(default) and self.atol is None and (self.rtol is None or self.rtol >= default)

    def mismatch(self, expected: Array, found: Array) -> str | None:
        return self.judge(expected, found).mismatch

    def judge(
        self, expected: Array, found: Array, noise: Noise | None = None, start: Array | None = None
    ) -> Judgement:
        """For an update from `start`, the size is that of the update, which may be far smaller."""
        if expected.squeeze().shape != found.squeeze().shape:
            return Judgement(f"has the shape {found.shape} instead of {expected.shape}")
        if not (_is_number(expected.dtype) and _is_number(found.dtype)):
            is_same = expected.dtype == found.dtype and expected.tobytes() == found.tobytes()
            return Judgement(None if is_same else "holds other bytes")
        if not default_rtol(expected.dtype, found.dtype) and self == Tolerance():
            # A 64-bit float cannot hold every integer.
            wrong = expected.reshape(-1) != found.reshape(-1)
            count, first = int(np.count_nonzero(wrong)), int(wrong.argmax())
            return Judgement(_described(expected, found, count, first, 0) if count else None)
        count, worst, worst_at, limit, squares, offset = 0, 0.0, 0, 0.0, 0.0, 0
        for apart, allowed, on_average in self._chunks(expected, found, noise, start):
            shares = _shares(apart, allowed)
            with np.errstate(over="ignore"):
                squares += float(np.square(_shares(apart, on_average)).sum())
            count += int(np.count_nonzero(apart > allowed))
            if shares[at := int(shares.argmax())] > worst:
                worst, worst_at, limit = float(shares[at]), offset + at, float(allowed[at])
            offset += len(apart)
        if count:
            return Judgement(_described(expected, found, count, worst_at, limit), worst)
        if squares > expected.size:
            element = _element(expected, found, worst_at)
            return Judgement(f"is further off on average than rounding explains. {element}", worst)
        return Judgement(None, worst)

    def _chunks(
        self, expected: Array, found: Array, noise: Noise | None, start: Array | None
    ) -> Iterator[_Chunk]:
        dtypes = [each.dtype for each in (expected, found) if is_float(each.dtype)]
        default = default_rtol(*dtypes)
        rtol = default if self.rtol is None else self.rtol
        sized = expected if start is None or self.atol is not None else _update(expected, start)
        (typical, larger), atol = usual_sizes(sized), self.atol
        if atol is None:
            # Near zero a type's steps stop shrinking, which fp16 reaches below 6e-5.
            smallest = max((float(limits_of(one).smallest_subnormal) for one in dtypes), default=0)
            atol = rtol * typical + _FLOOR * min(rtol, _RTOL["float32"]) * larger + smallest
        # An update is rounded when it is added, in up to two steps.
        steps = 0 if sized is expected else 2 * max(map(rounding_step, dtypes))
        # The average of a few elements varies more.
        is_narrow, few = self == Tolerance() and default > _RTOL["float32"], expected.size**-0.5
        share = _NARROW_AVERAGE * (1 + few) if is_narrow else 1
        noises = noise.chunks() if noise else repeat(0.0)
        chunks = map(wide_chunks, (expected, found, sized))
        for right, got, scaled, noisy in zip(*chunks, noises, strict=False):
            sizes = finite_sizes(scaled)
            base, stored = atol + rtol * sizes, steps * finite_sizes(right) if steps else 0
            allowed, on_average = base + stored, share * base + stored
            if noise:
                own = np.maximum(noisy, noise.least_share * sizes)
                allowed += TIMES_THE_NOISE * own
                on_average += np.minimum(own * (1 + 3 * few), noise.most(sizes + typical))
            yield _Chunk(differences(right, got), allowed, on_average)


def distance(expected: Array, found: Array) -> float:
    """The least rtol under which they agree, without any noise. Zero only for the same bits."""
    if (expected.shape, expected.dtype) != (found.shape, found.dtype):
        return inf
    if same_bits(expected, found):
        return 0.0
    if not is_float(found.dtype):
        return inf
    # Other bits are never reported as the same: a zero's sign may differ, or a NaN's payload.
    return max(Tolerance(rtol=1).judge(expected, found).worst_share, float(np.finfo(float).tiny))


def default_rtol(*dtypes: np.dtype[Any]) -> float:
    """That of the coarsest type. Zero for integers."""
    floats = (dtype for dtype in dtypes if is_float(dtype))
    return max((_RTOL.get(each.name) or rounding_step(each) for each in floats), default=0.0)


@cache
def rtol_of_a_repeat(dtype: np.dtype[Any]) -> float:
    """The same operations differ only in the order of their sums. Zero for integers."""
    if dtype.name not in _RTOL:
        return 0.0
    return max(_RTOL[dtype.name] / 10, rounding_step(dtype))


def has_numbers(values: Array) -> bool:
    """An array of NaN equals another, and shows nothing."""
    return not (
        is_float(values.dtype) and all(np.isnan(each).all() for each in wide_chunks(values))
    )


def _is_number(dtype: np.dtype[Any]) -> bool:
    return is_float(dtype) or dtype.kind in "biu"


def _update(values: Array, start: Array) -> Array:
    with np.errstate(all="ignore"):
        update: Array = at_least_single(values) - at_least_single(start)
    return update


def _shares(apart: Array, allowed: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.where(apart == 0, 0, apart / allowed)


def _described(expected: Array, found: Array, count: int, at: int, allowed: float) -> str:
    share = f" in {count:,} of {expected.size:,} elements" if expected.size > 1 else ""
    limit = f", where a difference of {allowed:.2g} is allowed" if allowed else ""
    return f"differs{share}. {_element(expected, found, at)}{limit}"


def _element(expected: Array, found: Array, at: int) -> str:
    pair = (each.reshape(-1)[at].item() for each in (found, expected))
    got, right = (f"{each:.7g}" if isinstance(each, float | complex) else each for each in pair)
    index = [int(each) for each in np.unravel_index(at, found.shape)]
    return f"{f'At {index} it' if found.size > 1 else 'It'} is {got} instead of {right}"
