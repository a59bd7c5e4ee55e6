"""What the measuring code needs of any device."""

import os
import platform
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from bench.devices.cuda.build import Build
from bench.devices.cuda.ptx_text import text_of
from bench.model.plan import (
    Array,
    Buffer,
    Capacity,
    Kernel,
    Launch,
    Module,
    Parameter,
    Plan,
    pack_arguments,
)
from bench.records.summary import Environment, KernelResources, Setup

if TYPE_CHECKING:
    from bench.devices.cuda.calls import Instruments

# In every type of float, these make a NaN, a huge number, its negative, and zero. The first and the
# last are also an unsigned integer's limits.
POISON_BYTES = (0xFF, 0x7B, 0xFB, 0)
POISON_BYTE = POISON_BYTES[0]


class Memory(ABC):
    """Gives each buffer one fixed address from its first use until `release`."""

    def __init__(self) -> None:
        self._addresses: dict[Buffer, int] = {}
        self._placed: dict[Buffer, int] = {}

    def place(self, buffer: Buffer, address: int) -> None:
        """Give a buffer memory that belongs to a module, and write its initial values there."""
        self._placed[buffer] = address
        self.reset(buffer)

    def address_of(self, buffer: Buffer) -> int:
        if buffer in self._placed:
            return self._placed[buffer]
        if buffer not in self._addresses:
            self._addresses[buffer] = self._allocate(buffer)
            self.reset(buffer)
        return self._addresses[buffer]

    @property
    def allocated_bytes(self) -> int:
        return sum(buffer.nbytes for buffer in self._addresses)

    def reset(self, buffer: Buffer) -> None:
        if buffer.initial is None:
            self.fill(self.address_of(buffer), buffer.nbytes, POISON_BYTE)
            self.mark_unwritten(buffer)
        else:
            self.write(buffer, buffer.initial)

    def write(self, buffer: Buffer, values: Array) -> None:
        self.copy(self.address_of(buffer), values.ctypes.data, buffer.nbytes)

    def read(self, buffer: Buffer) -> Array:
        values = np.empty(buffer.count, buffer.dtype)
        self.copy(values.ctypes.data, self.address_of(buffer), buffer.nbytes)
        return values

    def mark_unwritten(self, buffer: Buffer) -> None:  # noqa: B027
        """Say that the buffer holds only poison. The emulator follows what is computed from it."""

    def require_defined(self, buffer: Buffer) -> None:  # noqa: B027
        """Raise CheckError if the device knows that an element came from an undefined value."""

    def release(self) -> None:
        self._addresses.clear()
        self._placed.clear()

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def _allocate(self, buffer: Buffer) -> int: ...

    @abstractmethod
    def fill(self, address: int, nbytes: int, byte: int) -> None: ...

    @abstractmethod
    def copy(self, destination: int, source: int, nbytes: int) -> None: ...


class PackedArguments:
    """A launch's arguments as the driver takes them: an array of pointers to their bytes."""

    def __init__(self, launch: Launch, memory: Memory) -> None:
        self._values = list(pack_arguments(launch, memory.address_of))
        self._pointers = np.array([value.ctypes.data for value in self._values], np.uint64)
        self.address: int = self._pointers.ctypes.data


@dataclass
class Program:
    """A plan that is ready to run in each of its modes, which go by their names."""

    plan: Plan
    run: Callable[[str], None]
    graph_nodes: int
    graph_dot: str
    # The rest comes from a GPU only.
    calls: dict[str, Array] = field(default_factory=dict)
    # For each mode that is a graph: instantiates it again, and returns that instance's calls.
    instantiate: dict[str, Callable[[], Array]] = field(default_factory=dict)
    # The handle of the graph that is one whole call. Without one, there is no `unrolled_us`.
    graph: int = 0
    setup: Setup | None = None
    resources: list[KernelResources] = field(default_factory=list)


class Device(Capacity, Protocol):
    # The folder of our own kernels.
    kernels: Path

    @property
    def memory(self) -> Memory: ...

    @property
    def instruments(self) -> "Instruments | None":
        """None on a device whose time means nothing."""

    def environment(self) -> Environment: ...

    def compiled(self, module: Module) -> Build: ...

    def parameters(self, kernel: Kernel) -> list[Parameter]:
        """Of a kernel that is among its module's `templates`."""

    def prebuild(self, module: Module) -> None:
        """Compiles ahead of `load`. Several threads may call it at once."""

    def load(self, plan: Plan) -> Program: ...

    def release(self) -> None:
        """Frees every loaded program and every buffer."""


def place_variables(plan: Plan, device: Device, address_of: Callable[[Module, str], int]) -> None:
    """`address_of` takes a variable's module and its symbol."""
    placed = {each: launch.kernel.module for launch in plan.launches for each in launch.variables}
    for variable, module in placed.items():
        symbol = text_of(device.compiled(module).ptx).symbols[variable.name]
        device.memory.place(variable.buffer, address_of(module, symbol))


def host_memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def cpu_model() -> str:
    """Linux names no model on Arm, so there the architecture stands for it."""
    named = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return named[1].strip() if named else platform.machine()
