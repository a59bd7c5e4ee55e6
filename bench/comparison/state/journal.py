"""Keeps the first contents of a user's arrays in host memory, so that writes can be undone."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from itertools import filterfalse
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from bench.comparison.proof.expectation import checksum
from bench.comparison.state.arrays import PIECE_BYTES, DeviceArray, overlapping
from bench.comparison.state.staged_memory import StagedMemory
from bench.devices.base import POISON_BYTE, Memory
from bench.errors import MachineError
from bench.formatting import size
from bench.model.numerics import is_float, same_bits
from bench.model.plan import Array
from bench.model.tolerance import distance

# Each seed starts that step further into one pattern, so that no small shift makes two alike.
_PATTERN_LENGTH, _PATTERN_STEP = 1021, 389
# Linux kills a process that runs out of memory, and then nothing would be restored. So the free
# memory is looked up again after this many bytes have been read, and this much is left over.
_BYTES_BETWEEN_LOOKS, _SPARE_BYTES = 64 * 2**20, 512 * 2**20


class Journal:
    """Every read and write of a user's array goes through here."""

    def __init__(self, memory: Memory) -> None:
        self._memory = StagedMemory(memory)
        # Many reads and writes are quicker within this. No kernel may run meanwhile.
        self.staging = self._memory.staging
        self._first_contents: dict[DeviceArray, Array] = {}
        # These are never written, and a checksum stands for their contents.
        self.too_large: set[DeviceArray] = set()
        # No callable is known to write these, so `restore` leaves them out unless they are named.
        self.set_aside: set[DeviceArray] = set()
        self._read_since_look = 0

    def read(self, array: DeviceArray, likely: Array | None = None) -> Array:
        """Return the array's contents. If they equal `likely` or its first contents, share those.

        Do not write to what it returns.
        """
        known = self._first_contents.get(array)
        if array in self.too_large:
            sums = self.checksum(array)
            return known if known is not None and same_bits(known, sums) else sums
        if likely is not None and (likely.shape, likely.dtype) == (array.shape, array.dtype):
            known = likely
        if known is None:
            return self.copy_of(array)
        if array.nbytes > PIECE_BYTES:
            return known if array.holds(self._memory, known) else self.copy_of(array)
        # To ask first whether it has changed would copy an array of one piece twice.
        values = self.copy_of(array)
        return known if same_bits(known, values) else values

    def read_all(
        self, arrays: Iterable[DeviceArray], likely: Mapping[DeviceArray, Array] | None = None
    ) -> dict[DeviceArray, Array]:
        likely = likely or {}
        with self.staging():
            return {array: self.read(array, likely.get(array)) for array in dict.fromkeys(arrays)}

    def copy_of(self, array: DeviceArray) -> Array:
        self._read_since_look += array.nbytes
        if self._read_since_look > _BYTES_BETWEEN_LOOKS:
            self._read_since_look = 0
            if array.nbytes > (room := room_on_host()):
                raise MachineError(
                    f"The checks need host memory for another {size(array.nbytes)}, and "
                    f"{size(room)} is free. Free some, or compare a smaller part of the work."
                )
        return array.read(self._memory)

    def checksum(self, array: DeviceArray) -> Array:
        pieces = (piece.read(self._memory) for _, piece in array.pieces())
        return np.array([checksum(piece) for piece in pieces], np.uint32)

    def remember(self, arrays: Iterable[DeviceArray]) -> None:
        if unknown := [array for array in arrays if array not in self._first_contents]:
            self._first_contents |= self.read_all(unknown)

    def changed(self, arrays: Iterable[DeviceArray]) -> set[DeviceArray]:
        """Return the arrays that no longer hold their first contents."""
        with self.staging():
            return {each for each in arrays if not self._holds_first_contents(each)}

    def _holds_first_contents(self, array: DeviceArray) -> bool:
        first = self._first_contents[array]
        if array in self.too_large:
            return same_bits(first, self.checksum(array))
        return array.holds(self._memory, first)

    def write(self, array: DeviceArray, values: Array) -> None:
        self.remember([array])
        if array not in self.too_large:
            array.write(self._memory, values)

    def poison(self, array: DeviceArray) -> None:
        """Overwrite an array that a graph makes. It has no contents to save."""
        array.write(self._memory, _poison(array.dtype, array.shape))

    def scramble(self, array: DeviceArray, seed: int = 0, surely: bool = False) -> None:
        """Write other values. Half of all integers may keep theirs, unless `surely` is set."""
        if surely and not is_float(array.dtype):
            self.write(array, scrambled(self.read(array)))
        elif self._can_be_scrambled(array):
            self.remember([array])
            for _, piece in array.pieces():
                piece.write(self._memory, _pattern(piece.shape, piece.dtype, seed))

    def _can_be_scrambled(self, array: DeviceArray) -> bool:
        return array not in self.too_large and (is_float(array.dtype) or array.dtype.kind in "biu")

    def scramble_all(self, arrays: Sequence[DeviceArray]) -> Callable[[], set[DeviceArray]]:
        """Returns a function that tells which of them have been written since."""
        seeds = {array: seed for seed, array in enumerate(arrays)}
        with self.staging():
            for array, seed in seeds.items():
                self.scramble(array, seed)
            # A view of the same memory may have overwritten the pattern.
            others = [*overlapping(arrays), *filterfalse(self._can_be_scrambled, arrays)]
            sums = {array: self.checksum(array) for array in others}

        def is_as_left(array: DeviceArray) -> bool:
            if array in sums:
                return same_bits(sums[array], self.checksum(array))
            pieces = (piece for _, piece in array.pieces())
            seed = seeds[array]
            return all(
                one.holds(self._memory, _pattern(one.shape, one.dtype, seed)) for one in pieces
            )

        def written() -> set[DeviceArray]:
            with self.staging():
                return set(filterfalse(is_as_left, arrays))

        return written

    def first_contents(self, array: DeviceArray) -> Array:
        return self._first_contents[array]

    def restore(self, only: Iterable[DeviceArray] | None = None) -> None:
        usual = self._first_contents.keys() - self.set_aside if only is None else only
        wanted = set(usual) - self.too_large
        # Where views overlap, the one that was saved first holds the oldest values.
        with self.staging():
            for array, values in reversed(self._first_contents.items()):
                if array in wanted:
                    array.write(self._memory, values)


