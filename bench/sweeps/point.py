"""Makes the work of one point, and measures it as `run` or `compare` would."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from msgspec.structs import replace

from bench.comparison.options import CheckOptions
from bench.comparison.work import Function, works_of
from bench.contract.registry import select_variants
from bench.devices.base import Device
from bench.devices.selection import require_real_gpu
from bench.errors import UsageError, unknown
from bench.families.own.case import WorkloadCase
from bench.families.own.workload import Workload
from bench.measure.case_run import run_case
from bench.measure.request import Request
from bench.measure.suite import begin_summary
from bench.records.folder import CaseResult
from bench.records.summary import Settings, Summary

if TYPE_CHECKING:
    from bench.devices.cuda.device import CudaDevice

# The arguments of `compare` that describe the work, and so may differ from point to point.
POINT_OPTIONS = ("outputs", "reset", *(each.name for each in fields(CheckOptions)))
# Those of `run` that mean nothing to a callable, with the values that they have when left out.
_WORKLOAD_SETTINGS = {"variants": [], "seed": 0, "traces": "small", "keep_arrays": False}


class Point:
    """What `make` returns where arguments of `compare` belong to one point of a sweep.

    As in `bench.Point(step, inputs=x)`. It takes the arguments of `compare`, except for `cold`,
    `rounds` and `batch`, which hold for a whole sweep.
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


@dataclass(frozen=True)
class PointRunner:
    device: Device
    settings: Settings
    # Arguments of `compare` that hold at every point, unless a `Point` replaces them.
    options: Mapping[str, object] = field(default_factory=dict)

    def measure(
        self, case: str, made: object, on_stage: Callable[[str], None]
    ) -> tuple[CaseResult, str | None]:
        """The case and, of a workload, the hash of its shape and input."""
        if isinstance(made, Workload):
            return self._run(WorkloadCase(case, made), on_stage)
        on_stage("timing")
        return self._compare(case, point_of(made)), None

    def require_unchanged(self, case: str, work: object, stored: Summary, out: Path) -> None:
        """Raises UsageError unless the stored case is what this workload would give today."""
        if not isinstance(work, Workload):
            raise UsageError(f"Cannot resume {out}: {case} was a workload, and is none now.")
        settings = replace(stored.settings, cases={case: stored.settings.cases[case]})
        alone = replace(stored, settings=settings, cases={case: stored.cases[case]})
        request = Request([WorkloadCase(case, work)], self.settings, out, alone, [])
        begin_summary(request, self.device)

    def _run(self, case: WorkloadCase, on_stage: Callable[[str], None]) -> tuple[CaseResult, str]:
        if self.options:
            raise UsageError(f"`{next(iter(self.options))}` is for callables, not for a workload.")
        case.require_variants(self.settings.variants)
        begun = begin_summary(Request([case], self.settings, None, None, []), self.device)
        variants = select_variants(case, self.settings.variants)
        result = run_case(case, variants, self.device, self.settings, on_stage)
        return result, begun.settings.cases[case.name]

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
