"""Puts the runtime's faults into words, with the user's own names for arrays and lines."""

import re
from collections.abc import Mapping, Sequence
from math import prod

import numpy as np

from bench.devices.emulator.modules import LoadedKernel, plain_name
from bench.devices.emulator.native import Fault, Side
from bench.devices.emulator.table import (
    LOCAL_WINDOW,
    PARAMETER_WINDOW,
    SHARED_WINDOW,
    VARIABLE_SHIFT,
)
from bench.model.plan import Buffer

_BOTH = "{first} {first_does} it, and {second} {second_does} it"
_RACE = "a race on {place}: " + _BOTH + ". "
# In each, `first` and `second` are threads with their lines, and `place` is an element.
_MESSAGES = {
    "outside": "an access out of bounds: {first} {first_does} {place}, {extent}",
    "misaligned": "a misaligned access: {first} {first_does} {place} with `{opcode}`",
    "read-only": "a write to constant memory: {first} writes {place}",
    "block has not started": (
        "{first} {first_does} {place} of a block that may not have started. A cluster.sync() must "
        "come first"
    ),
    "block has ended": (
        "{first} {first_does} {place} of a block that may have ended. That block must wait for "
        "the access, as a last cluster.sync() does"
    ),
    "race of lanes": _RACE + "They are not both atomic, and no __syncwarp orders them",
    "race of warps": _RACE + "They are not both atomic, and no __syncthreads orders them",
    "race of blocks": _RACE + "They are not both atomic, and nothing orders their blocks",
    "race of streams": _RACE + "Neither launch waits for the other, so one may lack an `after`",
    "before wait": (
        "an access before a dependent launch's wait, at {place}: " + _BOTH + ". "
        "The later kernel must call cudaGridDependencySynchronize() first"
    ),
    "missing fence": (
        "a missing fence for {place}: " + _BOTH + " after seeing a flag. Before it sets that flag, "
        "the writer needs a fence or a release whose scope includes the reader"
    ),
    "scope of atomic": (
        "too narrow an atomic on {place}: " + _BOTH + ". The scope of one does not include the "
        "other's block"
    ),
    "copy in flight": (
        "an asynchronous copy that nothing awaited: {first} copies to {place}, and {second} "
        "{second_does} it first. If that access is meant to come before the copy, a barrier must "
        "lie between them"
    ),
    "size of copy": "{first} starts an asynchronous copy of a size that `{opcode}` does not take",
    "barrier not set up": "{first} uses {place} as an mbarrier, which nothing has initialised",
    "too many arrivals": "{first} arrives at an mbarrier more often than it was set up to count",
    "bad barrier": "{first} names a barrier or a count of threads that no GPU has",
    "not in own mask": "{first} is not in the mask that it gives to `{opcode}`",
    "partial warp": "{first} runs `{opcode}` in a warp that lacks some of its 32 lanes",
    "bad call": "{first} calls through a pointer that is no function's",
    "stack overflow": "a stack overflow: {first} calls too deeply",
    "assertion": "{first} fails the assertion `{text}`",
    "trap": "{first} reaches a trap",
    "deadlock": "a deadlock: {first} waits for ever{wait}",
    # These are the origins of undefined values.
    "unwritten": "memory that nothing wrote. For example, {first} {first_does} {place}",
    "absent lane": (
        "a lane that is outside a shuffle's mask or has exited. For example, {first} reads lane "
        "{address}"
    ),
    "division": "an integer division by zero, by {first}",
}
_WRITES = ("st", "wmma.store", "mbarrier.init")
_ELEMENT_BITS = re.compile(r"\.[a-z]+(8|16|32|64)$")


