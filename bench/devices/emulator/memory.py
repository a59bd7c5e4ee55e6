"""The emulator's device memory, with a guard band on each side of every buffer."""

import ctypes

import numpy as np

from bench.devices.base import Memory, host_memory_bytes
from bench.errors import CheckError
from bench.model.plan import Array, Buffer

_GUARD_BYTES = 4096
# A NaN in every element type, so that a stray read spoils the output. It differs from the poison,
# which a stray write might copy.
_GUARD = 0x7FD5


class HostMemory(Memory):
    def __init__(self) -> None:
        super().__init__()
        self._guards: list[Array] = []

    def check_guards(self, kernel: str) -> None:
        damaged = [guard for guard in self._guards if np.any(guard != _GUARD)]
        for guard in damaged:
            guard.fill(_GUARD)
        if damaged:
            raise CheckError(f"kernel {kernel} wrote outside its buffers")

    def release(self) -> None:
        super().release()
        self._guards.clear()

    def free_bytes(self) -> int:
        return host_memory_bytes()

    def _allocate(self, buffer: Buffer) -> int:
        guard = _GUARD_BYTES // 2
        halves = np.empty(buffer.nbytes // 2 + 2 * guard, np.uint16)  # aligned to 16 bytes
        self._guards += [halves[:guard], halves[-guard:]]  # these views keep `halves` alive
        halves[:guard] = halves[-guard:] = _GUARD
        return int(halves[guard:].ctypes.data)

    def fill(self, address: int, nbytes: int, byte: int) -> None:
        ctypes.memset(address, byte, nbytes)

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        ctypes.memmove(destination, source, nbytes)
