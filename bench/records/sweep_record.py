"""What a summary stores of a sweep. Each of its points is an ordinary case of the run."""

import re
from typing import Annotated, Literal, cast

from msgspec import Meta, Struct

from bench.records.fields import Name, as_name
from bench.records.files import hash_bytes

MAX_POINTS = 1000
MAX_LABEL_LENGTH = 60
LARGEST_NUMBER = 10**18
_LONGEST_CASE_NAME, HASH_LENGTH = 60, 8
# Labels of this form differ even on a file system that ignores case.
_PLAIN_LABEL = re.compile(r"[a-z0-9_]+|\d+\.\d+", re.ASCII)

AxisName = Annotated[str, Meta(pattern=r"^[^\W\d]\w{0,39}\Z")]
Size = (
    Annotated[int, Meta(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER)]
    | Annotated[float, Meta(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER)]
)
# A value of an axis, or the name of a value that JSON cannot hold.
Label = Size | bool | Annotated[str, Meta(max_length=MAX_LABEL_LENGTH)]
Coordinates = dict[AxisName, Label]


class PointFailure(Struct):
    """Why a point has no case."""

    # "check": it was refused, or a kernel faulted. "error": the user's code or input is at fault.
    # "machine": memory, or something else that the machine lacks.
    kind: Literal["check", "error", "machine"]
    reason: str


class Crossover(Struct):
    """The verdict on a graph changes somewhere between two measured sizes."""

    variant: Name
    # The values of the other axes.
    fixed: Coordinates
    below: Size
    above: Size
    # Whether the graph is faster at `below` and not at `above`. If not, the reverse holds.
    pays_below: bool


class SweepRecord(Struct):
    name: Name
    # Every point that was asked for, by the name of its case.
    points: Annotated[dict[Name, Coordinates], Meta(min_length=1, max_length=MAX_POINTS)]
    failures: dict[Name, PointFailure] = {}
    crossovers: list[Crossover] = []
    # For `--resume`, in a sweep of callables: the command's options, and the hash of each of the
    # user's Python modules.
    options: dict[str, str] = {}
    modules: dict[str, str] = {}

    def __post_init__(self) -> None:
        if not self.axes or any(set(each) != set(self.axes) for each in self.points.values()):
            raise ValueError("every point of a sweep must have a value on each of its axes")
        if not self.failures.keys() <= self.points.keys():
            raise ValueError("a failure of a sweep must be that of one of its points")

    @property
    def axes(self) -> list[str]:
        return list(next(iter(self.points.values())))

    @property
    def size_axis(self) -> str | None:
        """The first axis that has several values, all of them numbers."""
        for axis in self.axes:
            values = [point[axis] for point in self.points.values()]
            if all(type(each) in (int, float) for each in values) and len(set(values)) > 1:
                return axis
        return None

    def along_size(self) -> list[tuple[Coordinates, dict[Size, str]]]:
        """Return each combination of the other axes, with its cases from the smallest size up."""
        if (axis := self.size_axis) is None:
            return []
        groups: dict[str, tuple[Coordinates, dict[Size, str]]] = {}
        for case, point in self.points.items():
            fixed = {other: point[other] for other in self.axes if other != axis}
            # As text, since 1 and True are two values of an axis.
            _, cases = groups.setdefault(str(fixed), (fixed, {}))
            cases[cast("Size", point[axis])] = case
        return [(fixed, dict(sorted(cases.items()))) for fixed, cases in groups.values()]


def spelled_point(coordinates: Coordinates) -> str:
    return " ".join(f"{axis}={label}" for axis, label in coordinates.items())


def case_name(name: str, coordinates: Coordinates) -> str:
    """The name depends on this point alone, so `diff` finds it in a sweep over other values."""
    labels = {axis: str(coordinates[axis]) for axis in sorted(coordinates)}
    whole = ".".join([name, *(f"{axis}-{label}" for axis, label in labels.items())])
    if len(whole) <= _LONGEST_CASE_NAME and all(map(_PLAIN_LABEL.fullmatch, labels.values())):
        return whole
    return f"{as_name(whole)}-{short_hash(repr((name, labels)))}"


def short_hash(text: str) -> str:
    return hash_bytes(text.encode(errors="replace"))[:HASH_LENGTH]
