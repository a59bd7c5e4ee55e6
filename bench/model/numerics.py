"""Sizes, differences and roundings of arrays of any numeric type."""

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

from bench.model.plan import Array

_CHUNK = 2**18


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fc" or "float" in dtype.name


def rounding_step(dtype: np.dtype[Any]) -> float:
    return float(limits_of(dtype).eps)


def limits_of(dtype: np.dtype[Any]) -> Any:
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def differences(expected: Array, found: Array) -> Array:
    """Zero where both hold a NaN or the same infinity, and infinite where only one does."""
    with np.errstate(all="ignore"):
        apart: Array = np.abs(expected - found)
    if (odd := ~np.isfinite(apart)).any():
        right, got = expected[odd], found[odd]
        apart[odd] = np.where((right == got) | (np.isnan(right) & np.isnan(got)), 0, np.inf)
    return apart


def typical_size(values: Array) -> float:
    """The median size of the finite elements that are not zero. It allows for cancellation.

    No outlier can inflate a median. A mask such as -1e9 could, where it fills half of the array.
    """
    every = 1 + values.size // _CHUNK
    chunks = map(np.abs, wide_chunks(values))
    sample = [each[(each > 0) & (each < np.inf)][::every].copy() for each in chunks]
    if not (sizes := np.concatenate(sample)).size:
        return 0.0
    median, rest = np.median(sizes), sizes[sizes < sizes.max() / 100]
    is_masked = rest.size and np.count_nonzero(sizes > 0.99 * sizes.max()) >= sizes.size / 2
    return float(np.median(rest) if is_masked else median)


def wide_chunks(values: Array) -> Iterator[Array]:
    """Its elements as 64-bit floats, a part at a time, so that a large array needs no wide copy."""
    flat, wide = values.reshape(-1), np.complex128 if values.dtype.kind == "c" else np.float64
    for start in range(0, flat.size, _CHUNK):
        with np.errstate(invalid="ignore"):
            chunk = flat[start : start + _CHUNK].astype(wide)
        yield chunk


def nudged(values: Array, random: np.random.Generator) -> Array:
    """Whole numbers stay as they are, since they may serve as indices or flags."""
    step, chunks = rounding_step(values.dtype), []
    for chunk in wide_chunks(values):
        factors = 1 + random.choice([-step, step], len(chunk)) * (chunk != np.round(chunk))
        chunks.append((chunk * factors).astype(values.dtype))
    return np.concatenate(chunks).reshape(values.shape)


def usual_difference(first: Array, second: Array) -> float:
    """Nine elements in ten differ by no more, so a few that crossed a threshold do not count."""
    apart = map(differences, wide_chunks(first), wide_chunks(second))
    return float(np.median([np.quantile(each, 0.9, method="higher") for each in apart]))
