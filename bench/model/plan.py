"""A plan is the plain data that passes from a workload to a device: buffers, and steps in order."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Mode = Literal["stream", "graph"]
MODES: tuple[Mode, ...] = ("stream", "graph")


@dataclass(frozen=True, eq=False)
class Buffer:
    """Device memory. It starts as `initial`; without that it is poisoned before each check."""

    dtype: np.dtype[Any]
    count: int
    initial: Array | None = None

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
class Module:
    """One build of a file in kernels/."""

    file: str
    defines: tuple[tuple[str, int], ...] = ()

    @classmethod
    def of(cls, file: str, **defines: int) -> Self:
        return cls(file, tuple(sorted((name, int(value)) for name, value in defines.items())))


# Every GPU that has clusters can run this many blocks in one. An H100 can run twice as many.
PORTABLE_CLUSTER = 8


@dataclass(frozen=True)
class Kernel:
    module: Module
    name: str
    threads: int
    # Blocks in a cluster, as the kernel itself declares.
    cluster: int = 1


# Cooperative: all blocks are resident together. Dependent: may start before the last kernel ends.
Start = Literal["ordinary", "cooperative", "dependent"]
Library = Literal["cudnn", "torch", "triton"]
Pointer = Buffer | None
# A tuple is a struct of pointers, passed by value.
Argument = Pointer | np.generic | tuple[Pointer, ...]


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    blocks: int
    arguments: tuple[Argument, ...] = ()
    start: Start = "ordinary"
    # Each stream keeps its own order. All fork from stream 0 at the start, and join it at the end.
    stream: int = 0


@dataclass(frozen=True)
class LibrarySoftmax:
    library: Library
    input: Buffer
    output: Buffer
    rows: int
    cols: int
    config: Mapping[str, int]


Step = Launch | LibrarySoftmax


@dataclass(frozen=True)
class Intermediate:
    """A buffer that, once decoded, must match the reference quantity of this name."""

    name: str
    buffer: Buffer
    decode: Callable[[Array], Array] = np.asarray


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]
    intermediates: tuple[Intermediate, ...] = ()
    stamps: Buffer | None = None
    # Python makes the launches, as a CuPy program would.
    through_cupy: bool = False

    @property
    def launches(self) -> list[Launch]:
        return [step for step in self.steps if isinstance(step, Launch)]


class Capacity(Protocol):
    """All that a workload may know of the device that will run its plan."""

    sms: int
    l2_bytes: int
    architecture: int  # 90 for sm_90

    def blocks_per_sm(self, kernel: Kernel) -> int: ...


def pack_arguments(launch: Launch, address_of: Callable[[Buffer], int]) -> Iterator[Array]:
    """Each argument as an array that holds the bytes of the kernel's parameter."""
    for argument in launch.arguments:
        if isinstance(argument, np.generic):
            yield np.array([argument])
        else:
            pointers = argument if isinstance(argument, tuple) else (argument,)
            yield np.array([address_of(buffer) if buffer else 0 for buffer in pointers], np.uint64)
