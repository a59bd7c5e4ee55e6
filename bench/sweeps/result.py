"""`bench.sweep`, and what it returns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from bench.comparison.result import Comparison
from bench.comparison.work import name_for
from bench.devices import selection
from bench.devices.base import Device
from bench.errors import UsageError, unknown
from bench.families.own.result import Measurement, measurement_of
from bench.measure.request import settings_of
from bench.measure.suite import run_suite
from bench.publish.decision.of_case import Decision
from bench.publish.decision.of_sweep import Change, changes_of, decisions_of
from bench.publish.document import Block, Picture
from bench.publish.render.html import to_html_fragment
from bench.publish.result import UnsavedRun
from bench.publish.sweeps.lines import Line, lines_of
from bench.records.fields import as_name
from bench.records.folder import CaseResult, require_unused
from bench.records.summary import Summary
from bench.records.sweep_record import Coordinates, Crossover, Size, spelled_point
from bench.sweeps.axes import axis_of, label_of, parameters_of
from bench.sweeps.failures import problems
from bench.sweeps.point import POINT_OPTIONS, PointRunner
from bench.sweeps.run import SweepRun, Swept

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SETTINGS = ("cold", "rounds", "batch", "variants", "seed", "traces", "keep_arrays")
_OPTIONS = ("device", "out", *_SETTINGS, *POINT_OPTIONS)


class Sweep(UnsavedRun):
    """`crossover` and `pays_up_to` are of the first line. `line` finds another."""

    @property
    def points(self) -> list[Coordinates]:
        """The points that were measured. `at(**point)` gives the result of one."""
        return [self.summary.points[case.name] for case in self._cases]

    def at(self, **values: object) -> Comparison | Measurement:
        """Return what `compare` or `run` would have, for the one point with these values."""
        points, record = self.summary.points, self.summary.sweeps[0]
        found = [case for case, point in points.items() if _matches(point, values, record.axes)]
        if len(found) != 1:
            raise UsageError(f"{len(found)} points have {values}. Name exactly one.")
        for case in self._cases:
            if case.name == found[0]:
                begun = self._begun_with_only(case.name)
                if case.record.is_comparison:
                    return Comparison(begun, case, next(iter(case.graph_nodes)))
                return measurement_of(begun, case)
        label = spelled_point(points[found[0]])
        raise UsageError(f"{label} was not measured. {self.failures[label]}")

    @property
    def failures(self) -> dict[str, str]:
        """Why each point that was not measured, or whose work is wrong, did not pass."""
        return {point: problem.reason for point, problem in problems(self.summary)}

    @property
    def decisions(self) -> list[tuple[Coordinates, Decision]]:
        """Each point at which work was timed and shown to be right, with what wins there."""
        record = self.summary.sweeps[0]
        found = decisions_of(self.summary, record)
        return [(record.points[case], decision) for case, decision in found.items()]

    @property
    def changes(self) -> list[Change]:
        """The sizes between which the winner changes."""
        record = self.summary.sweeps[0]
        return list(changes_of(record, decisions_of(self.summary, record)))

    @property
    def lines(self) -> list[Line]:
        """A line for each callable or variant, and each combination of the other axes."""
        return lines_of(self.summary, self.summary.sweeps[0])

    def line(self, name: str | None = None, /, **values: object) -> Line:
        """Return the first line of this callable or variant with these values on the other axes."""
        if not (lines := self.lines):
            raise UsageError(
                "This sweep has no lines. They need an axis of numbers, and verified work that was "
                "timed both as plain calls and as a graph."
            )
        for line in lines:
            if name in (None, line.variant) and _matches(line.fixed, values, list(line.fixed)):
                return line
        raise UsageError(f"There is no such line. There are: {'; '.join(map(str, lines))}.")

    @property
    def pays_up_to(self) -> Size | None:
        return self.line().pays_up_to

    @property
    def crossover(self) -> Crossover | None:
        return self.line().crossover

    def figure(self) -> "Figure":
        """Return the chart as a Matplotlib figure."""
        from bench.publish.figures.page_layout import house_style

        with house_style():
            for _, draw in self._charts():
                figure: Figure = draw().figure
                return figure
        raise UsageError("This sweep has no timings, so there is nothing to draw.")

    def _repr_html_(self) -> str:
        from bench.publish.figures.page_layout import house_style

        with house_style():
            charts: list[Block] = [
                Picture(title, draw().encode("svg")) for title, draw in self._charts()
            ]
        return to_html_fragment([*self.blocks(), *charts])

    def _begun_with_only(self, case: str) -> Summary:
        settings = replace(self._begun.settings, cases={case: self._begun.settings.cases[case]})
        return replace(self._begun, settings=settings, sweeps=[])

    def _charts(self) -> Iterator[tuple[str, Callable[[], Any]]]:
        from bench.publish.cases.disturbances import Disturbance
        from bench.publish.cases.run_view import origin
        from bench.publish.figures.page_layout import Source
        from bench.publish.figures.sweep_chart import sweep_charts

        summary = self.summary
        source = Source(origin(summary), Disturbance.of(*summary.timing_cases.values()).sentences)
        for chart in sweep_charts({"": summary}, summary.timing_cases):
            yield chart.title, partial(chart.draw, chart.title, source)


def sweep(make: Callable[..., object], /, **keywords: Any) -> Sweep:
    """Measures the work that `make` returns, at every combination of the values given.

    make: takes a value of each axis by keyword, makes the arrays for it, and returns a callable, a
        dict of callables, a `bench.Point` or a `bench.Workload`.
    keywords: each that `make` takes is an axis, with a list of values or a dict of them by name.
        Any other is an option: those of `compare` for callables, those of `run` for workloads,
        `device`, and `out`, a folder into which each point is saved as soon as it is measured.

    A point that fails is listed in the result's `failures`, and the others are measured. If no
    point can be measured, it raises the error of the last.
    """
    name = as_name(name_for(make))
    axes, options = _axes_and_options(make, keywords)
    labelled = {axis: axis_of(axis, values) for axis, values in axes.items()}
    swept = Swept.of(name, make, labelled, _files_of(make))
    if isinstance(options.get("variants"), str):
        options["variants"] = [options["variants"]]
    settings = settings_of(**{key: options.pop(key) for key in _SETTINGS if key in options})
    settings.variants = sorted(set(settings.variants))
    folder = options.pop("out", None)
    if out := None if folder is None else Path(folder).expanduser():
        require_unused(out)
    # First, so that `make` finds the chosen GPU current.
    device = _open(str(options.pop("device", "auto")), settings.seed)
    run = SweepRun([swept], PointRunner(device, settings, options))
    begun, cases = deepcopy(run.summary), list[CaseResult]()
    results = run.results(on_case=cases.append)
    if out:
        run_suite(run.summary, results, out, is_resumed=False)
    else:
        for result in filter(None, results):
            result.add_to(run.summary)
    return Sweep(replace(begun, settings=run.summary.settings, sweeps=run.summary.sweeps), cases)


def _axes_and_options(
    make: object, keywords: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """`batch` and `seed` are options too, so the parameters of `make` decide."""
    names, takes_any = parameters_of(make) if callable(make) else ([], True)
    axes, options = {}, {}
    for key, value in keywords.items():
        is_list_of_numbers = key in ("batch", "rounds", "seed") and isinstance(value, Iterable)
        if key in names or is_list_of_numbers or (key not in _OPTIONS and (takes_any or not names)):
            axes[key] = value
        elif key in _OPTIONS:
            options[key] = value
        else:
            advice = f"{name_for(make)} takes {', '.join(names)}."
            raise unknown("axis or option", key, [*names, *_OPTIONS], advice)
    return axes, options


def _files_of(make: object) -> list[Path]:
    """A function from a notebook has none."""
    file = Path(getattr(make, "__globals__", {}).get("__file__") or "")
    return [file] if file.is_file() else []


def _open(choice: str, seed: int) -> Device:
    if choice == "auto" and selection.has_nvidia_gpu():
        return selection.open_real_gpu(choice, "sweep")
    return selection.open_device(choice, seed)


def _matches(point: Coordinates, values: dict[str, object], axes: Sequence[str]) -> bool:
    for axis in values:
        if axis not in axes:
            raise unknown("axis", axis, axes, f"There are: {', '.join(axes) or 'none'}.")
    return all(point[axis] == label_of(value) for axis, value in values.items())
