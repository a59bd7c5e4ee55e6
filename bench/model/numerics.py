"""Sizes, differences and roundings of arrays of any numeric type."""

import ctypes
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

from bench.model.plan import Array

_CHUNK = _SAMPLE = 2**18
_SCATTER = np.random.default_rng(0).uniform(-0.5, 0.5, 2**16).astype(np.float32)
_SCATTER += np.copysign(0.5, _SCATTER)
# NumPy's comparison would make an array of its answers, and not stop at the first difference.
_memcmp = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("memcmp", ctypes.CDLL(None))
)


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fc" or "float" in dtype.name


def rounding_step(dtype: np.dtype[Any]) -> float:
    return float(limits_of(dtype).eps)


def limits_of(dtype: np.dtype[Any]) -> Any:
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def same_bits(first: Array, second: Array) -> bool:
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    if first is second or first.nbytes <= 2**16:
        return first is second or first.tobytes() == second.tobytes()
    one, other = np.ravel(first), np.ravel(second)
    return not _memcmp(one.ctypes.data, other.ctypes.data, one.nbytes)


def differences(expected: Array, found: Array) -> Array:
    """Zero where both hold a NaN or the same infinity, and infinite where only one does."""
    with np.errstate(all="ignore"):
        apart: Array = np.abs(expected - found)
    if (odd := ~np.isfinite(apart)).any():
        right, got = expected[odd], found[odd]
        apart[odd] = np.where((right == got) | (np.isnan(right) & np.isnan(got)), 0, np.inf)
    return apart


def finite_sizes(values: Array) -> Array:
    """In one row. Zero for a NaN or an infinity."""
    sizes: Array = np.nan_to_num(np.abs(values.reshape(-1)), copy=False, posinf=0)
    return sizes


def usual_sizes(values: Array) -> tuple[float, float]:
    """The median and the 90th percentile of the sizes that are finite, and neither zero nor a mask.

    A mask such as -1e9 is the largest size, with nothing else within a factor of 100 below it.
    """
    flat = values.reshape(-1)
    # An odd step does not keep hitting the same columns of a matrix.
    sizes = np.abs(np.concatenate(list(wide_chunks(flat[:: flat.size // _SAMPLE | 1]))))
    if not sizes.any():
        sizes = np.concatenate([np.abs(each[each != 0]) for each in wide_chunks(flat)])
    if not (sizes := sizes[(sizes > 0) & (sizes < np.inf)]).size:
        return 0.0, 0.0
    rest = sizes[sizes < 0.9 * sizes.max()]
    is_masked = 0 < rest.size < 0.95 * sizes.size and rest.max() < sizes.max() / 100
    median, larger = np.quantile(rest if is_masked else sizes, [0.5, 0.9])
    return float(median), float(larger)


def has_fractions(values: Array) -> bool:
    """Unlike counts, indices and masks."""
    chunks = wide_chunks(values) if is_float(values.dtype) else ()
    return any((np.isfinite(each) & (each != each.round())).any() for each in chunks)


def typical_size(values: Array) -> float:
    return usual_sizes(values)[0]


def at_least_single(values: Array) -> Array:
    """As floats of 32 bits or more, in which NumPy computes quickly."""
    own = values.dtype if values.dtype.kind in "fc" else np.float32
    return values.astype(np.result_type(np.float32, own), copy=False)


def wide_chunks(values: Array) -> Iterator[Array]:
    """Its elements as 64-bit floats, a part at a time, so that a large array needs no wide copy."""
    flat, wide = values.reshape(-1), np.complex128 if values.dtype.kind == "c" else np.float64
    for start in range(0, flat.size, _CHUNK):
        with np.errstate(invalid="ignore"):
            chunk = flat[start : start + _CHUNK].astype(wide)
        yield chunk


def scattered(values: Array, seed: int = 0) -> Array:
    """For each real element, a number of either sign with a size from 0.5 to 1, without a pattern.

    It depends on the value alone. So the copies of a model get the same numbers, whatever their
    layout, and a symmetric matrix gets a symmetric one.
    """
    with np.errstate(all="ignore"):
        bits = values.astype(np.float32).view(np.uint32)
    numbers: Array = _SCATTER[((bits ^ bits >> 16) + seed) % len(_SCATTER)]
    return numbers
