"""Reads and writes the arrays of any library, through their addresses."""

import ctypes
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from itertools import accumulate
from math import prod
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np

from bench.model.numerics import same_bits
from bench.model.plan import Array

if TYPE_CHECKING:
    from bench.comparison.state.staged_memory import StagedMemory

# Large arrays are copied and compared in pieces, so that neither needs a second copy of them.
PIECE_BYTES = 8 * 2**20
# Up to this size, a copy costs less than the call to the driver that makes it.
_MOST_STAGED_BYTES = 32 * 2**10


@dataclass(frozen=True)
class DeviceArray:
    """A view of memory. Two are equal if they are the same view of the same memory."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    # Keeps the memory alive.
    owner: Any = field(compare=False)
    on_host: bool = False

    def __hash__(self) -> int:
        return self.address

    @cached_property
    def span(self) -> range:
        """Return the addresses from the array's lowest byte to its highest."""
        below, above = _furthest_offsets(self.shape, self.strides)
        return range(self.address + below, self.address + above + self.dtype.itemsize)

    @cached_property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def read(self, memory: "StagedMemory") -> Array:
        if (data := self._staged(memory)) is not None:
            return np.ndarray(self.shape, self.dtype, bytearray(data))
        values = np.empty(self.shape, self.dtype)
        for where, piece in self.pieces():
            if piece._is_laid_out_like(part := values[where]):
                piece._copy(memory, part.ctypes.data, piece.address)
            else:
                part[...] = piece._view(piece._read_span(memory))
        return values

    def holds(self, memory: "StagedMemory", values: Array) -> bool:
        """Return whether the array holds exactly these bits."""
        if (data := self._staged(memory)) is not None:
            return data == values.tobytes()
        return all(same_bits(piece.read(memory), values[where]) for where, piece in self.pieces())

    def write(self, memory: "StagedMemory", values: Array) -> None:
        is_alike = (values.shape, values.dtype) == (self.shape, self.dtype)
        if is_alike and self._can_be_staged() and memory.write(self.address, values.tobytes()):
            return
        for where, piece in self.pieces():
            part = values[where]
            # An untouched host array may be a mapped file, which a write would mark as modified.
            if self.on_host and piece.holds(memory, part):
                continue
            if piece._is_laid_out_like(part):
                piece._copy(memory, piece.address, part.ctypes.data)
            else:
                piece._write_span(memory, part)

    def first_row(self, most: int) -> "DeviceArray":
        """Return up to `most` elements, along the last axis that has more than one."""
        last = max((axis for axis, count in enumerate(self.shape) if count > 1), default=0)
        counts = (min(count, most if axis == last else 1) for axis, count in enumerate(self.shape))
        return replace(self, shape=tuple(counts))

    def pieces(self) -> "Iterator[tuple[tuple[Any, ...], DeviceArray]]":
        """Yield parts that span at most PIECE_BYTES, each with its index into the whole."""
        address = self._address_now()
        if address == self.address and len(self.span) <= PIECE_BYTES:
            yield (...,), self
        elif address:
            whole = replace(self, address=address, owner=None)
            yield from whole._split([0] * len(self.shape))

    def _staged(self, memory: "StagedMemory") -> bytes | None:
        return memory.read(self.address, self.nbytes) if self._can_be_staged() else None

    def _can_be_staged(self) -> bool:
        return self._is_small_and_packed and self._address_now() == self.address

    @cached_property
    def _is_small_and_packed(self) -> bool:
        packed = self.dtype.itemsize
        for count, step in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if count > 1 and step != packed:
                return False
            packed *= count
        return packed <= _MOST_STAGED_BYTES and not self.on_host

    def _address_now(self) -> int:
        """Return the current address, which resizing a tensor changes, or 0 if it was freed."""
        try:
            return self.owner.data_ptr() if is_tensor(self.owner) else self.address
        except RuntimeError:  # `torch.compile` has taken it back for the next replay
            return 0

    def _split(self, corner: list[int]) -> "Iterator[tuple[tuple[Any, ...], DeviceArray]]":
        axes = [axis for axis, count in enumerate(self.shape) if count > 1]
        if len(self.span) <= PIECE_BYTES or not axes:
            ends = zip(corner, self.shape, strict=True)
            yield (*(slice(start, start + count) for start, count in ends), ...), self
            return
        axis = max(axes, key=lambda axis: abs(self.strides[axis]))
        half = self.shape[axis] // 2
        for start, count in ((0, half), (half, self.shape[axis] - half)):
            shape, moved = list(self.shape), list(corner)
            shape[axis], moved[axis] = count, corner[axis] + start
            address = self.address + start * self.strides[axis]
            yield from replace(self, address=address, shape=tuple(shape))._split(moved)

    def _is_laid_out_like(self, values: Array) -> bool:
        layout = values.shape, values.strides, values.dtype
        return values.flags.c_contiguous and layout == (self.shape, self.strides, self.dtype)

    def _read_span(self, memory: "StagedMemory") -> Array:
        data = np.empty(len(self.span), np.uint8)
        self._copy(memory, data.ctypes.data, self.span.start)
        return data

    def _write_span(self, memory: "StagedMemory", values: Array) -> None:
        # What lies between the elements of a strided array is somebody else's.
        has_gaps = len(self.span) != self.nbytes
        data = self._read_span(memory) if has_gaps else np.empty(len(self.span), np.uint8)
        self._view(data)[...] = values
        self._copy(memory, self.span.start, data.ctypes.data)

    def _copy(self, memory: "StagedMemory", destination: int, source: int) -> None:
        (ctypes.memmove if self.on_host else memory.copy)(destination, source, len(self.span))

    def _view(self, data: Array) -> Array:
        offset = self.address - self.span.start
        return np.ndarray(self.shape, self.dtype, data, offset, self.strides)


