"""The emulator's device memory, with a guard band on each side of every buffer."""

import ctypes
import itertools
import mmap
import weakref
from array import array

import numpy as np

from bench.devices.base import Memory, host_memory_bytes
from bench.devices.emulator.scheduler import load_scheduler
from bench.errors import CheckError
from bench.model.plan import Buffer

_GUARD_BYTES = 4096
# A NaN in every element type, so that a stray read spoils the output. It differs from the poison,
# which a stray write might copy.
_GUARD = np.full(_GUARD_BYTES // 2, 0x7FD5, np.uint16).tobytes()
# Buffers lie far from each other and from the process's own memory, so that an index that is far
# out of range hits nothing and faults. The system may ignore these wishes.
_FIRST_ADDRESS, _STRIDE, _PLACES = 2**44, 2**30 + 2**20 + 3 * 2**16, 2**15
_places = itertools.count()

_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [*[ctypes.c_size_t] * 2, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_size_t] * 2


class HostMemory(Memory):
    def __init__(self) -> None:
        super().__init__()
        # The addresses of the bands before and after each buffer.
        self._guards = array("Q")
        weakref.finalize(self, _unmap, self._guards)

    def check_guards(self, kernel: str) -> None:
        damaged = load_scheduler().mend_bands(*self._guards.buffer_info(), _GUARD, _GUARD_BYTES)
        if damaged >= 0:
            buffer = list(self._addresses)[damaged // 2]
            side = "after" if damaged % 2 else "before"
            raise CheckError(
                f"kernel {kernel} wrote outside its buffers, "
                f"just {side} one of {buffer.count:,} {buffer.dtype} elements"
            )

    def release(self) -> None:
        super().release()
        _unmap(self._guards)

    def free_bytes(self) -> int:
        return host_memory_bytes()

    def _allocate(self, buffer: Buffer) -> int:
        """It starts on a page, and so is aligned at least as cudaMalloc aligns it."""
        start: int = _libc.mmap(
            _FIRST_ADDRESS + next(_places) % _PLACES * _STRIDE,
            buffer.nbytes + 2 * _GUARD_BYTES,
            mmap.PROT_READ | mmap.PROT_WRITE,
            mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS,
            -1,
            0,
        )
        if start == -1:
            raise MemoryError
        for guard in (start, start + _GUARD_BYTES + buffer.nbytes):
            ctypes.memmove(guard, _GUARD, _GUARD_BYTES)
            self._guards.append(guard)
        return start + _GUARD_BYTES

    def fill(self, address: int, nbytes: int, byte: int) -> None:
        ctypes.memset(address, byte, nbytes)

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        ctypes.memmove(destination, source, nbytes)


def _unmap(guards: "array[int]") -> None:
    for before, after in zip(guards[::2], guards[1::2], strict=True):
        _libc.munmap(before, after + _GUARD_BYTES - before)
    del guards[:]
