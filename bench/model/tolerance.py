"""Whether two computations gave the same values, but for rounding."""

from dataclasses import dataclass
from math import inf
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from bench.errors import UsageError
from bench.model.numerics import (
    differences,
    is_float,
    limits_of,
    rounding_step,
    typical_size,
    wide_chunks,
)
from bench.model.plan import Array

# Long sums in another order need hundreds of roundings. The narrow types are summed in fp32, and
# get eight for the results that are stored on the way. Those of 8 bits or fewer get one.
_RTOL = {"float64": 1e-10, "float32": 1e-4, "float16": 2**-7, "bfloat16": 2**-4}
_RTOL |= {"complex128": _RTOL["float64"], "complex64": _RTOL["float32"]}
# That is several percent in a narrow type, but rounding takes few elements near the limit. An
# error that takes more than this share of it on average is real.
_AVERAGE_SHARE = 1 / 6
# An atol that shrinks with its element is this many times its relative allowance. In
# fp32 the two then come to 0.05%.
_MOST_RTOLS = 4


class Judgement(NamedTuple):
    # How the values differ, as the rest of a sentence. None if they agree.
    mismatch: str | None
    # The largest difference, as a share of what is allowed.
    worst_share: float = 0.0


@dataclass(frozen=True)
class Tolerance:
    """An element may differ by atol + rtol * |expected|. None leaves the choice to the types."""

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

    def mismatch(self, expected: Array, found: Array, noise: float = 0) -> str | None:
        return self.judge(expected, found, noise).mismatch

    def judge(
        self, expected: Array, found: Array, noise: float = 0, least_atol: float = inf
    ) -> Judgement:
        """`noise` is added to the default atol. With `least_atol`, that atol shrinks with each
        element as far as this, so that small elements are checked as closely as large ones.
        """
        if expected.squeeze().shape != found.squeeze().shape:
            return Judgement(f"has the shape {found.shape} instead of {expected.shape}")
        default = default_rtol(expected.dtype, found.dtype)
        if not (_is_number(expected.dtype) and _is_number(found.dtype)):
            is_same = expected.dtype == found.dtype and expected.tobytes() == found.tobytes()
            return Judgement(None if is_same else "holds other bytes")
        if not default and self == Tolerance():
            # A 64-bit float cannot hold every integer.
            wrong = expected.reshape(-1) != found.reshape(-1)
            count, first = int(np.count_nonzero(wrong)), int(wrong.argmax())
            return Judgement(_described(expected, found, count, first, 0) if count else None)
        rtol = default if self.rtol is None else self.rtol
        atol = self.atol
        if atol is None:
            atol = rtol * typical_size(expected) + noise + _smallest_step(expected, found)
        count, (share, worst_at, allowed), average = _measured(
            expected, found, rtol, atol, least_atol
        )
        if count:
            return Judgement(_described(expected, found, count, worst_at, allowed), share)
        # The average of a few elements varies more.
        most = _AVERAGE_SHARE * (1 + expected.size**-0.5)
        if self == Tolerance() and is_narrow(rtol) and not noise and average > most:
            worst = _element(expected, found, worst_at)
            return Judgement(f"is further off on average than rounding explains. {worst}", share)
        return Judgement(None, share)


def default_rtol(*dtypes: np.dtype[Any]) -> float:
    """That of the coarsest type. Zero for integers."""
    floats = (dtype for dtype in dtypes if is_float(dtype))
    return max((_RTOL.get(each.name) or rounding_step(each) for each in floats), default=0.0)


def is_narrow(rtol: float) -> bool:
    """Whether a default tolerance is that of a type of 16 bits or fewer."""
    return rtol > _RTOL["float32"]


def has_numbers(values: Array) -> bool:
    """An array of NaN equals another, and shows nothing."""
    return not (
        is_float(values.dtype) and all(np.isnan(each).all() for each in wide_chunks(values))
    )


def _is_number(dtype: np.dtype[Any]) -> bool:
    return is_float(dtype) or dtype.kind in "biu"


def _smallest_step(*arrays: Array) -> float:
    """Near zero a type's steps stop shrinking, which fp16 reaches below 6e-5."""
    floats = (each.dtype for each in arrays if is_float(each.dtype))
    return max((float(limits_of(each).smallest_subnormal) for each in floats), default=0.0)


def _measured(
    expected: Array, found: Array, rtol: float, atol: float, least_atol: float
) -> tuple[int, tuple[float, int, float], float]:
    """How many elements are too far apart, the worst one, and the root mean square of the shares.

    A share is a difference over what is allowed. The worst comes with its index and its allowance.
    """
    count, worst, squares, start = 0, (0.0, 0, 0.0), 0.0, 0
    for right, got in zip(wide_chunks(expected), wide_chunks(found), strict=True):
        apart = differences(right, got)
        relative = rtol * np.nan_to_num(np.abs(right), posinf=0)
        allowed = atol + relative
        if least_atol < atol:
            shrunk = np.clip(_MOST_RTOLS * relative, least_atol, atol)
            allowed = np.where(right == 0, allowed, shrunk + relative)
        with np.errstate(all="ignore"):
            shares = np.where(apart == 0, 0, apart / allowed)
            squares += float(shares @ shares)
        count += int(np.count_nonzero(apart > allowed))
        if shares[at := int(shares.argmax())] > worst[0]:
            worst = float(shares[at]), start + at, float(allowed[at])
        start += len(right)
    return count, worst, float(np.sqrt(squares / expected.size))


def _described(expected: Array, found: Array, count: int, at: int, allowed: float) -> str:
    share = f" in {count:,} of {expected.size:,} elements" if expected.size > 1 else ""
    limit = f", where a difference of {allowed:.2g} is allowed" if allowed else ""
    return f"differs{share}. {_element(expected, found, at)}{limit}"


def _element(expected: Array, found: Array, at: int) -> str:
    pair = (each.reshape(-1)[at].item() for each in (found, expected))
    got, right = (f"{each:.7g}" if isinstance(each, float | complex) else each for each in pair)
    index = [int(each) for each in np.unravel_index(at, found.shape)]
    return f"{f'At {index} it' if found.size > 1 else 'It'} is {got} instead of {right}"
