"""What the commands require of the functions that they sweep."""

from collections.abc import Callable, Mapping
from typing import Any

from bench.comparison.work import gathered
from bench.errors import UsageError
from bench.families.own.workload import Workload
from bench.sweeps.point import Point, point_of


def making_workloads(name: str, make: Callable[..., object]) -> Callable[..., Workload]:
    def make_workload(**values: object) -> Workload:
        if isinstance(made := make(**values), Workload):
            return made
        kind = "None" if made is None else f"a {type(made).__name__}"
        is_compared = callable(made) or isinstance(made, Mapping | Point)
        advice = " Sweep callables with `compare --axis`." if is_compared else ""
        raise UsageError(f"{name} returns {kind}, where a bench.Workload is needed.{advice}")

    return make_workload


def together(made: Mapping[str, Any]) -> Point:
    """One function's callable keeps its own name. Those of several take their functions' names."""
    if any(isinstance(each, Workload) for each in made.values()):
        raise UsageError("The function returns a bench.Workload. Sweep that with `run --axis`.")
    points = {name: point_of(each) for name, each in made.items()}
    if len(points) == 1:
        return next(iter(points.values()))
    functions = gathered((name, point.fn) for name, point in points.items())
    options: dict[str, object] = {}
    for point in points.values():
        for key, value in point.options.items():
            if key != "inputs" and options.setdefault(key, value) is not value:
                raise UsageError(
                    f"Two of the functions give `{key}`. Write one that returns a bench.Point "
                    "with a dict of the callables."
                )
    # Each callable is charged only for the inputs that it reaches.
    if inputs := [each.options["inputs"] for each in points.values() if "inputs" in each.options]:
        options["inputs"] = lambda: [each() if callable(each) else each for each in inputs]
    return Point(functions, **options)
