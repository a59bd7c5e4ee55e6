"""A plan is the plain data that passes from a family to a device: buffers, and steps in order."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any, Literal, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bench.model.repeat import Repeat
from bench.model.tasks import TaskGraph

Array = NDArray[Any]
# The size of a grid, a block or a cluster, in up to three dimensions.
Extent = int | tuple[int, ...]

# Clusters and programmatic dependent launch both begin with this architecture.
HOPPER = 90
# Every GPU that has clusters can run this many blocks in one. An H100 can run twice as many.
PORTABLE_CLUSTER = 8


def dimensions(extent: Extent) -> tuple[int, int, int]:
    given = extent if isinstance(extent, tuple) else (extent,)
    x, y, z = (*given, 1, 1)[:3]
    return x, y, z


@dataclass(frozen=True, eq=False)
class Buffer:
    """Device memory. It starts as `initial`; without that it is poisoned before each check."""

    dtype: np.dtype[Any]
    count: int
    initial: Array | None = None
    # How a message names it and its elements.
    name: str = ""
    shape: tuple[int, ...] = ()
    # No kernel may write it, so the emulator need not remember who has read it.
    is_read_only: bool = False

    @classmethod
    def empty(cls, dtype: DTypeLike, count: int) -> Self:
        return cls(np.dtype(dtype), count)

    @classmethod
    def holding(cls, values: Array) -> Self:
        return cls(values.dtype, values.size, values)

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize * self.count


@dataclass(frozen=True)
class Offset:
    """A pointer into a buffer, this many bytes from its start."""

    buffer: Buffer
    nbytes: int


class Memory(Protocol):
    """A device's memory, as a family sees it."""

    def address_of(self, buffer: Buffer) -> int: ...

    def reset(self, buffer: Buffer) -> None: ...

    def write(self, buffer: Buffer, values: Array) -> None: ...

    def read(self, buffer: Buffer) -> Array: ...

    def mark_unwritten(self, buffer: Buffer) -> None: ...

    def require_defined(self, buffer: Buffer) -> None: ...


@dataclass(frozen=True)
class Module:
    """One build of a CUDA file. Its own folder and kernels/include are searched for headers."""

    # Relative to kernels/ if it is ours, and absolute if it is a user's.
    file: str
    defines: tuple[tuple[str, int | str], ...] = ()
    # For the compiler, such as --fmad=false.
    options: tuple[str, ...] = ()
    include_folders: tuple[str, ...] = ()
    # Kernels that are named as in C++, such as `scale<float, 4>`, and so must be asked for. A
    # build reports the parameters of these alone.
    templates: tuple[str, ...] = ()
    # Tells apart two states of files that may be edited while a device keeps them loaded.
    version: str = ""
    compiler: Literal["nvrtc", "nvcc"] = "nvrtc"

    @classmethod
    def of(cls, file: str, *options: str, **defines: int) -> Self:
        numbers = tuple(sorted((name, int(value)) for name, value in defines.items()))
        return cls(file, numbers, options)

    @property
    def is_users(self) -> bool:
        return Path(self.file).is_absolute()


@dataclass(frozen=True)
class Kernel:
    module: Module
    name: str
    block: Extent
    # In blocks. Unless the kernel declares its cluster itself, each launch sets it.
    cluster: Extent = 1
    declares_cluster: bool = True
    # Dynamic shared memory, for each block.
    shared_bytes: int = 0
    # The percentage of an SM's shared memory to keep from L1. None leaves that to the driver.
    carveout: int | None = None

    @property
    def threads(self) -> int:
        return prod(dimensions(self.block))

    @property
    def cluster_blocks(self) -> int:
        return prod(dimensions(self.cluster))


@dataclass(frozen=True)
class Parameter:
    """One parameter of a compiled kernel."""

    nbytes: int
    kind: Literal["pointer", "float", "integer", "struct"]
    # NumPy's name for its type or, of a pointer, for the element type. None if there is none.
    dtype: str | None = None
    points_to_const: bool = False


@dataclass(frozen=True)
class Variable:
    """A buffer that lies at a module's `__constant__` or `__device__` variable, and fills it."""

    # As in C++, such as `ops::taps`.
    name: str
    buffer: Buffer


