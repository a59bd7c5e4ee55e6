"""Launch cost against the length of a chain, and the stages of its graph's life."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from bench.families.chain.cases import series_name
from bench.families.chain.fits import FITTED_METRIC
from bench.kernel_names import clipped
from bench.model.modes import MODES, Series
from bench.publish.figures.page_layout import INNER_WIDTH, PageLayout, Source, log_ticks, set_ticks
from bench.publish.figures.panels import key, run_key
from bench.publish.figures.style import FAINT, INK, RUN_COLOURS, STAGE_LOOKS, looks
from bench.records.family_keys import ChainFit
from bench.records.summary import CaseTimings, Summary

_ACROSS, _LABELS, _TITLE, _DETAIL, _FOOT = 3, 0.5, 0.26, 0.13, 0.45
# A mark's width in points, and what it gains for each run that is drawn over it.
_MARK, _MARK_STEP = 3.2, 1.8


class FittedRun(NamedTuple):
    # The run's place among several, which gives its colour. None if it is drawn alone.
    place: int | None
    label: str
    summary: Summary
    fits: Sequence[ChainFit]


class _Grid:
    """Panels share the page's width, and grow taller as they grow wider."""

    def __init__(self, across: Sequence[int], details: int) -> None:
        """`across` has the number of panels in each row."""
        self._across, self._head = across, _TITLE + _DETAIL * details
        self._plot = min(3.0 if len(across) == 1 else 1.9, 0.6 * INNER_WIDTH / max(across))
        self._row = self._head + self._plot + _FOOT
        self.height = len(across) * self._row

    def panel(
        self, layout: PageLayout, row: int, column: int, heading: str, details: Sequence[str] = ()
    ) -> Axes:
        width = INNER_WIDTH / self._across[row]
        left, top, room = column * width, row * self._row, width - 0.15
        layout.text(left, top + 0.1, heading, size=8, bold=True, room=room)
        for line, detail in enumerate(details):
            layout.text(left, top + _TITLE + _DETAIL * line, detail, room=room, color=FAINT)
        return layout.axes(left + _LABELS, top + self._head, room - _LABELS, self._plot)


def launch_cost_figure(title: str, source: Source, runs: Sequence[FittedRun]) -> PageLayout:
    legend = [
        *(run_key(run.place, run.label) for run in runs if run.place is not None),
        key("stream", marker="o", markerfacecolor="white", linestyle="--", linewidth=0.8),
        key("graph", marker="o", linestyle="-", linewidth=0.8),
        key("the fitted lines cross", linestyle=":", linewidth=0.8, color=INK),
    ]
    note = (
        "One call and a sync, on the host's clock. Marks are medians. Each line is a fit of a "
        "fixed cost and a cost for each of n nodes, in µs. Both axes are logarithmic, and the "
        "panels of a row share their scales."
    )
    rows: dict[str, dict[str, list[tuple[FittedRun, ChainFit]]]] = {}
    for run in runs:
        for fit in run.fits:
            by_variant = rows.setdefault(series_name(fit.spin_ns, fit.streams), {})
            by_variant.setdefault(fit.variant, []).append((run, fit))
    grid = _Grid([len(by_variant) for by_variant in rows.values()], len(runs))
    layout = PageLayout(title, note, source, grid.height, legend)
    for row, (series, by_variant) in enumerate(rows.items()):
        plots, times, nodes = [], [], set()
        for column, (variant, fitted) in enumerate(by_variant.items()):
            formulas = [_formulas(*each) for each in fitted]
            plots.append(axes := grid.panel(layout, row, column, f"{variant}: {series}", formulas))
            for drawn, (run, fit) in enumerate(fitted, 1):
                times += _draw_fit(axes, run, fit, later_runs=len(fitted) - drawn)
            nodes |= {length for _, fit in fitted for length in fit.nodes}
        for axes in plots:
            _scale(axes, sorted(nodes), times)
    return layout


def _formulas(run: FittedRun, fit: ChainFit) -> str:
    formulas = ", ".join(
        f"{mode} {line.fixed_us:,.2f} + {line.per_node_us:,.2f} n"
        for mode, line in zip(MODES, (fit.stream, fit.graph), strict=True)
    )
    return formulas if run.place is None else f"{clipped(run.label, 16)}: {formulas}"


