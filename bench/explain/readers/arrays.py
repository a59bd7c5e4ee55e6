"""Grouping and interval arithmetic on columns of millions of events."""

from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from bench.model.plan import Array


def ordering(values: Array) -> Array | slice:
    """The index that sorts the values, keeping ties in order. Most columns are sorted already."""
    return slice(None) if np.all(values[1:] >= values[:-1]) else np.argsort(values, kind="stable")


def groups(keys: Array) -> Iterator[tuple[int, Array]]:
    """Each key, in ascending order, with the ascending indices that have it."""
    if not len(keys):
        return
    if keys.min() >= 0 and keys.max() < 2**15:
        keys = keys.astype(np.int16)  # which NumPy sorts in linear time
    order = np.arange(len(keys))[ordering(keys)]
    for indices in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        yield int(keys[indices[0]]), indices


def paired_groups(left: Array, right: Array) -> Iterator[tuple[Array, Array]]:
    """For each key that both columns have, yield its indices in the one and in the other."""
    of_right = dict(groups(right))
    for key, at in groups(left) if of_right else ():
        if key in of_right:
            yield at, of_right[key]


def subgroups(chosen: Array, *columns: Array) -> Iterator[Array]:
    """Divide the chosen indices into groups that agree in all of these columns."""
    for _, at in groups(columns[0][chosen]):
        yield from subgroups(chosen[at], *columns[1:]) if columns[1:] else [chosen[at]]


def renumbered(values: Array) -> tuple[Array, Array]:
    """The distinct values in order, and each value's place among them."""
    if not len(values):
        return values, np.zeros(0, np.int32)
    least = int(values.min())
    if int(values.max()) - least > 4 * len(values):
        distinct, places = np.unique(values, return_inverse=True)
        return distinct, places.astype(np.int32)
    present = np.bincount(values - least) > 0
    return np.flatnonzero(present) + least, (np.cumsum(present, dtype=np.int32) - 1)[values - least]


def numbered(labels: Iterable[Hashable]) -> tuple[Array, list[Any]]:
    """Return each label's place among the distinct ones, and those in order of appearance."""
    places: dict[Hashable, int] = {}
    column = np.fromiter((places.setdefault(label, len(places)) for label in labels), np.int32)
    return column, list(places)


def within_spans(starts: Array, stops: Array, length: int) -> Array:
    """Which of so many indices lie in any of these slices."""
    opened, closed = (np.bincount(each, minlength=length + 1) for each in (starts, stops))
    inside: Array = np.cumsum(opened - closed)[:length] > 0
    return inside


def spread(starts: Array, stops: Array) -> Array:
    """The indices of these slices, one slice after another."""
    lengths = stops - starts
    indices: Array = np.arange(lengths.sum()) + np.repeat(stops - np.cumsum(lengths), lengths)
    return indices


def scrambled(values: Array) -> Array:
    """Hashes of integers. Sums of them tell one collection from another."""
    mixed = (values.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    hashes: Array = mixed ^ (mixed >> np.uint64(32))
    return hashes


def largest(values: Array, count: int) -> Array:
    """Indices of the largest values, in descending order, the earlier first among equals."""
    least = np.partition(values, -count)[-count] if len(values) > count else -np.inf
    chosen = np.flatnonzero(values >= least)
    ranked: Array = chosen[np.argsort(-values[chosen], kind="stable")[:count]]
    return ranked


class Intervals:
    """The union of some intervals, as disjoint ones in order."""

    def __init__(self, starts: Array, ends: Array) -> None:
        order = ordering(starts)
        starts, reach = starts[order], np.maximum.accumulate(ends[order])
        opens = np.ones(len(starts), bool)
        opens[1:] = starts[1:] > reach[:-1]
        # For each, the index of the given interval that it begins with.
        self.openers: Array = np.arange(len(starts))[order][opens]
        self.starts: Array = starts[opens]
        self.ends: Array = reach[np.roll(opens, -1)]

    @cached_property
    def total(self) -> int:
        return int((self.ends - self.starts).sum())

    def covered(self, starts: Array, ends: Array) -> Array:
        """How much of each of these intervals lies in the union."""
        if not len(self.starts):
            return np.zeros(len(starts), np.int64)
        lengths: Array = np.maximum(0, self._before(ends) - self._before(starts))
        return lengths

    def contains(self, times: Array) -> Array:
        if not len(self.starts):
            return np.zeros(len(times), bool)
        at = np.searchsorted(self.starts, times, side="right") - 1
        inside: Array = (at >= 0) & (times <= self.ends[at])
        return inside

    def _before(self, times: Array) -> Array:
        at = np.maximum(np.searchsorted(self.starts, times, side="right") - 1, 0)
        lengths = self.ends - self.starts
        earlier = np.cumsum(lengths) - lengths
        total: Array = earlier[at] + np.clip(times - self.starts[at], 0, lengths[at])
        return total