# Cooperative: all blocks are resident together. Dependent: may start before the last kernel ends.
Start = Literal["ordinary", "cooperative", "dependent"]
Pointer = Buffer | Offset | None
# A tuple is a struct of pointers, passed by value.
Argument = Pointer | np.generic | tuple[Pointer, ...]


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    grid: Extent
    arguments: tuple[Argument, ...] = ()
    start: Start = "ordinary"
    # Each stream keeps its own order. All fork from stream 0 at the start, and join it at the end.
    stream: int = 0
    # The numbers of earlier steps, on other streams, that must have ended first.
    after: tuple[int, ...] = ()
    variables: tuple[Variable, ...] = ()

    @property
    def blocks(self) -> int:
        return prod(dimensions(self.grid))

    def buffers_by_argument(self) -> Iterator[list[Buffer]]:
        for argument in self.arguments:
            pointers = argument if isinstance(argument, tuple) else (argument,)
            pointed_at = (each.buffer if isinstance(each, Offset) else each for each in pointers)
            yield [each for each in pointed_at if isinstance(each, Buffer)]


# A function's address and its arguments, or a Python callable.
BoundCall = tuple[int, ...] | Callable[[], object]


@dataclass(frozen=True)
class LibraryCall:
    """Work that another library submits to stream 0, and that therefore needs a GPU."""

    # Takes the memory, the stream's handle, and a stack that is closed when the plan is released.
    bind: Callable[[Memory, int, ExitStack], BoundCall]
    stream = 0
    after = ()


Step = Launch | LibraryCall


@dataclass(frozen=True)
class Intermediate:
    """A buffer that, once decoded, must match the reference quantity of this name."""

    name: str
    buffer: Buffer
    decode: Callable[[Array], Array] = np.asarray


@dataclass(frozen=True)
class Tasks:
    """What a traced plan stamps. The arrays are by kind, with an element for each task."""

    graph: TaskGraph
    stamps: Buffer
    groups: Mapping[str, Array]
    # Where in `stamps` each task's lies.
    slots: Mapping[str, Array]


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]
    intermediates: tuple[Intermediate, ...] = ()
    tasks: Tasks | None = None
    # Python makes the launches, as a CuPy program would.
    through_cupy: bool = False
    repeat: Repeat | None = None
    # Its races are meant, so the emulator does not look for any.
    allows_races: bool = False

    @property
    def is_graph_only(self) -> bool:
        return self.repeat is not None and self.repeat.needs_graph

    def around_loop(self) -> tuple["Plan", "Plan"]:
        """Return the launches before the first pass, and those after the last."""
        assert self.repeat
        end = len(self.steps)
        return self._part(0, self.repeat.before), self._part(end - self.repeat.after, end)

    def one_pass(self, handle: int) -> "Plan":
        """Return the launches of a pass, of which the last answers through this handle."""
        assert self.repeat
        *others, last = self._part(self.repeat.before, len(self.steps) - self.repeat.after).launches
        return Plan((*others, replace(last, arguments=(*last.arguments[:-1], np.uint64(handle)))))

    def _part(self, start: int, stop: int) -> "Plan":
        """The part waits for no earlier step, since it is submitted after all of them."""
        return Plan(
            tuple(
                replace(launch, after=tuple(at - start for at in launch.after if at >= start))
                for launch in self.launches[start:stop]
            )
        )

    @property
    def launches(self) -> list[Launch]:
        return [step for step in self.steps if isinstance(step, Launch)]

    @cached_property
    def predecessors(self) -> list[list[int]]:
        """Each step waits directly for the steps that are listed at its number."""
        last_in_stream: dict[int, int] = {}
        found = []
        for number, step in enumerate(self.steps):
            before = last_in_stream.get(step.stream)
            found.append(sorted({*step.after, *([] if before is None else [before])}))
            last_in_stream[step.stream] = number
        return found


class Capacity(Protocol):
    """All that a family may know of the device that will run its plan."""

    sms: int
    l2_bytes: int
    architecture: int  # 90 for sm_90

    def blocks_per_sm(self, kernel: Kernel) -> int: ...


def pack_arguments(launch: Launch, address_of: Callable[[Buffer], int]) -> Iterator[Array]:
    """Yield each argument as an array that holds the bytes of the kernel's parameter."""
    for argument in launch.arguments:
        if isinstance(argument, np.generic):
            yield np.array([argument])
        else:
            pointers = argument if isinstance(argument, tuple) else (argument,)
            yield np.array([_address(pointer, address_of) for pointer in pointers], np.uint64)


def _address(pointer: Pointer, address_of: Callable[[Buffer], int]) -> int:
    if isinstance(pointer, Offset):
        return address_of(pointer.buffer) + pointer.nbytes
    return address_of(pointer) if pointer else 0


# The floors do no arithmetic. A cubin lists its options, and this keeps theirs as it was recorded.
FLOOR_OPTION = "--fmad=false"
EMPTY_PLAN = Plan((Launch(Kernel(Module.of("harness/empty.cu", FLOOR_OPTION), "empty", 32), 1),))
