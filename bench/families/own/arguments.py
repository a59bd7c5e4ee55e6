"""Holds a launch's arguments to the compiled kernel's parameters.

The driver copies whatever bytes it is given, so a float64 where a float belongs would be read as
another number, without any error.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bench.errors import UsageError
from bench.families.own.arrays import ArrayHandle
from bench.families.own.task_table import TaskTable
from bench.formatting import counted
from bench.model.numerics import is_float, limits_of
from bench.model.plan import Argument, Parameter, Pointer

_POINTER_BYTES = 8
_Locate = Callable[[ArrayHandle | TaskTable], Pointer]


class _MismatchError(Exception):
    """Its argument is advice, or empty."""


def converted(
    kernel: str, arguments: Sequence[Any], parameters: Sequence[Parameter], locate: _Locate
) -> tuple[Argument, ...]:
    if len(arguments) != len(parameters):
        raise UsageError(
            f"{kernel} takes {counted(len(parameters), 'argument')}, and is given "
            f"{len(arguments)}. It takes: {', '.join(map(_wanted, parameters)) or 'nothing'}."
        )
    found = []
    for number, (argument, parameter) in enumerate(zip(arguments, parameters, strict=True), 1):
        try:
            found.append(_convert(argument, parameter, locate))
        except _MismatchError as advice:
            raise UsageError(
                f"Argument {number} of {kernel} is {_given(argument)}, but the kernel takes "
                f"{_wanted(parameter)}. {advice}".rstrip()
            ) from None
    return tuple(found)


def _convert(argument: Any, parameter: Parameter, locate: _Locate) -> Argument:
    if isinstance(argument, np.ndarray) and argument.size == 1 and parameter.kind != "pointer":
        argument = argument.reshape(-1)[0]
    if parameter.kind == "pointer":
        return _pointer(argument, parameter.dtype, locate)
    if parameter.kind == "struct":
        if isinstance(argument, tuple) and len(argument) * _POINTER_BYTES == parameter.nbytes:
            return tuple(_pointer(each, None, locate) for each in argument)
        if isinstance(argument, np.generic) and argument.nbytes == parameter.nbytes:
            return argument
        raise _MismatchError("Pass a NumPy record of that size, or a tuple of arrays.")
    return _number(argument, parameter)


def _pointer(argument: Any, pointee: str | None, locate: _Locate) -> Pointer:
    if argument is None:
        return None
    if isinstance(argument, TaskTable) and pointee is None:
        return locate(argument)
    if not isinstance(argument, ArrayHandle):
        is_array = hasattr(argument, "shape") and not isinstance(argument, np.generic)
        advice = "Declare it with `input`, and pass what that returns."
        raise _MismatchError(advice if is_array else "")
    if pointee and not may_point_to(np.dtype(pointee), argument.dtype):
        name = argument.declared.name
        raise _MismatchError(
            f"Make {name} an array of {pointee}. If the kernel is meant to read its raw bytes, "
            f'pass {name}.view("{pointee}").'
        )
    return locate(argument)


def may_point_to(pointee: np.dtype[Any], element: np.dtype[Any]) -> bool:
    """Bytes may point to anything, and integers may differ in their sign."""
    if pointee.kind in "biu" and element.kind in "biu":
        return pointee.itemsize == element.itemsize
    is_part = element.kind == "c" and pointee == np.finfo(element).dtype
    return pointee in (element, np.uint8) or is_part


def _number(argument: Any, parameter: Parameter) -> np.generic:
    """A plain Python number is converted if it fits. A NumPy scalar must have the right type."""
    dtype = np.dtype(parameter.dtype or f"i{parameter.nbytes}")
    if isinstance(argument, np.generic):
        is_integer = argument.dtype.kind in "biu" and parameter.kind == "integer"
        if argument.dtype != dtype and not (is_integer and argument.itemsize == dtype.itemsize):
            is_same_kind = is_integer or (is_float(argument.dtype) and is_float(dtype))
            advice = "Convert it, or pass a plain Python number."
            raise _MismatchError(advice if is_same_kind else "")
        if not is_integer or parameter.dtype is None:
            return argument
        argument = int(argument)
    if not isinstance(argument, int if parameter.kind == "integer" else int | float):
        raise _MismatchError("")
    if parameter.kind == "float":
        fits = not float(limits_of(dtype).max) < abs(argument) < np.inf
    elif dtype.kind == "b":
        fits = argument in (0, 1)
    else:
        fits = np.iinfo(dtype).min <= argument <= np.iinfo(dtype).max
    if not fits:
        raise _MismatchError("The value does not fit that type.")
    scalar: np.generic = dtype.type(float(argument) if parameter.kind == "float" else argument)
    return scalar


def _wanted(parameter: Parameter) -> str:
    if parameter.kind == "pointer":
        return f"a pointer to {parameter.dtype}" if parameter.dtype else "a pointer"
    return parameter.dtype or f"{counted(parameter.nbytes, 'byte')} of {parameter.kind}"


def _given(argument: Any) -> str:
    if isinstance(argument, ArrayHandle):
        return f"the {argument.dtype} array {argument.declared.name}"
    if isinstance(argument, np.generic):
        return f"the {argument.dtype.name} {argument}"
    if isinstance(argument, int | float):
        return f"the {type(argument).__name__} {argument}"
    return "None" if argument is None else f"of the type {type(argument).__name__}"
