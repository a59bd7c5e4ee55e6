"""The axes of a sweep, from Python or from `--axis`, and the points that they span."""

import ast
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product
from math import prod
from typing import Any

import msgspec
import numpy as np

from bench.errors import UsageError, unknown
from bench.records.sweep_record import (
    HASH_LENGTH,
    LARGEST_NUMBER,
    MAX_LABEL_LENGTH,
    MAX_POINTS,
    AxisName,
    Coordinates,
    Label,
    case_name,
    short_hash,
)
from bench.redaction import without_folders

AXIS_FORM = "NAME=VALUE,VALUE,..."
_WORDS = {"true": True, "false": False, "none": None}

# Each value of an axis, after the label that tables and files show for it.
Axis = list[tuple[Label, object]]


@dataclass(frozen=True)
class GridPoint:
    case: str
    coordinates: Coordinates
    arguments: dict[str, object]


def axis_of(name: str, given: object) -> Axis:
    """`given` is a list of values, a dict of them by their labels, or a single value."""
    try:
        msgspec.convert(name, AxisName)
    except msgspec.ValidationError:
        raise UsageError(f"'{name}' cannot name an axis. Give a parameter's name.") from None
    pairs: Iterable[tuple[object, object]]
    if isinstance(given, Mapping):
        pairs = given.items()
    elif isinstance(given, Iterable) and not isinstance(given, str | bytes):
        pairs = ((each, each) for each in map(_as_python, given))
    else:
        pairs = [(given, _as_python(given))]
    found: dict[str, tuple[Label, object]] = {}
    for count, (key, value) in enumerate(islice(pairs, MAX_POINTS + 1), start=1):
        if count > MAX_POINTS:
            raise UsageError(f"The axis {name} has over {MAX_POINTS:,} values, which is the limit.")
        label = label_of(key)
        _, first = found.setdefault(str(label), (label, value))
        if first is not value and not (type(value) in (int, float, str) and first == value):
            raise UsageError(
                f"Two values of the axis {name} would both be shown as {label}. Give a dict that "
                f"names them, as in {name}={{'small': ..., 'large': ...}}."
            )
    if not found:
        raise UsageError(f"The axis {name} has no values.")
    return list(found.values())


def parse_axes(options: Sequence[str]) -> dict[str, Axis]:
    axes: dict[str, Axis] = {}
    for option in options:
        name, equals, values = (part.strip() for part in option.partition("="))
        if not (equals and name and values):
            raise UsageError(f"--axis '{option}' should read {AXIS_FORM}, as in n=1024,4096.")
        if name in axes:
            raise UsageError(f"--axis {name} is given twice. Give all its values at once.")
        if values[0] + values[-1] in ("[]", "()"):
            values = values[1:-1]
        if re.search(r"[][(){}]", values):
            raise UsageError(
                f"--axis {name} has brackets among its values. Give plain numbers or words, and "
                "an axis for each number of a shape."
            )
        texts = filter(None, map(str.strip, values.split(",")))
        axes[name] = axis_of(name, [_parse_value(name, text) for text in texts])
    return axes


def grid(name: str, axes: Mapping[str, Axis]) -> list[GridPoint]:
    """Return every combination of values. The last axis changes fastest."""
    if not axes:
        raise UsageError("A sweep needs an axis, as in bench.sweep(make, batch=[1, 2, 4]).")
    if (count := prod(map(len, axes.values()))) > MAX_POINTS:
        raise UsageError(f"The axes span {count:,} points, and the limit is {MAX_POINTS:,}.")
    points = []
    for chosen in product(*axes.values()):
        labels, values = zip(*chosen, strict=True)
        coordinates = dict(zip(axes, labels, strict=True))
        arguments = dict(zip(axes, values, strict=True))
        points.append(GridPoint(case_name(name, coordinates), coordinates, arguments))
    return points


def parameters_of(make: Callable[..., object]) -> tuple[list[str], bool]:
    """Return the keywords that `make` names, and whether it takes any other too."""
    try:
        parameters = inspect.signature(make).parameters.values()
    except ValueError:  # a compiled function may not say
        return [], True
    by_keyword = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    names = [each.name for each in parameters if each.kind in by_keyword]
    return names, any(each.kind is each.VAR_KEYWORD for each in parameters)


def require_takes(make: object, name: str, axes: Iterable[str]) -> None:
    if not callable(make):
        raise UsageError(
            f"{name} is a {type(make).__name__}. A sweep needs the function that makes the work, "
            "with a parameter for each axis."
        )
    names, takes_any = parameters_of(make)
    for axis in axes:
        if axis not in names and not takes_any:
            advice = (
                f"{name} takes {', '.join(names)}."
                if names
                else f"{name} takes no parameter. A sweep needs a function that takes {axis}, "
                "makes the arrays for it, and returns the work."
            )
            raise unknown("axis", axis, names, advice)
    try:
        inspect.signature(make).bind(**dict.fromkeys(axes))
    except TypeError as error:
        raise UsageError(f"{name} cannot be called with these axes alone: {error}.") from None
    except ValueError:
        return


def _as_python(value: object) -> object:
    """The elements of a NumPy array become plain numbers, which every library takes as sizes."""
    return value.item() if isinstance(value, np.generic) else value


def label_of(value: Any) -> Label:
    value = _as_python(value)
    if type(value) is bool or (type(value) in (int, float) and abs(value) <= LARGEST_NUMBER):
        number: Label = value
        return number
    text = str(getattr(value, "__name__", value))
    # An address differs from run to run, and so would the name of the case.
    if not isinstance(value, str) and ("\n" in text or " at 0x" in text):
        text = type(value).__name__
    text = without_folders(text).encode(errors="replace").decode()
    if len(text) <= MAX_LABEL_LENGTH:
        return text
    return f"{text[: MAX_LABEL_LENGTH - HASH_LENGTH - 1]}~{short_hash(text)}"


def _parse_value(axis: str, text: str) -> object:
    if text in ("...", "\N{HORIZONTAL ELLIPSIS}") or re.fullmatch(r"\d+(\.\.+|:)[\d:]+", text):
        raise UsageError(f"--axis {axis} has '{text}'. Write out every value, as in {axis}=1,2,4.")
    if re.fullmatch(r"0\d+", text):
        raise UsageError(
            f"--axis {axis} has the value '{text}'. Commas separate the values, so write numbers "
            "without them and without leading zeros, as in 1024."
        )
    if re.fullmatch(r"[\d.]+([\s;]+[\d.]+)+", text):
        raise UsageError(f"--axis {axis} has the value '{text}'. Separate values with commas.")
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text
    # 1e6 is a way to write a size, and 1.0 is not.
    if isinstance(value, float) and value.is_integer() and "e" in text.lower():
        return int(value)
    return value if type(value) in (int, float, str) else text
