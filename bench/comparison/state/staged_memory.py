"""Copies many small GPU arrays with few calls to the driver, by fetching their neighbours too."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from cuda.bindings import driver as cu

from bench.devices.base import Memory
from bench.model.plan import Array

WINDOW_BYTES = 256 * 2**10
_MOST_WINDOWS = 256
# Allocators pad each array to a multiple of this, so a shorter gap holds nobody's values.
_ALIGNMENT = 512


@dataclass
class _Window:
    """The part of one allocation that lies within one aligned stretch of addresses."""

    start: int
    stop: int
    data: Array
    # The start and the stop of each write, as offsets into `data`.
    written: list[tuple[int, int]] = field(default_factory=list)


class StagedMemory:
    def __init__(self, memory: Memory) -> None:
        self._memory, self._is_staging = memory, False
        self._windows: dict[int, _Window | None] = {}

    @contextmanager
    def staging(self) -> Iterator[None]:
        """Gather reads and writes until the block ends. No kernel may run meanwhile."""
        was_staging, self._is_staging = self._is_staging, True
        try:
            yield
        finally:
            self._is_staging = was_staging
            if not was_staging:
                self._write_back(list(self._windows))

    def read(self, address: int, nbytes: int) -> bytes | None:
        """Return those bytes, or None if they are not staged and the caller must use `copy`."""
        if not (window := self._window_of(address, nbytes)):
            return None
        at = address - window.start
        return window.data.data[at : at + nbytes].tobytes()

    def write(self, address: int, values: bytes) -> bool:
        """Write those bytes, or return False if they are not staged."""
        if not (window := self._window_of(address, len(values))):
            return False
        start = address - window.start
        part = window.data.data[start : start + len(values)]
        if part.tobytes() != values:
            part[:] = values
            window.written.append((start, start + len(values)))
        return True

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        """Copy at once, after writing back any staged bytes that the copy touches."""
        for address in (destination, source) if self._windows else ():
            keys = range(address // WINDOW_BYTES, (address + nbytes - 1) // WINDOW_BYTES + 1)
            self._write_back(
                [
                    key
                    for key in keys
                    if (each := self._windows.get(key))
                    and each.start < address + nbytes
                    and address < each.stop
                ]
            )
        self._memory.copy(destination, source, nbytes)

    def _window_of(self, address: int, nbytes: int) -> _Window | None:
        key = address // WINDOW_BYTES
        if not self._is_staging or (address + nbytes - 1) // WINDOW_BYTES != key:
            return None
        if key not in self._windows:
            if len(self._windows) >= _MOST_WINDOWS:
                self._write_back(list(self._windows))
            self._windows[key] = self._fetch(key, address)
        window = self._windows[key]
        is_within = window and window.start <= address and address + nbytes <= window.stop
        return window if is_within else None

    def _fetch(self, key: int, address: int) -> _Window | None:
        """One copy must not cross from one allocation into another."""
        unknown, base, size = cu.cuMemGetAddressRange(address)
        if unknown:
            return None
        start = max(key * WINDOW_BYTES, int(base))
        stop = min((key + 1) * WINDOW_BYTES, int(base) + size)
        data = np.empty(stop - start, np.uint8)
        self._memory.copy(data.ctypes.data, start, len(data))
        return _Window(start, stop, data)

    def _write_back(self, keys: list[int]) -> None:
        # All are taken out first, so that Ctrl-C cannot leave a stale one behind.
        windows = [self._windows.pop(key) for key in keys]
        for window in filter(None, windows):
            for start, stop in _joined(window.written):
                source = window.data.ctypes.data + start
                self._memory.copy(window.start + start, source, stop - start)


def _joined(extents: list[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for start, stop in sorted(extents):
        if joined and start - joined[-1][1] < _ALIGNMENT:
            joined[-1] = joined[-1][0], max(stop, joined[-1][1])
        else:
            joined.append((start, stop))
    return joined
