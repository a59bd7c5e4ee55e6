"""What the loop family adds to a run's tables, figures, bound values and verification."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby

from bench.errors import UsageError
from bench.families.loop.cases import LoopCase, case_of_record
from bench.families.loop.costs import (
    METRIC,
    Costs,
    fit_costs,
    solves_of_run,
    timed_solves,
    winner_of,
)
from bench.families.sizes import ceil_div
from bench.formatting import MISSING, counted, factor, judged, microseconds, percent
from bench.model.modes import GRAPH, MODES, Series
from bench.publish.cases.case_view import CaseView
from bench.publish.cases.family_views import FamilyViews, OwnFigure, paged
from bench.publish.document import Block, Heading, Note, Words, table
from bench.records.summary import CaseRecord, Summary

SIDES_A_PAGE = 6
_COSTS_KEY = Note(
    "A solve and a sync take the fixed cost plus the time of each iteration. GB/s counts one read "
    "and one write of the grid an iteration. The miss is how far the worst median lies from its "
    "line.",
    "aside",
)
_ONE_BLOCK = "On this grid, persistent is one block, so its time includes no grid barrier."
_LEGEND = Note(
    "Times are medians. The stream and graph times are for one whole solve and a sync. The later "
    "columns follow from the graph's time, and include its fixed cost. The variants while and tail "
    "exist only as graphs. A ? means undecided.",
    "aside",
)


class LoopViews(FamilyViews):
    bytes_note = "One read and one write of the grid for every iteration"
    bound_metrics = ("fixed_us", "iteration_us")
    is_ranked_by_gpu_time = False

    def facts(self, record: CaseRecord) -> list[str]:
        case = case_of_record(record)
        return [_grid_name(case.side), counted(case.iterations, "iteration")] if case else []

    def table(self, view: CaseView, details: bool) -> Block:
        case = case_of_record(view.record)

        def row(variant: str) -> list[str]:
            time = None if variant in view.floors else view.completion_us(variant, "graph")
            return [
                variant,
                *(microseconds(view.completion_us(variant, mode)) for mode in MODES),
                microseconds(time / case.iterations if time and case else None),
                judged(view.over_baseline(variant, GRAPH.name, METRIC)),
            ]

        headers = [Words("variant"), "stream µs", "graph µs", "graph µs an iteration"]
        headers.append(Words(f"speed-up vs {view.baseline}"))
        return table(headers, map(row, view.timings.variants))

    def timing_blocks(self, view: CaseView, details: bool) -> Iterator[Block]:
        yield from super().timing_blocks(view, details)
        if _is_one_block(view):
            yield _ONE_BLOCK

    def legend(self, details: bool) -> Note:
        return _LEGEND

    def findings(self, view: CaseView) -> str:
        if not (winner := winner_of(view)):
            return ""
        best, time = _in_words(winner.series), f"{microseconds(winner.median_us)} µs"
        if not winner.runner_up:
            return f"{best} takes {time}."
        second = _in_words(winner.runner_up)
        if not winner.is_clear:
            return f"{best} takes {time}, which is too close to {second} to call."
        return f"{best} wins at {time}, {factor(winner.lead)} as fast as {second}."

    def run_blocks(self, summary: Summary, level: int) -> Iterator[Block]:
        solves = solves_of_run(summary)
        fitted = list(fit_costs(solves))
        headers = [Words("variant"), Words("mode"), "µs an iteration", "fixed µs", "GB/s", "miss"]
        for side, group in groupby(fitted, lambda costs: costs.side):
            of_side = list(group)
            counts = f"from {max(len(costs.cases) for costs in of_side)} counts of iterations"
            yield from ("", Heading(f"Loop costs on {_grid_name(side)}", counts, level))
            yield table(headers, map(_costs_row, of_side))
            if any(case.side == side and _is_one_block(view) for case, view in solves.items()):
                yield _ONE_BLOCK
        if fitted:
            yield from ("", _COSTS_KEY)

    def figures(self, summary: Summary, views: Sequence[CaseView]) -> Iterator[OwnFigure]:
        from bench.families.loop.figure import winners_figure

        solves = timed_solves(views)
        for suffix, part, sides in paged(sorted({case.side for case in solves}), SIDES_A_PAGE):
            shown = {case: view for case, view in solves.items() if case.side in sides}
            yield OwnFigure(
                f"winners-loop{suffix}",
                f"Which way to loop wins where{part}",
                [view.name for view in shown.values()],
                partial(winners_figure, solves=shown),
                replaces_panels=True,
            )

    def bound_value(self, summary: Summary, case: str, series: Series, metric: str) -> float:
        for costs in fit_costs(solves_of_run(summary)):
            if case in costs.cases and series == costs.series:
                return float(getattr(costs, metric))
        raise UsageError(f"The run has no fit of {series} through {case}.")

    def ungated_launches(self, record: CaseRecord, series: Series) -> int:
        if series.variant not in ("host", "unrolled"):
            return 0
        chosen = record.configs.get(series.variant)
        sweeps = max(1, chosen.parameters.get("sweeps", 1)) if chosen else 1
        passes = ceil_div(record.iterations, sweeps)
        return passes if series.mode == GRAPH.name else passes * sweeps

    def case_faults(self, name: str, record: CaseRecord, nodes: Mapping[str, int]) -> Iterator[str]:
        """Check the sizes and the bytes, on which the time of an iteration rests."""
        case = case_of_record(record)
        if not case or case.name != name:
            yield "its sizes are not those of its name"
        elif record.bytes_moved != case.bytes_moved:
            yield "the bytes that it moves do not follow from its sizes"


def _is_one_block(view: CaseView) -> bool:
    if not view.record or "persistent" not in view.timings.variants:
        return False
    return [used.blocks for used in view.record.resources.get("persistent", [])] == [1]


def _grid_name(side: int) -> str:
    return f"{side:,} x {side:,} cells"


def _in_words(series: Series) -> str:
    return f"{series.variant} ({series.mode})"


def _costs_row(costs: Costs) -> list[str]:
    time, nbytes = costs.iteration_us, LoopCase(costs.side, 1).bytes_moved
    return [
        costs.series.variant,
        costs.series.mode,
        f"{time:z,.2f}",
        f"{costs.fixed_us:z,.1f}",
        f"{nbytes / time / 1000:,.1f}" if time >= 0.01 else MISSING,
        # Two points always lie on a line.
        percent(round(costs.worst_miss, 2)) if len(costs.cases) > 2 else MISSING,
    ]
