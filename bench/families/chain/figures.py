"""Launch cost against the length of a chain, and the stages of its graph's life."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from bench.families.chain.fits import FITTED_METRIC
from bench.families.chain.tables import series_name
from bench.model.modes import MODES
from bench.publish.figures.page_layout import INNER_WIDTH, PageLayout, Source, log_ticks, set_ticks
from bench.publish.figures.panels import key
from bench.publish.figures.style import FAINT, INK, STAGE_LOOKS, looks
from bench.records.format1 import ChainFit
from bench.records.summary import CaseTimings, Summary

_ACROSS, _LABELS, _HEAD, _PLOT, _FOOT = 3, 0.5, 0.46, 1.45, 0.45
_WIDTH = INNER_WIDTH / _ACROSS


def launch_cost_figure(
    title: str, source: Source, summary: Summary, fits: Sequence[ChainFit]
) -> PageLayout:
    legend = [
        key("stream", marker="o", markerfacecolor="white", linestyle="--", linewidth=0.8),
        key("graph", marker="o", linestyle="-", linewidth=0.8),
        key("the fitted lines cross", linestyle=":", linewidth=0.8, color=INK),
    ]
    note = (
        "One call and a sync, on the host's clock. Marks are medians, and lines are fits of a "
        "fixed cost and a cost for each node. Both axes are logarithmic."
    )
    rows = list(dict.fromkeys((fit.spin_ns, fit.streams) for fit in fits))
    columns = list(dict.fromkeys(fit.variant for fit in fits))[:_ACROSS]
    layout = PageLayout(title, note, source, len(rows) * (_HEAD + _PLOT + _FOOT), legend)
    for fit in (fit for fit in fits if fit.variant in columns):
        place = rows.index((fit.spin_ns, fit.streams)), columns.index(fit.variant)
        lines = dict(zip(MODES, (fit.stream, fit.graph), strict=True))
        formulas = [
            f"{mode} {line.fixed_us:,.2f} + {line.per_node_us:,.2f} n"
            for mode, line in lines.items()
        ]
        heading = f"{fit.variant}: {series_name(fit.spin_ns, fit.streams)}"
        axes = _panel(layout, *place, heading, ", ".join(formulas))
        nodes, times = fit.nodes, []
        smooth, tint = (
            np.geomspace(nodes[0], nodes[-1], 60),
            looks(summary.cases.get(fit.cases[0]), fit.variant)[0],
        )
        for (mode, line), face, dashes in zip(
            lines.items(), ("white", tint), ("--", "-"), strict=True
        ):
            name = f"{fit.variant}_{mode}"
            medians = [summary.timing_cases[case].median(name, FITTED_METRIC) for case in fit.cases]
            times += medians
            fitted = line.fixed_us + line.per_node_us * smooth
            axes.plot(smooth, fitted, dashes, color=tint, linewidth=0.8)
            axes.scatter(
                nodes, np.array(medians), 10, face, edgecolors=tint, linewidths=0.8, zorder=3
            )
        if fit.crossover_nodes and nodes[0] < fit.crossover_nodes < nodes[-1]:
            axes.axvline(fit.crossover_nodes, color=INK, linewidth=0.8, linestyle=":")
        _scale(axes, nodes, list(filter(None, times)))
    return layout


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
    layout = PageLayout(
        title, note, source, -(-len(fits) // _ACROSS) * (_HEAD + _PLOT + _FOOT), legend
    )
    for number, fit in enumerate(fits):
        axes = _panel(layout, *divmod(number, _ACROSS), series_name(fit.spin_ns, fit.streams), "")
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


def _panel(layout: PageLayout, row: int, column: int, heading: str, detail: str) -> Axes:
    left, top, room = column * _WIDTH, row * (_HEAD + _PLOT + _FOOT), _WIDTH - 0.1
    layout.text(left, top + 0.1, heading, size=8, bold=True, room=room)
    layout.text(left, top + 0.27, detail, room=room, color=FAINT)
    return layout.axes(left + _LABELS, top + _HEAD, room - _LABELS, _PLOT)


def _scale(axes: Axes, nodes: Sequence[int], times: Sequence[float]) -> None:
    low, high = min(times) / 1.4, max(times) * 1.4
    axes.set(xscale="log", yscale="log", xlim=(nodes[0] / 1.3, nodes[-1] * 1.3), ylim=(low, high))
    axes.set(xlabel="nodes", ylabel="µs")
    set_ticks(axes.xaxis, nodes[:: 1 + len(nodes) // 8])
    set_ticks(axes.yaxis, log_ticks(low, high, 6))
    axes.grid(True)
