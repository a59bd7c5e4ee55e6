"""Goes through the points of a sweep. Each is made, measured, saved and freed before the next."""

import dataclasses
import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, cast

from msgspec.structs import replace

from bench.comparison.out_of_memory import release_cached_memory
from bench.devices.base import Device
from bench.errors import BenchError, MachineError, UsageError
from bench.families.own.case import WorkloadCase
from bench.families.own.workload import Workload
from bench.formatting import listed
from bench.measure.resuming import changed_conditions, changed_work
from bench.measure.suite import OnStage, new_summary
from bench.publish.sweeps.lines import crossovers_of
from bench.records.files import hash_bytes, hash_file
from bench.records.folder import CaseResult
from bench.records.summary import Summary
from bench.records.sweep_record import PointFailure, SweepRecord, spelled_point
from bench.sweeps.axes import Axis, GridPoint, grid, require_takes
from bench.sweeps.failures import failure_of
from bench.sweeps.point import PointRunner
from bench.sweeps.python_sources import changed_modules, noting_modules
from bench.user_code import theirs

if TYPE_CHECKING:
    from bench.devices.cuda.device import CudaDevice


@dataclass(frozen=True)
class Swept:
    """A function that makes work, and the points at which it is called."""

    name: str
    make: Callable[..., object]
    points: Sequence[GridPoint]
    # The hash of the Python files that define it.
    sha256: str
    # The command's options that `make` applies, in words.
    options: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls, name: str, make: Callable[..., object], axes: Mapping[str, Axis], files: Sequence[Path]
    ) -> "Swept":
        require_takes(make, name, axes)
        return cls(
            name, make, grid(name, axes), hash_bytes("".join(map(hash_file, files)).encode())
        )

    def made_at(self, point: GridPoint) -> object:
        return theirs(partial(self.make, **point.arguments))