def _draw_fit(axes: Axes, run: FittedRun, fit: ChainFit, later_runs: int) -> list[float]:
    """Returns the medians that it drew."""
    # Later runs are drawn over this one. Its marks are larger, so they show if the times agree.
    area = (_MARK + _MARK_STEP * later_runs) ** 2
    nodes, summary, times = fit.nodes, run.summary, []
    own_tint = looks(summary.cases.get(fit.cases[0]), fit.variant)[0]
    tint = own_tint if run.place is None else RUN_COLOURS[run.place]
    smooth = np.geomspace(nodes[0], nodes[-1], 60)
    lines = zip(MODES, (fit.stream, fit.graph), ("white", tint), ("--", "-"), strict=True)
    for mode, line, face, dashes in lines:
        series = Series(fit.variant, mode)
        medians = [summary.timing_cases[case].median(series, FITTED_METRIC) for case in fit.cases]
        times += medians
        fitted = line.fixed_us + line.per_node_us * smooth
        axes.plot(smooth, fitted, dashes, color=tint, linewidth=0.8)
        axes.scatter(
            nodes, np.array(medians), area, face, edgecolors=tint, linewidths=0.8, zorder=3
        )
    if fit.crossover_nodes and nodes[0] < fit.crossover_nodes < nodes[-1]:
        colour = INK if run.place is None else tint
        axes.axvline(fit.crossover_nodes, color=colour, linewidth=0.8, linestyle=":")
        axes.annotate(
            f" {fit.crossover_nodes:,.1f}",
            (fit.crossover_nodes, 0.97 - 0.09 * later_runs),
            xycoords=axes.get_xaxis_transform(),
            color=colour,
            size=6.5,
            va="top",
        )
    return list(filter(None, times))


def can_draw_life(timings: CaseTimings) -> bool:
    return all(stage in timings.life and timings.life[stage].p10 for stage in STAGE_LOOKS)


def life_figure(
    title: str, source: Source, summary: Summary, fits: Sequence[ChainFit]
) -> PageLayout:
    legend = [
        key(
            stage.removesuffix("_us").replace("_", " "),
            color=tint,
            marker=mark,
            linestyle="-",
            linewidth=0.8,
        )
        for stage, (tint, mark) in STAGE_LOOKS.items()
    ]
    note = (
        "Medians on the host's clock, with bars from p10 to p90. Upload, first launch and replay "
        "include a sync. Both axes are logarithmic."
    )
    across = [len(row) for row in np.array_split(range(len(fits)), ceil(len(fits) / _ACROSS))]
    places = [(row, column) for row, count in enumerate(across) for column in range(count)]
    grid = _Grid(across, 0)
    layout = PageLayout(title, note, source, grid.height, legend)
    for place, fit in zip(places, fits, strict=True):
        axes = grid.panel(layout, *place, series_name(fit.spin_ns, fit.streams))
        nodes, times = fit.nodes, []
        for stage, (tint, mark) in STAGE_LOOKS.items():
            spreads = [summary.timing_cases[case].life[stage] for case in fit.cases]
            lows, highs = ([getattr(each, p) for each in spreads] for p in ("p10", "p90"))
            medians = [each.median for each in spreads]
            axes.plot(nodes, medians, color=tint, marker=mark, markersize=3, linewidth=0.8)
            axes.vlines(nodes, lows, highs, colors=tint, linewidth=0.6)
            times += lows + highs
        _scale(axes, nodes, times)
    return layout


def _scale(axes: Axes, nodes: Sequence[int], times: Sequence[float]) -> None:
    low, high = min(times) / 1.4, max(times) * 1.4
    axes.set(xscale="log", yscale="log", xlim=(nodes[0] / 1.3, nodes[-1] * 1.3), ylim=(low, high))
    axes.set(xlabel="nodes", ylabel="µs")
    set_ticks(axes.xaxis, nodes[:: 1 + len(nodes) // 8])
    set_ticks(axes.yaxis, log_ticks(low, high, 6))
    axes.grid(True)
