"""What a run's solves show: the fastest way for each case, and each way's costs on each grid."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from bench.families.chain.fits import fit_line
from bench.families.loop.cases import LoopCase, case_of_record
from bench.model.modes import MODES, Series
from bench.publish.cases.case_view import CaseView
from bench.records.statistics import DIFFERENT_BEYOND
from bench.records.summary import Percentiles, Summary

# GPU time alone would leave out the first launch and the last wait, which a solver's caller pays.
METRIC = "host_single_us"


class Costs(NamedTuple):
    """The line through one series' solves of one grid."""

    side: int
    series: Series
    cases: list[str]
    fixed_us: float
    iteration_us: float
    # The largest distance of a median from the line, as a share of that median.
    worst_miss: float


class Winner(NamedTuple):
    series: Series
    median_us: float
    # The fastest series of any other variant, and its median over the winner's.
    runner_up: Series | None = None
    lead: float = 1.0
    is_clear: bool = False


def timed_solves(views: Iterable[CaseView]) -> dict[LoopCase, CaseView]:
    """Return the solves that were timed, sorted by side and then by iterations."""
    found = {case: view for view in views if (case := case_of_record(view.record))}
    return {case: found[case] for case in sorted(found) if solve_times(found[case])}


def solves_of_run(summary: Summary) -> dict[LoopCase, CaseView]:
    return timed_solves(CaseView(summary, name) for name in summary.timing_cases)


def solve_times(view: CaseView) -> dict[Series, Percentiles]:
    variants = (each for each in view.timings.variants if each not in view.floors)
    every = (Series(variant, mode) for variant in variants for mode in MODES)
    return {each: time for each in every if (time := view.timings.spread(each, METRIC))}


def winner_of(view: CaseView) -> Winner | None:
    """A winner is clear if its p90 is below the runner-up's p10, and its median over 1% lower."""
    ranked = sorted(solve_times(view).items(), key=lambda item: item[1].median)
    if not ranked:
        return None
    best, time = ranked[0]
    for other, slower in ranked:
        if other.variant != best.variant:
            lead = slower.median / time.median
            is_clear = time.p90 < slower.p10 and lead > 1 + DIFFERENT_BEYOND
            return Winner(best, time.median, other, lead, is_clear)
    return Winner(best, time.median)


def fit_costs(solves: dict[LoopCase, CaseView]) -> Iterator[Costs]:
    """Fit a line to each series that has solved one grid at two or more counts of iterations."""
    points: dict[tuple[int, Series], list[tuple[str, int, float]]] = {}
    for case, view in solves.items():
        for series, time in solve_times(view).items():
            point = view.name, case.iterations, time.median
            points.setdefault((case.side, series), []).append(point)
    for (side, series), found in points.items():
        if len(found) > 1:
            names, iterations, medians = zip(*found, strict=True)
            line = fit_line(iterations, medians)
            yield Costs(side, series, list(names), line.fixed_us, line.per_node_us, line.worst_miss)