class SweepRun:
    """Its results go to the suite's loop, which adds them to `summary` and saves them."""

    def __init__(
        self, sweeps: Sequence[Swept], runner: PointRunner, resumed: Summary | None = None
    ) -> None:
        self._sweeps, self._runner, self._is_resumed = sweeps, runner, resumed is not None
        self.summary = resumed or self._new_summary()
        self._records = {each.name: each for each in self.summary.sweeps}
        self._last_error: BaseException | None = None

    def changes(self) -> Iterator[str]:
        """Say what keeps it from being resumed. One run must not mix two versions of the work."""
        stored, asked = self.summary, self._new_summary()
        if stored.points != asked.points:
            yield "it began with other points. Give the same functions and the same --axis options"
        asked.settings.cases = dict(stored.settings.cases)
        yield from changed_conditions(stored, asked)
        for swept in self._sweeps:
            record = self._records[swept.name]
            for option in record.options | dict(swept.options):
                before, now = (each.options.get(option, "unset") for each in (record, swept))
                if before != now:
                    yield f"it began with {option} {before}, not {now}"
            finished = [point for point in swept.points if point.case in stored.cases]
            for point in finished:
                if not stored.cases[point.case].is_comparison:
                    yield from self._changed_workload(point.case, swept.made_at(point), asked)
                elif not record.modules:
                    yield "it does not say which Python modules it ran"
            if record.modules and finished:
                # Making a point loads the options' files, and sets the path for other imports.
                swept.made_at(finished[0])
                if changed := changed_modules(record.modules):
                    yield f"the source of {listed(changed, 3)} has changed"

    def _changed_workload(self, name: str, work: object, asked: Summary) -> Iterator[str]:
        if not isinstance(work, Workload):
            yield f"{name} was a workload, and is none now"
            return
        case = WorkloadCase(name, work)
        asked.settings.cases[name] = self._runner.checked_input(case)
        yield from changed_conditions(self.summary, asked)
        yield from changed_work(self.summary, case, self._runner.device)

    def results(
        self,
        on_stage: OnStage = lambda case, stage: None,
        on_case: Callable[[CaseResult], None] = lambda case: None,
    ) -> Iterator[CaseResult | None]:
        """None stands for a point that failed.

        A new sweep measures up to its first result at once. If there is none, this raises the last
        point's error, before the caller has made a folder.
        """
        results = self._results(on_stage, on_case)
        first = [] if self._is_resumed else list(islice(results, 1))
        # It is raised out here, since a generator would turn a StopIteration into another error.
        if self._last_error:
            self._raise(self._last_error)
        return chain(first, results)

    def _results(
        self, on_stage: OnStage, on_case: Callable[[CaseResult], None]
    ) -> Iterator[CaseResult | None]:
        unfinished, device = set(self.summary.unfinished), self._runner.device
        todo = [(s, point) for s in self._sweeps for point in s.points if point.case in unfinished]
        if self._is_resumed:
            # The point that was in progress may have hung or killed the process, and would again.
            todo = todo[1:] + todo[:1]
        has_begun = self._is_resumed
        for number, (swept, point) in enumerate(todo, start=1):
            is_last_chance = not has_begun and number == len(todo)
            result = self._measure(swept, point, partial(on_stage, point.case), is_last_chance)
            is_usable = result is not None or _is_usable(device)
            has_begun = has_begun or result is not None or not is_usable
            if result:
                on_case(result)
                yield dataclasses.replace(result, summarise=_add_crossovers)
            elif has_begun:
                yield None
            if not is_usable:
                return
            _free_unused_memory(device)

    def _new_summary(self) -> Summary:
        records = [
            SweepRecord(
                swept.name,
                {point.case: point.coordinates for point in swept.points},
                options=dict(swept.options),
            )
            for swept in self._sweeps
        ]
        # A workload's own hash replaces this one once it has been made.
        cases = {point.case: swept.sha256 for swept in self._sweeps for point in swept.points}
        if len(set(map(str.casefold, cases))) < sum(len(each.points) for each in self._sweeps):
            raise UsageError("Two swept functions have the same name. Rename one.")
        summary = new_summary(self._runner.device, replace(self._runner.settings, cases=cases))
        summary.sweeps = records
        return summary

    def _measure(
        self, swept: Swept, point: GridPoint, on_stage: Callable[[str], None], is_last_chance: bool
    ) -> CaseResult | None:
        record = self._records[swept.name]
        on_stage("building")
        try:
            made = swept.made_at(point)
            with nullcontext() if isinstance(made, Workload) else noting_modules(record.modules):
                result, digest = self._runner.measure(point.case, made, on_stage)
        except (Exception, SystemExit) as error:
            record.failures[point.case] = failure_of(error)
            self._last_error = error if is_last_chance else None
            return None
        self.summary.settings.cases[point.case] = digest or swept.sha256
        return result

    def _raise(self, error: BaseException) -> NoReturn:
        failure = failure_of(error)
        # A library's error for a lack of memory would count as a mistake in the user's code.
        if failure.kind == "machine":
            raise MachineError("\n".join([failure.reason, *self._notes(failure)])) from error
        for note in self._notes(failure):
            error.add_note(note)
        raise error

    def _notes(self, last: PointFailure) -> Iterator[str]:
        """Add to the last point's error what became of the others."""
        points, failures = self.summary.points, self.summary.failed_points
        if len(points) > 1:
            yield f"None of the {len(points):,} points could be measured. This is the last's error."
        first_with: dict[str, str] = {}
        for case, failure in failures.items():
            first_with.setdefault(failure.reason, case)
        for reason in [each for each in first_with if each != last.reason][:3]:
            yield f"At {spelled_point(points[first_with[reason]])}: {reason}"


def _add_crossovers(summary: Summary) -> None:
    for sweep in summary.sweeps:
        sweep.crossovers = crossovers_of(summary, sweep)


def _is_usable(device: Device) -> bool:
    """After a kernel has faulted, every call to the GPU fails until the process ends."""
    if device.instruments is None:
        return True
    from cuda.bindings import driver as cu

    from bench.devices.cuda.driver import checked
    from bench.watchdog import waiting

    try:
        with waiting():
            checked(cu.cuCtxSynchronize())
    except BenchError:
        return False
    return True


def _free_unused_memory(device: Device) -> None:
    """The libraries keep what a point has freed, in blocks of sizes that the next cannot use."""
    if device.instruments is None:
        return
    gc.collect()
    gpu = cast("CudaDevice", device)
    release_cached_memory(gpu.backend.stream_object(gpu.stream.handle))
