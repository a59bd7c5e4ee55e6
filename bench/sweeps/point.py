"""Makes the work of one point, and measures it as `run` or `compare` would."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, cast

from bench.comparison.options import CheckOptions
from bench.comparison.work import Function, gathered, works_of
from bench.contract.registry import select_variants
from bench.devices.base import Device
from bench.devices.selection import require_real_gpu
from bench.errors import UsageError, unknown
from bench.families.own.case import WorkloadCase
from bench.families.own.workload import Workload
from bench.measure.case_run import run_case
from bench.measure.suite import checked_input, require_room
from bench.records.folder import CaseResult
from bench.records.summary import Settings

if TYPE_CHECKING:
    from bench.devices.cuda.device import CudaDevice

# The arguments of `compare` that describe the work, and so may differ from point to point.
POINT_OPTIONS = ("outputs", "reset", *(each.name for each in fields(CheckOptions)))
# Those of `run` that mean nothing to a callable, with the values that they have when left out.
_WORKLOAD_SETTINGS = {"variants": [], "seed": 0, "traces": "small", "keep_arrays": False}


class Point:
    """A swept function returns this to give one point its own arguments of `compare`.

    An example is `bench.Point(step, inputs=x)`. It takes the arguments of `compare`, except for
    `cold`, `rounds` and `batch`, which hold for a whole sweep.
    """

    def __init__(self, fn: Function | Mapping[str, Function], **options: object) -> None:
        for key in options:
            if key not in POINT_OPTIONS:
                advice = f"A Point takes {', '.join(POINT_OPTIONS)}."
                raise unknown("argument", key, POINT_OPTIONS, advice)
        self.fn, self.options = fn, options


def point_of(made: object) -> Point:
    if isinstance(made, Point):
        return made
    if isinstance(made, Mapping) or callable(made):
        return Point(made)
    kind = "None" if made is None else f"a {type(made).__name__}"
    raise UsageError(
        f"The swept function returned {kind}. It must return the work without calling it: a "
        "callable, a dict of callables, a bench.Point or a bench.Workload."
    )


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


@dataclass(frozen=True)
class PointRunner:
    device: Device
    settings: Settings
    # Arguments of `compare` that hold at every point, unless a `Point` replaces them.
    options: Mapping[str, object] = field(default_factory=dict)

    def measure(
        self, case: str, made: object, on_stage: Callable[[str], None]
    ) -> tuple[CaseResult, str | None]:
        """Return the result and, for a workload, the hash of its shape and input."""
        if isinstance(made, Workload):
            work = WorkloadCase(case, made)
            digest, variants = (
                self.checked_input(work),
                select_variants(work, self.settings.variants),
            )
            return run_case(work, variants, self.device, self.settings, on_stage), digest
        on_stage("timing")
        return self._compare(case, point_of(made)), None

    def checked_input(self, case: WorkloadCase) -> str:
        if self.options:
            raise UsageError(f"`{next(iter(self.options))}` is for callables, not for a workload.")
        case.require_variants(self.settings.variants)
        require_room(case, self.device)
        return checked_input(case, self.device, self.settings)

    def _compare(self, case: str, point: Point) -> CaseResult:
        for key, unset in _WORKLOAD_SETTINGS.items():
            if getattr(self.settings, key) != unset:
                raise UsageError(f"`{key}` is for a workload, not for callables.")
        options: dict[str, Any] = {**self.options, **point.options}
        works = works_of(point.fn, options.pop("outputs", None), options.pop("reset", None))
        if self.device.instruments is None:
            require_real_gpu("cpu", "compare")
        from bench.comparison.run import run_comparison

        gpu = cast("CudaDevice", self.device)
        return run_comparison(works, gpu, self.settings, CheckOptions(**options), case)
