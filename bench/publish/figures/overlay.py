"""The figures that show several runs in the same charts."""

from collections.abc import Sequence

from bench.errors import UsageError
from bench.formatting import listed
from bench.publish.cases.side_by_side import LabelledRun
from bench.publish.figures.catalogue import chosen_cases, unmeasured
from bench.publish.figures.style import RUN_COLOURS
from bench.publish.figures.timing_figures import TimingFigures
from bench.publish.publication import FigureSet

MAX_RUNS = len(RUN_COLOURS)


def overlaid_figures(runs: Sequence[LabelledRun], patterns: Sequence[str] = ()) -> FigureSet:
    if len(runs) > MAX_RUNS:
        raise UsageError(f"A chart holds at most {MAX_RUNS} runs, and this command names more.")
    for label, run in runs:
        run.require_unchanged_summary()
        if run.summary.emulated or not run.summary.timing_cases:
            raise UsageError(f"{label} has no timings to draw beside those of another run.")
    every = dict.fromkeys(case for _, run in runs for case in run.summary.timing_cases)
    found = TimingFigures(runs, chosen_cases(list(every), patterns))
    left_out = [f"{label}: {said}" for label, run in runs for said in unmeasured(run.summary)]
    if differing := [case.first.name for case in found.cases if case.title != case.first.name]:
        left_out.append(
            f"A shared panel for {listed(dict.fromkeys(differing), 3)}: the shape or type differs "
            "between the runs, so each is drawn apart."
        )
    return FigureSet(found.drawings, [*left_out, *found.left_out], iter(()))
