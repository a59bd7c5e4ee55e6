"""Holds the values that plain calls give, which their graph must give too."""

import zlib
from collections.abc import Sequence

import numpy as np

from bench.model.plan import Array
from bench.model.tolerance import TIMES_THE_NOISE, distance, rtol_of_a_repeat

# Calls that differ by more than this `distance` have nothing to be held to.
MOST_NOISE = 0.05


class Expectation:
    """One output after each of several calls in a row, and how far repeats of those differ."""

    def __init__(self, values: Sequence[Array]) -> None:
        self.values, self.noise = values, 0.0
        self._equals_a_repeat = False
        self._checksums: list[tuple[int, ...]] = []

    def add_repeat(self, values: Sequence[Array]) -> None:
        if apart := max(map(distance, self.values, values)):
            self.noise = max(self.noise, apart)
            self._checksums.append(tuple(map(checksum, values)))
        else:
            self._equals_a_repeat = True

    @property
    def all_differ(self) -> bool:
        """Return whether no two repeats gave the same values."""
        return not self._equals_a_repeat and len(set(self._checksums)) == len(self._checksums)

    @property
    def is_comparable(self) -> bool:
        return self.noise <= MOST_NOISE

    @property
    def tolerance(self) -> float:
        return rtol_of_a_repeat(self.values[0].dtype) + TIMES_THE_NOISE * self.noise


def checksum(values: Array) -> int:
    return zlib.crc32(values.reshape(-1).view(np.uint8).data)
