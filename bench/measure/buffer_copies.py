"""Copies of a case's buffers, so that each call of a cold graph finds none of its data in L2."""

from dataclasses import replace
from math import ceil

from bench.devices.base import Memory
from bench.errors import UnsupportedError
from bench.formatting import size
from bench.model.plan import Argument, Buffer, Launch, LibraryCall, Offset, Plan, Pointer, Step

# Replacement is not strictly by age, so a copy comes round again only after this many times L2.
TIMES_L2 = 4
# Each copy of a library's call has a handle or tensors of its own, which take time to make.
MAX_COPIES = 64
# As cudaMalloc aligns, or more.
_ALIGNMENT = 512


def copies_needed(plan: Plan, bytes_moved: int, l2_bytes: int) -> int:
    """A call may leave most of a buffer untouched, or move the same bytes many times."""
    arguments = (each for launch in plan.launches for each in launch.buffers_by_argument())
    # A library's call does not name its buffers.
    named = {buffer for argument in arguments for buffer in argument}
    held = sum(buffer.nbytes for buffer in named)
    touched = min(bytes_moved, held or bytes_moved)
    return ceil(TIMES_L2 * l2_bytes / touched) if touched else 1


def copies_that_fit(memory: Memory) -> int:
    """Count the copies of all buffers that fill a quarter of the free memory, within limits."""
    return max(1, min(MAX_COPIES, memory.free_bytes() // max(1, 4 * memory.allocated_bytes)))


class BufferCopies:
    """The copies of one buffer lie side by side in one allocation, made when it is first used."""

    def __init__(self, memory: Memory, count: int) -> None:
        self.memory, self.count = memory, count
        self._allocations: dict[Buffer, Buffer] = {}

    def place_of(self, buffer: Buffer, copy: int) -> Offset:
        if buffer not in self._allocations:
            nbytes = self.count * _stride(buffer)
            if nbytes > self.memory.free_bytes() / 2:
                raise UnsupportedError(
                    f"the GPU has no room for {self.count} copies of a buffer of "
                    f"{size(buffer.nbytes)}"
                )
            allocation = Buffer.empty("u1", nbytes)
            # If this fails, `refresh` must not try it again.
            self.memory.address_of(allocation)
            self._allocations[buffer] = allocation
            self._fill(buffer)
        return Offset(self._allocations[buffer], copy * _stride(buffer))

    def refresh(self) -> None:
        """Gives every copy the values that its original has now."""
        for buffer in self._allocations:
            self._fill(buffer)

    def _fill(self, buffer: Buffer) -> None:
        memory, stride = self.memory, _stride(buffer)
        first, filled = memory.address_of(self._allocations[buffer]), 1
        memory.copy(first, memory.address_of(buffer), buffer.nbytes)
        while filled < self.count:
            more = min(filled, self.count - filled)
            memory.copy(first + filled * stride, first, more * stride)
            filled += more


class OneCopy(Memory):
    """The device's memory, as it would be if one of the copies were the original."""

    def __init__(self, copies: BufferCopies, number: int) -> None:
        super().__init__()
        self._copies, self._number, self._memory = copies, number, copies.memory

    def moved(self, plan: Plan) -> Plan:
        """Return the same steps, on this copy's buffers."""
        return replace(plan, steps=tuple(map(self._moved_step, plan.steps)))

    def address_of(self, buffer: Buffer) -> int:
        """Unlike a new buffer, a new copy is not reset: it starts with its original's values."""
        return self._allocate(buffer)

    def free_bytes(self) -> int:
        return self._memory.free_bytes()

    def fill(self, address: int, nbytes: int, byte: int) -> None:
        self._memory.fill(address, nbytes, byte)

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        self._memory.copy(destination, source, nbytes)

    def _allocate(self, buffer: Buffer) -> int:
        place = self._copies.place_of(buffer, self._number)
        return self._memory.address_of(place.buffer) + place.nbytes

    def _moved_step(self, step: Step) -> Step:
        if isinstance(step, Launch):
            return replace(step, arguments=tuple(map(self._moved_argument, step.arguments)))
        return LibraryCall(lambda _, stream, cleanup: step.bind(self, stream, cleanup))

    def _moved_argument(self, argument: Argument) -> Argument:
        if isinstance(argument, tuple):
            return tuple(map(self._moved_pointer, argument))
        return self._moved_pointer(argument) if isinstance(argument, Buffer | Offset) else argument

    def _moved_pointer(self, pointer: Pointer) -> Pointer:
        if isinstance(pointer, Offset):
            place = self._copies.place_of(pointer.buffer, self._number)
            return Offset(place.buffer, place.nbytes + pointer.nbytes)
        return pointer and self._copies.place_of(pointer, self._number)


def _stride(buffer: Buffer) -> int:
    return ceil(buffer.nbytes / _ALIGNMENT) * _ALIGNMENT