class Snapshot:
    """The values that some named arrays hold at one moment."""

    def __init__(
        self, journal: Journal, arrays: Mapping[str, DeviceArray], is_restored: bool = False
    ) -> None:
        """Arrays that have just been restored need not be read."""
        self._journal, self.arrays = journal, arrays
        known = (each for each in arrays.values() if is_restored and each not in journal.too_large)
        self.contents = {array: journal.first_contents(array) for array in known}
        self.contents |= journal.read_all(
            one for one in arrays.values() if one not in self.contents
        )

    def changed(self, bound_now: Mapping[str, DeviceArray], beyond: float = 0) -> list[str]:
        """Return the names whose bits have changed, or whose `distance` exceeds `beyond`."""

        @cache
        def differs(was: DeviceArray, now: DeviceArray) -> bool:
            pair = self.contents[was], self._journal.read(now)
            return distance(*pair) > beyond if beyond else not same_bits(*pair)

        bound = ((name, was) for name, was in self.arrays.items() if name in bound_now)
        with self._journal.staging():
            return [name for name, was in bound if differs(was, bound_now[name])]


def scrambled(values: Array) -> Array:
    """Return other values, which no kernel is likely to write and which are harmless as indices."""
    if is_float(values.dtype):
        return _pattern(values.shape, values.dtype, 0)
    return np.asarray(values == 0, values.dtype) if values.dtype.kind in "biu" else values


def _pattern(shape: tuple[int, ...], dtype: np.dtype[Any], seed: int) -> Array:
    start, count = seed * _PATTERN_STEP % _PATTERN_LENGTH, prod(shape)
    drawn = _drawn(dtype)[start : start + count]
    return (drawn if len(drawn) == count else np.resize(drawn, count)).reshape(shape)


@cache
def _drawn(dtype: np.dtype[Any]) -> Array:
    """Return a pattern that is so long that most arrays need no copy of it."""
    drawn = np.random.default_rng(0).uniform(1, 2, _PATTERN_LENGTH)
    values = np.tile((drawn if is_float(dtype) else drawn > 1.5).astype(dtype), 2**9)
    values.flags.writeable = False
    return values


@lru_cache(maxsize=16)
def _poison(dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    element = np.full(dtype.itemsize, POISON_BYTE, np.uint8).view(dtype).reshape(())
    values = np.broadcast_to(element, shape)
    return values.copy() if values.nbytes <= PIECE_BYTES else values


def room_on_host() -> int:
    """Return the bytes that copies may take. A container may allow less than its machine has."""
    free = 1024 * _counts(Path("/proc/meminfo"))["MemAvailable"]
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and (most := limit.read_text().strip()).isdigit():
        free = min(free, int(most) - _counts(limit.with_name("memory.stat"))["anon"])
    return max(0, free - _SPARE_BYTES)


def _counts(file: Path) -> dict[str, int]:
    return {name: int(count) for name, count in re.findall(r"(\w+):? +(\d+)", file.read_text())}