class Spans:
    """The memory of many arrays, sorted so that a question about it needs no search of them all."""

    def __init__(self, arrays: Iterable[DeviceArray]) -> None:
        spans = sorted((array.span.start, array.span.stop) for array in arrays)
        self._starts = [start for start, _ in spans]
        self._furthest = list(accumulate((stop for _, stop in spans), max))

    def overlap(self, array: DeviceArray) -> bool:
        earlier = bisect_left(self._starts, array.span.stop)
        return earlier > 0 and self._furthest[earlier - 1] > array.span.start

    def contain(self, addresses: Array) -> bool:
        earlier = np.searchsorted(self._starts, addresses, side="right")
        return bool((np.array([0, *self._furthest])[earlier] > addresses).all())


@lru_cache(maxsize=4096)
def _furthest_offsets(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, int]:
    steps = [(count - 1) * step for count, step in zip(shape, strides, strict=True)]
    return sum(min(0, step) for step in steps), sum(max(0, step) for step in steps)


def overlapping(arrays: Iterable[DeviceArray]) -> set[DeviceArray]:
    """Return the arrays whose span meets that of another."""
    found, furthest = set(), None
    for array in sorted(arrays, key=lambda array: array.span.start):
        if furthest and array.span.start < furthest.span.stop:
            found |= {array, furthest}
        if not furthest or array.span.stop > furthest.span.stop:
            furthest = array
    return found


def smallest(arrays: Iterable[DeviceArray], most_bytes: float) -> list[DeviceArray]:
    """Return the smallest arrays that together fit in `most_bytes`."""
    by_size = sorted(arrays, key=lambda array: array.nbytes)
    return by_size[: bisect_right(list(accumulate(each.nbytes for each in by_size)), most_bytes)]


def is_array(candidate: object) -> bool:
    """Ask the candidate's class, so that no property of an unknown object runs."""
    kind = type(candidate)
    return hasattr(kind, "__cuda_array_interface__") or issubclass(kind, np.ndarray)


def is_tensor(candidate: object) -> bool:
    kind: Any = type(candidate)
    return _is_tensor_class(kind)


def located(array: Any) -> DeviceArray | None:
    """Return the array's memory, or None if it is empty, read-only or not plain strided memory."""
    # Libraries raise all sorts for sparse, distributed and released arrays.
    with suppress(Exception):
        found = _tensor(array) if is_tensor(array) else _exported(array)
        if found and found.address and prod(found.shape):
            if all(found.strides):
                return found
            # A broadcast axis holds its values once.
            axes = zip(found.shape, found.strides, strict=True)
            return replace(found, shape=tuple(count if step else 1 for count, step in axes))
    return None


@lru_cache(maxsize=4096)
def _is_tensor_class(kind: type) -> bool:
    return issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ()))


def _tensor(tensor: Any) -> DeviceArray | None:
    """PyTorch's own export refuses tensors that need gradients, and cannot name bfloat16."""
    on_host = not tensor.is_cuda
    if on_host and not tensor.is_cpu:
        return None
    dtype, strides = _tensor_layout(tensor.dtype, tensor.stride())
    # Detached, since a living autograd graph would tie the next backward pass to its streams.
    owner = tensor.detach()
    return DeviceArray(tensor.data_ptr(), tuple(tensor.shape), strides, dtype, owner, on_host)


@lru_cache(maxsize=4096)
def _tensor_layout(dtype: Any, steps: tuple[int, ...]) -> tuple[np.dtype[Any], tuple[int, ...]]:
    name, size = str(dtype).removeprefix("torch."), dtype.itemsize
    return _dtype(name, size), tuple(size * step for step in steps)


def _exported(array: Any) -> DeviceArray | None:
    if isinstance(array, np.ndarray):
        if array.dtype.hasobject or not array.flags.writeable:
            return None
        return DeviceArray(array.ctypes.data, array.shape, array.strides, array.dtype, array, True)
    interface = array.__cuda_array_interface__
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    if dtype.kind == "V":
        dtype = _dtype(str(getattr(array, "dtype", "")), dtype.itemsize)
    packed = (dtype.itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape)))
    strides = tuple(interface.get("strides") or packed)
    return DeviceArray(interface["data"][0], shape, strides, dtype, array)


@cache
def _dtype(name: str, size: int) -> np.dtype[Any]:
    """Return the type of that name, or bare bytes if NumPy does not know it."""
    with suppress(TypeError):
        if (dtype := np.dtype(getattr(ml_dtypes, name, name))).itemsize == size:
            return dtype
    return np.dtype(f"V{size}")
