"""What the chain family adds to a run's tables, figures, bound values and verification."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from bench.errors import UsageError
from bench.families.chain.cases import chain_name, series_name
from bench.families.chain.fits import fit_chains
from bench.families.chain.lifecycle_samples import LifecycleSamples
from bench.formatting import MISSING, counted, duration, judged, microseconds, percent
from bench.model.modes import MODES, Series
from bench.publish.cases.case_view import CaseView
from bench.publish.cases.family_views import FamilyViews, OwnFigure, RunCases, paged
from bench.publish.cases.findings import graph_effect
from bench.publish.document import Block, Heading, Note, Table, Words, table
from bench.records.family_keys import ChainFit
from bench.records.files import life_file
from bench.records.saved_run import SavedRun
from bench.records.summary import CaseRecord, CaseTimings, Durations, Summary

if TYPE_CHECKING:
    from bench.families.chain.figures import FittedRun

SERIES_A_PAGE = 4
_FIT_KEY = Note(
    "A call and a sync take fixed + nodes x per node, in µs. The miss is how far the worst median "
    "lies from its line. Past the length where the lines cross, the graph's line is lower. The "
    "last column is the shortest measured length from which the graph always won.",
    "aside",
)


class ChainViews(FamilyViews):
    bound_metrics = ("fixed_us", "per_node_us")
    is_ranked_by_gpu_time = False

    def facts(self, record: CaseRecord) -> list[str]:
        shape = record.chain
        return [series_name(shape.spin_ns, shape.streams)] if shape else []

    def table(self, view: CaseView, details: bool) -> Block:
        def row(variant: str) -> list[str]:
            replays = view.payback_replays(variant)
            return [
                view.starred(variant),
                *(microseconds(view.completion_us(variant, mode)) for mode in MODES),
                judged(view.graph_gain(variant)),
                *(
                    microseconds(view.timings.median(Series(variant, mode), "gated_us"))
                    for mode in MODES
                ),
                f"{replays:,}" if replays else MISSING,
            ]

        headers = [Words("variant"), "stream µs", "graph µs", Words("graph speed-up")]
        headers += ["stream GPU µs", "graph GPU µs", "replays to pay back"]
        return table(headers, map(row, view.timings.variants))

    def findings(self, view: CaseView) -> str:
        launchers = (each for each in ("native", "cupy") if each in view.timings.variants)
        return " ".join(filter(None, (graph_effect(view, each) for each in launchers)))

    def timing_blocks(self, view: CaseView, details: bool) -> Iterator[Block]:
        yield from super().timing_blocks(view, details)
        if view.timings.life:
            yield _life_sentence(view.timings)
        elif reason := view.timings.missing_life:
            yield f"The graph's life was not timed: {reason}."

    def detail_blocks(self, view: CaseView) -> Iterator[Block]:
        if view.timings.life:
            yield from ("", _life_table(view.timings))

    def run_blocks(self, summary: Summary, level: int) -> Iterator[Block]:
        fits = summary.chain_fits
        headers = [Words("variant"), "stream fixed", "stream per node", "graph fixed"]
        headers += ["graph per node", "miss", "lines cross", "faster from"]
        for key in dict.fromkeys((fit.spin_ns, fit.streams) for fit in fits):
            series = [fit for fit in fits if (fit.spin_ns, fit.streams) == key]
            lengths = counted(max(len(fit.cases) for fit in series), "length")
            yield from ("", Heading(f"Launch costs of {series_name(*key)}", lengths, level))
            yield table(headers, map(_fit_row, series))
        if fits:
            yield from ("", _FIT_KEY)

    def figures(self, summary: Summary, views: Sequence[CaseView]) -> Iterator[OwnFigure]:
        from bench.families.chain.figures import FittedRun, can_draw_life, life_figure

        timed, fits = {view.name: view.timings for view in views}, _fits(summary, views)
        yield from _launch_costs([FittedRun(None, "", summary, fits)])
        with_lives = [
            fit
            for fit in fits
            if fit.variant == "native" and all(can_draw_life(timed[case]) for case in fit.cases)
        ]
        for suffix, part, lived in paged(with_lives, 3 * SERIES_A_PAGE):
            yield OwnFigure(
                f"graph-life{suffix}",
                f"The life of a graph{part}",
                [case for fit in lived for case in fit.cases],
                partial(life_figure, summary=summary, fits=lived),
            )

    def overlaid_figures(self, runs: Sequence[RunCases]) -> Iterator[OwnFigure]:
        from bench.families.chain.figures import FittedRun

        fitted = [
            FittedRun(place, label, summary, _fits(summary, views))
            for place, (label, summary, views) in enumerate(runs)
        ]
        return _launch_costs(fitted)

    def bound_value(self, summary: Summary, case: str, series: Series, metric: str) -> float:
        for fit in summary.chain_fits:
            lines = {Series.stream(fit.variant): fit.stream, Series.graph(fit.variant): fit.graph}
            if case in fit.cases and series in lines:
                return float(getattr(lines[series], metric))
        raise UsageError(f"The run has no fit of {series} through {case}.")

    def life(self, run: SavedRun, case: str) -> Mapping[str, Durations]:
        if not run.folder:
            return run.summary.timing_cases[case].life
        return run.parse(life_file(case), LifecycleSamples.from_csv).summarise()

    def case_faults(self, name: str, record: CaseRecord, nodes: Mapping[str, int]) -> Iterator[str]:
        """Check the shape and the node counts, on which the fits rest."""
        if shape := record.chain:
            if name != chain_name(shape):
                yield "its shape is not the one in its name"
            for variant, count in nodes.items():
                if variant not in record.floors and count != shape.nodes:
                    yield f"the graph of {variant} has {counted(count, 'node')}"


def _fits(summary: Summary, views: Sequence[CaseView]) -> list[ChainFit]:
    return fit_chains(replace(summary, timing_cases={view.name: view.timings for view in views}))


def _launch_costs(runs: Sequence["FittedRun"]) -> Iterator[OwnFigure]:
    from bench.families.chain.figures import launch_cost_figure

    series = list(dict.fromkeys((fit.spin_ns, fit.streams) for run in runs for fit in run.fits))
    for suffix, part, shown in paged(series, SERIES_A_PAGE):
        on_page = (
            run._replace(fits=[fit for fit in run.fits if (fit.spin_ns, fit.streams) in shown])
            for run in runs
        )
        drawn = [run for run in on_page if run.fits]
        yield OwnFigure(
            f"launch-cost{suffix}",
            f"Launch cost against length{part}",
            [case for run in drawn for fit in run.fits for case in fit.cases],
            partial(launch_cost_figure, runs=drawn),
            replaces_panels=True,
            can_overlay=True,
        )


def _life_table(timings: CaseTimings) -> Table:
    def cells(spread: Durations) -> list[str]:
        return [microseconds(each) for each in (spread.p10, spread.median, spread.p90)]

    rows = ([stage.removesuffix("_us"), *cells(spread)] for stage, spread in timings.life.items())
    return table([Words("the graph's life, µs"), "p10", "median", "p90"], rows)


def _life_sentence(timings: CaseTimings) -> str:
    costs = [
        f"{what} {duration(1000 * timings.life[stage].median)}"
        for stage, what in (
            ("capture_us", "capture"),
            ("instantiate_us", "instantiate"),
            ("upload_us", "upload"),
            ("first_launch_us", "first launch"),
            ("update_node_us", "update a node"),
            ("update_graph_us", "update all"),
            ("rebuild_us", "rebuild"),
        )
        if stage in timings.life
    ]
    return f"The graph's life: {', '.join(costs)}."


def _crossover(fit: ChainFit) -> str:
    if fit.crossover_nodes is None:
        return MISSING
    is_at_start = fit.crossover_nodes in fit.nodes[:1]
    return f"≤{fit.nodes[0]:,}" if is_at_start else f"{fit.crossover_nodes:,.1f}"


def _fit_row(fit: ChainFit) -> list[str]:
    lines = fit.stream, fit.graph
    return [
        fit.variant,
        *(f"{each:,.2f}" for line in lines for each in (line.fixed_us, line.per_node_us)),
        # Two points always lie on a line.
        percent(round(max(line.worst_miss for line in lines), 2))
        if len(fit.cases) > 2
        else MISSING,
        _crossover(fit),
        f"{fit.faster_from_nodes:,}" if fit.faster_from_nodes else MISSING,
    ]
