"""The emulator's device memory: arrays in the host's own, which the runtime is told about."""

import ctypes
import itertools
import mmap
import weakref
from collections.abc import Callable
from functools import cached_property

from bench.devices.base import Memory, host_memory_bytes
from bench.devices.emulator.native import Fault, is_fault, runtime
from bench.errors import CheckError
from bench.model.plan import Array, Buffer

# Arrays lie far from each other, so that an index that is far out of range lands in no other one.
_FIRST_ADDRESS, _STRIDE, _PLACES = 2**44, 2**30 + 2**20 + 3 * 2**16, 2**15
_places = itertools.count()
_NO_ACCESS = 0

_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [*[ctypes.c_size_t] * 2, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_size_t] * 2


class HostMemory(Memory):
    def __init__(
        self, arrays: dict[int, Buffer], describe: Callable[[Buffer, int, Fault], str]
    ) -> None:
        """It keeps `arrays` filled with every array by its address, even a module's variables.

        `describe` takes an output, the offset of an undefined byte in it, and that byte's origin.
        """
        super().__init__()
        self._arrays, self._describe = arrays, describe

    @cached_property
    def machine(self) -> int:
        """The runtime's handle. Until something needs it, the runtime may still be compiling."""
        machine: int = runtime().new_machine()
        weakref.finalize(self, _free_all, machine, self._arrays)
        return machine

    def add_array(self, buffer: Buffer) -> int:
        """Return an address that holds zeros, or a constant's values, while this memory lasts."""
        constant = constant_values(buffer)
        address: int = _libc.mmap(
            _FIRST_ADDRESS + next(_places) % _PLACES * _STRIDE,
            buffer.nbytes + 1,
            mmap.PROT_READ | mmap.PROT_WRITE if constant is None else _NO_ACCESS,
            mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS,
            -1,
            0,
        )
        if address == -1:
            raise MemoryError
        self._arrays[address] = buffer
        data = address if constant is None else constant.ctypes.data
        runtime().add_array(self.machine, address, buffer.nbytes, data, buffer.is_read_only)
        return address

    def reset(self, buffer: Buffer) -> None:
        if constant_values(buffer) is None:
            super().reset(buffer)

    def mark_unwritten(self, buffer: Buffer) -> None:
        is_fault(runtime().mark_bytes(self.machine, self.address_of(buffer), buffer.nbytes, True))

    def require_defined(self, buffer: Buffer) -> None:
        offset, origin = ctypes.c_uint64(), Fault()
        found = map(ctypes.byref, (offset, origin))
        if is_fault(runtime().find_undefined(self.machine, self.address_of(buffer), *found)):
            raise CheckError(self._describe(buffer, offset.value, origin))

    def release(self) -> None:
        for address in self._addresses.values():
            runtime().remove_array(self.machine, address)
            _libc.munmap(address, self._arrays.pop(address).nbytes + 1)
        super().release()

    def free_bytes(self) -> int:
        return host_memory_bytes()

    def _allocate(self, buffer: Buffer) -> int:
        return self.add_array(buffer)

    def fill(self, address: int, nbytes: int, byte: int) -> None:
        ctypes.memset(address, byte, nbytes)
        runtime().mark_bytes(self.machine, address, nbytes, False)

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        ctypes.memmove(destination, source, nbytes)
        runtime().mark_bytes(self.machine, destination, nbytes, False)


def constant_values(buffer: Buffer) -> Array | None:
    """Kernels read these where they are, so that a model's weights are not held twice.

    Their address is only reserved, and the host must not use it.
    """
    return buffer.initial if buffer.is_read_only else None


def _free_all(machine: int, arrays: dict[int, Buffer]) -> None:
    runtime().delete_machine(machine)
    for address, buffer in arrays.items():
        _libc.munmap(address, buffer.nbytes + 1)
