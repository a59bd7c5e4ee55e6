"""A workload's arrays, as the user declares them and passes them to kernels."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, Self

import ml_dtypes  # noqa: F401  (it lets NumPy know the name "bfloat16")
import numpy as np

from bench.errors import UsageError
from bench.families.own.gpu_facts import GpuFacts
from bench.families.own.mistakes import blaming, whole_number
from bench.model.numerics import is_float
from bench.model.plan import Array
from bench.model.tolerance import Tolerance
from bench.user_code import theirs

_MOST_ELEMENTS = 2**40


@dataclass(eq=False)
class Declared:
    name: str
    dtype: np.dtype[Any]
    # A scratch array's may be a function of the GPU.
    shape: Any
    # An input's values, or the function that draws them.
    source: Array | Callable[[np.random.Generator], object] | None = None
    is_output: bool = False
    initial: Array | None = None
    tolerance: Tolerance = field(default_factory=Tolerance)

    @property
    def is_input(self) -> bool:
        return self.source is not None

    @property
    def has_shape(self) -> bool:
        return not callable(self.shape)

    @property
    def nbytes(self) -> int:
        return int(prod(self.shape)) * self.dtype.itemsize

    @property
    def description(self) -> str:
        return describe(self.dtype, self.shape)

    def shape_on(self, gpu: GpuFacts) -> tuple[int, ...]:
        return shape_of(gpu.resolve(self.shape))

    def draw(self, generator: np.random.Generator) -> Array:
        if isinstance(self.source, np.ndarray):
            return self.source
        values = values_of(self.name, self.source, generator)
        if (values.dtype, values.shape) != (self.dtype, self.shape):
            raise UsageError(
                f"The input {self.name} was {self.description}, and is "
                f"{describe(values.dtype, values.shape)} when it is drawn again. Its function "
                "must always return the same shape and type."
            )
        return values


@dataclass(frozen=True)
class ArrayHandle:
    """Stands for an array in a launch's arguments. `x[k:]` points into it, as with CuPy."""

    declared: Declared
    dtype: np.dtype[Any]
    # None for the whole array.
    part: tuple[int, ...] | None = None
    offset_bytes: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        if not self.declared.has_shape:
            raise UsageError(f"The shape of {self.declared.name} depends on the GPU.")
        return self.declared.shape if self.part is None else self.part

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def nbytes_on(self, gpu: GpuFacts) -> int:
        shape = self.declared.shape_on(gpu) if self.part is None else self.part
        return prod(shape) * self.dtype.itemsize

    def view(self, dtype: Any) -> Self:
        """The same bytes, for a kernel that takes them as another type."""
        with blaming():
            new = dtype_of(dtype)
            if new.itemsize == self.dtype.itemsize:
                return replace(self, dtype=new)
            if self.nbytes % new.itemsize:
                raise UsageError(f"{self.nbytes:,} bytes are no whole number of {new} elements.")
            return replace(self, dtype=new, part=(self.nbytes // new.itemsize,))

    def __getitem__(self, index: int | slice) -> Self:
        with blaming():
            rows, *rest = self.shape or (1,)
            if isinstance(index, slice) and index.step in (None, 1):
                first, end, _ = index.indices(rows)
                shape = (end - first, *rest)
            elif isinstance(index, int | np.integer):
                first, shape = whole_number(index, "The index", -rows, rows - 1) % rows, (*rest,)
            else:
                raise UsageError("A part of an array is one row, or a slice of rows with no step.")
            if prod(shape) <= 0:
                raise UsageError(f"This part of {self.declared.name} is empty.")
            skipped = first * prod(rest) * self.dtype.itemsize
            return replace(self, part=shape, offset_bytes=self.offset_bytes + skipped)

    def __repr__(self) -> str:
        return f"<array {self.declared.name} of {self.dtype}>"


def describe(dtype: np.dtype[Any], shape: tuple[int, ...]) -> str:
    return f"{dtype.name}[{', '.join(map(str, shape))}]"


def dtype_of(given: Any) -> np.dtype[Any]:
    try:
        # NumPy would take None, and Python's own float and int, as 64-bit types, which C does not.
        is_vague = not isinstance(given, np.dtype) and given in (None, float, int, "float", "int")
        dtype = None if is_vague else np.dtype(given)
    except (TypeError, ValueError):
        dtype = None
    if dtype is None or dtype.hasobject or not (is_numeric(dtype) or dtype.names):
        raise UsageError(f"{given!r} is no type for an array. Give one such as np.float32.")
    native: np.dtype[Any] = dtype if dtype.isnative else dtype.newbyteorder("=")
    return native


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return is_float(dtype) or dtype.kind in "biu"


def shape_of(given: Any) -> tuple[int, ...]:
    sizes = given if isinstance(given, tuple | list) else (given,)
    return tuple(whole_number(each, "A size in a shape", 1, _MOST_ELEMENTS) for each in sizes)


def values_of(name: str, source: Any, generator: np.random.Generator) -> Array:
    """Return a contiguous copy, so that nothing that the user does later can change it."""
    given = theirs(source, generator) if callable(source) else source
    try:
        values = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"The input {name} must be a NumPy array on the host: {error}") from None
    if not values.size or not (is_numeric(values.dtype) or values.dtype.names):
        found = f"a {type(given).__name__}" if values.size else "empty"
        raise UsageError(f"The input {name} must be an array of numbers, and is {found}.")
    return np.array(values, dtype_of(values.dtype), order="C")


def initial_values(given: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    try:
        values = np.broadcast_to(given, shape)
        with np.errstate(invalid="ignore"):
            converted = np.array(values, dtype, order="C")
        if dtype.kind in "biu" and not np.array_equal(converted, values):
            raise ValueError("its values do not fit the type")
    except (TypeError, ValueError, OverflowError) as error:
        raise UsageError(f"`initial` cannot fill {describe(dtype, shape)}: {error}.") from None
    return converted