class FaultWriter:
    def __init__(self, kernels: Sequence[LoadedKernel], arrays: Mapping[int, Buffer]) -> None:
        """Both may grow later. A side names its kernel by its place in `kernels`."""
        self._kernels, self._arrays = kernels, arrays

    def describe(self, fault: Fault) -> str:
        kind: str = fault.kind.decode()
        sides = fault.sides[: fault.side_count]
        first, second = sides[0], sides[-1]
        place, extent = self._place(fault.address, second if kind != "deadlock" else first)
        wait = f" on {place}" if fault.address else f" at `{self._opcode(first)}`"
        message = _MESSAGES[kind].format(
            first=self._thread(first, second),
            second=self._thread(second, first),
            first_does=self._verb(first),
            second_does=self._verb(second),
            opcode=self._opcode(first),
            address=fault.address,
            text=fault.text.decode(errors="replace"),
            place=place,
            extent=extent,
            wait=wait + (f", and so does {self._thread(second, first)}" if sides[1:] else ""),
        )
        if kind == "trap" and "%envreg1" in self._kernels[first.kernel].opcodes:
            message += ". A grid can synchronise only in a cooperative launch"
        return message

    def in_kernel(self, fault: Fault) -> str:
        last: Side = fault.sides[fault.side_count - 1]
        return f"kernel {self._kernels[last.kernel].name} stopped: {self.describe(fault)}"

    def undefined_output(self, output: Buffer, offset: int, origin: Fault) -> str:
        return f"{_element(output, offset)} depends on {self.describe(origin)}"

    def _thread(self, side: Side, other: Side) -> str:
        kernel = self._kernels[side.kernel]
        launch = (
            f" of {kernel.name} (launch {side.launch + 1})" if side.launch != other.launch else ""
        )
        line = kernel.module.line_of(side.instruction)
        return f"thread {_index(side.thread)} of block {_index(side.block)}{launch} at {line}"

    def _opcode(self, side: Side) -> str:
        return self._kernels[int(side.kernel)].module.opcode_of(side.instruction)

    def _verb(self, side: Side) -> str:
        opcode = self._opcode(side)
        if opcode.startswith(("atom", "red")):
            return "atomically updates"
        if opcode.startswith(_WRITES):
            return "writes"
        if "mbarrier." in opcode:
            return "uses"
        return "copies" if opcode.startswith("cp.") else "reads"

    def _place(self, address: int, side: Side) -> tuple[str, str]:
        """Return the element at or nearest to an address, and a clause on its array's size."""
        # An address just below a window or a variable comes from a negative index into it.
        window = (address + 2**55) >> 56 << 56
        if window == LOCAL_WINDOW:
            return "local memory", "outside the thread's own arrays"
        if window == PARAMETER_WINDOW:
            return "a parameter", "outside the kernel's parameters"
        if window == SHARED_WINDOW:
            return self._shared_place(address - window, side)
        distances = {
            start: max(start - address, address - start - buffer.nbytes)
            for start, buffer in self._arrays.items()
        }
        nearest = min(distances, key=distances.__getitem__, default=None)
        if nearest is None or distances[nearest] > 2**29:
            return f"address {address:#x}", "which is in no array"
        buffer = self._arrays[nearest]
        if not buffer.shape and buffer.dtype.itemsize == 1:
            return self._untyped(buffer.name or "an array", address - nearest, buffer.nbytes, side)
        return _element(buffer, address - nearest), f"of {buffer.count:,} elements"

    def _shared_place(self, address: int, side: Side) -> tuple[str, str]:
        kernel = self._kernels[side.kernel]
        number = (address + (1 << VARIABLE_SHIFT) // 16) >> VARIABLE_SHIFT
        if not 1 <= number <= len(kernel.entry.shared):
            return f"shared address {address:#x}", "which is in no shared variable"
        variable = kernel.entry.shared[number - 1]
        offset = address - (number << VARIABLE_SHIFT)
        name = f"shared {plain_name(variable.name)}"
        place, extent = self._untyped(name, offset, variable.nbytes, side)
        return place, "beyond the launch's `shared_mem`" if number == 1 else extent

    def _untyped(self, name: str, offset: int, nbytes: int, side: Side) -> tuple[str, str]:
        """PTX declares a variable as bytes, so its elements are taken to be those of the access."""
        bits = _ELEMENT_BITS.search(self._opcode(side))
        if not bits or offset % (size := int(bits[1]) // 8):
            return f"byte {offset} of {name}", f"of {nbytes:,} bytes"
        return f"{name}[{offset // size}]", f"of {nbytes // size:,} elements"


def _element(buffer: Buffer, offset: int) -> str:
    number = offset // buffer.dtype.itemsize
    if not buffer.name:
        kind = "structs" if buffer.dtype.fields else buffer.dtype
        return f"element {number} of an array of {buffer.count:,} {kind}"
    if len(buffer.shape) < 2:
        return f"{buffer.name}[{number}]"
    # The first index takes whatever lies outside the array.
    row, rest = divmod(number, prod(buffer.shape[1:]))
    return f"{buffer.name}{[row, *map(int, np.unravel_index(rest, buffer.shape[1:]))]}"


def _index(coordinates: Sequence[int]) -> str:
    x, y, z = coordinates
    return f"({x}, {y}, {z})" if z else f"({x}, {y})" if y else str(x)
