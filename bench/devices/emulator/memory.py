"""The emulator's device memory, with a guard band on each side of every buffer."""

import ctypes

import numpy as np

from bench.devices.base import POISON_BYTE, Memory, host_memory_bytes
from bench.errors import CheckError
from bench.plan import Array, Buffer

_GUARD_BYTES = 4096
# A NaN, so that a stray read spoils the output, but not the poison that a stray write might copy.
_GUARD_WORD = 0x7FC0BAD0


class HostMemory(Memory):
    def __init__(self) -> None:
        super().__init__()
        self._guards: list[Array] = []

    def check_guards(self, kernel: str) -> None:
        damaged = [guard for guard in self._guards if np.any(guard != _GUARD_WORD)]
        for guard in damaged:
            guard.fill(_GUARD_WORD)
        if damaged:
            raise CheckError(f"kernel {kernel} wrote outside its buffers")

    def release(self) -> None:
        super().release()
        self._guards.clear()

    def free_bytes(self) -> int:
        return host_memory_bytes()

    def _allocate(self, buffer: Buffer) -> int:
        guard = _GUARD_BYTES // 4
        words = np.empty(buffer.nbytes // 4 + 2 * guard, np.uint32)  # aligned to 16 bytes
        self._guards += [words[:guard], words[-guard:]]  # these views keep `words` alive
        words[:guard] = words[-guard:] = _GUARD_WORD
        return int(words[guard:].ctypes.data)

    def _poison(self, address: int, nbytes: int) -> None:
        ctypes.memset(address, POISON_BYTE, nbytes)

    def _copy(self, destination: int, source: int, nbytes: int) -> None:
        ctypes.memmove(destination, source, nbytes)
