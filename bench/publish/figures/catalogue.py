"""Which figures one run or several together can give, and what they lack for the others."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial

from bench.contract.problem import TIMED_FIXTURE
from bench.errors import UsageError, unknown
from bench.formatting import listed
from bench.model.modes import GRAPH
from bench.publish.cases.side_by_side import LabelledRun
from bench.publish.figures.chrome_trace import chrome_trace
from bench.publish.figures.drawing import Drawing
from bench.publish.figures.page_layout import Source
from bench.publish.figures.style import RUN_COLOURS
from bench.publish.figures.timelines import Lanes, Launch, timeline_figure
from bench.publish.figures.timing_figures import TimingFigures
from bench.publish.publication import FigureSet
from bench.records.files import trace_file
from bench.records.saved_run import SavedRun
from bench.records.summary import SUMMARY_FILE, Summary

MAX_RUNS = len(RUN_COLOURS)


def run_figures(run: SavedRun, patterns: Sequence[str] = (), mode: str = "graph") -> FigureSet:
    run.require_unchanged_summary()
    summary = run.summary
    cases = _chosen_cases(list(summary.cases | summary.timing_cases), patterns)
    left_out = list(_unmeasured(summary))
    launches = _read_launches(run, cases, mode, left_out)
    timed = TimingFigures([LabelledRun(run.name, run)], cases)
    if not timed.cases:
        why = "an emulated run has" if summary.emulated else "these cases have"
        left_out.append(f"Completion, ratios, breakdown and bandwidth: {why} no timings.")
    drawings = timed.drawings
    for case, traced in launches.items():
        drawings += _timelines(case, traced, mode, timed.source([case]), summary.emulated)
    exports = (
        (f"{case}/{each.record.file.removesuffix('.csv')}.json", chrome_trace(each, summary))
        for case, traced in launches.items()
        for each in traced
    )
    return FigureSet(drawings, [*left_out, *timed.left_out], exports)


def overlaid_figures(runs: Sequence[LabelledRun], patterns: Sequence[str] = ()) -> FigureSet:
    if len(runs) > MAX_RUNS:
        raise UsageError(f"A chart holds at most {MAX_RUNS} runs, and this command names more.")
    for label, run in runs:
        run.require_unchanged_summary()
        if run.summary.emulated or not run.summary.timing_cases:
            raise UsageError(f"{label} has no timings to draw beside those of another run.")
    every = dict.fromkeys(case for _, run in runs for case in run.summary.timing_cases)
    found = TimingFigures(runs, _chosen_cases(list(every), patterns))
    left_out = [f"{label}: {said}" for label, run in runs for said in _unmeasured(run.summary)]
    if differing := [case.first.name for case in found.cases if case.title != case.first.name]:
        left_out.append(
            f"A shared panel for {listed(dict.fromkeys(differing), 3)}: the shape or type differs "
            "between the runs, so each is drawn apart."
        )
    return FigureSet(found.drawings, [*left_out, *found.left_out], iter(()))


def _read_launches(
    run: SavedRun, cases: Sequence[str], mode: str, left_out: list[str]
) -> dict[str, list[Launch]]:
    launches: dict[str, list[Launch]] = {}
    unsaved: dict[str, None] = {}
    # The emulator runs all modes alike, and traces only one.
    traced_mode = GRAPH.name if run.summary.emulated else mode
    for record in run.summary.traces:
        if record.case not in cases or not record.is_of(traced_mode, TIMED_FIXTURE):
            continue
        if record.saved and run.has_evidence(record.case):
            run.require_unchanged([trace_file(record.case, record.file)])
            launches.setdefault(record.case, []).append(Launch(record, run.trace(record)))
        else:
            unsaved[record.case] = None
    if unsaved:
        why = (
            "their traces were not saved, but `run --traces all` would save them"
            if all(map(run.has_evidence, unsaved))
            else "a summary alone has no task traces"
        )
        left_out.append(f"Task timelines of {listed(unsaved, 3)}: {why}.")
    return launches


def _timelines(
    case: str, launches: Sequence[Launch], mode: str, source: Source, emulated: bool
) -> Iterator[Drawing]:
    inputs = [SUMMARY_FILE, *(trace_file(case, each.record.file) for each in launches)]
    nouns: dict[Lanes, str] = {"sm": "SM"}
    if any(each.trace.graph.has_groups for each in launches):
        nouns["group"] = launches[0].trace.graph.group
    for lanes, noun in nouns.items():
        title = f"{'Task order' if emulated else 'Tasks'} by {noun}: {case}, {mode} mode"
        draw = partial(timeline_figure, title, source, launches, lanes, emulated)
        yield Drawing(f"timeline-{noun.lower()}-{case}", title, inputs, draw)


def _unmeasured(summary: Summary) -> Iterator[str]:
    if unfinished := summary.unfinished:
        yield f"Every figure of {listed(unfinished, 3)}: the run is unfinished."
    if failed := summary.failed_points:
        yield f"Every figure of {listed(failed, 3)}: it was not measured."


def _chosen_cases(cases: list[str], patterns: Sequence[str]) -> list[str]:
    for pattern in patterns:
        if not any(fnmatchcase(case, pattern) for case in cases):
            raise unknown("case", pattern, cases, "`show` lists the run's cases.")
    return [case for case in cases if not patterns or any(fnmatchcase(case, p) for p in patterns)]
