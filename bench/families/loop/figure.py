"""The fastest way to loop for each grid and count, above the two costs that explain it."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from bench.families.loop.cases import LoopCase
from bench.families.loop.costs import Costs, fit_costs, winner_of
from bench.formatting import counted, factor, microseconds
from bench.model.modes import GRAPH, Series
from bench.publish.cases.case_view import CaseView, in_order
from bench.publish.figures.page_layout import (
    INNER_WIDTH,
    PageLayout,
    Source,
    linear_ticks,
    log_ticks,
    set_ticks,
)
from bench.publish.figures.panels import key
from bench.publish.figures.style import FAINT, looks
from bench.records.summary import CaseRecord

_LABELS, _HEAD, _ROW, _WIDEST_CELL, _GAP = 0.95, 0.25, 0.46, 2.2, 0.04
_PLOT_HEAD, _PLOT, _PLOT_LABELS, _FOOT = 0.45, 2.0, 0.5, 0.45
# A slope below this is the noise of a solve whose time does not grow with its iterations. It would
# stretch the logarithmic axis until the other lines merged.
_LEAST_ITERATION_US = 0.1


def winners_figure(title: str, source: Source, solves: dict[LoopCase, CaseView]) -> PageLayout:
    fitted, record = list(fit_costs(solves)), next(iter(solves.values())).record
    variants = in_order(record, dict.fromkeys(costs.series.variant for costs in fitted))
    legend = [key(each, **_style(record, Series(each, GRAPH.name))) for each in variants]
    if any(costs.series.mode != GRAPH.name for costs in fitted):
        legend.append(key("as stream launches", color=FAINT, linestyle="--", linewidth=0.8))
    note = (
        "Each cell names the variant with the shortest solve and sync, and its lead over the next "
        "variant. A cell with no fill is too close to call."
    )
    if fitted:
        note += " The costs below come from a line through each grid's solves."
    if too_short := [costs for costs in fitted if costs.iteration_us < _LEAST_ITERATION_US]:
        note += f" A time of an iteration under {_LEAST_ITERATION_US} µs is left out."
    map_height = _HEAD + _ROW * len({case.iterations for case in solves})
    height = map_height + (_PLOT_HEAD + _PLOT + _FOOT if fitted else 0.15)
    layout = PageLayout(title, note, source, height, legend)
    _draw_winners(layout, solves)
    if fitted:
        each = _draw_costs(layout, 0, map_height, "Time of an iteration", fitted)
        times = _draw_lines(each, record, [c for c in fitted if c not in too_short], "iteration_us")
        low, high = min(times, default=1) / 1.3, max(times, default=1) * 1.3
        each.set(yscale="log", ylim=(low, high), ylabel="µs, log scale")
        set_ticks(each.yaxis, log_ticks(low, high, 8))

        once = _draw_costs(layout, 1, map_height, "Fixed cost of a solve", fitted)
        times = _draw_lines(once, record, fitted, "fixed_us")
        low, high = 1.1 * min(0, *times), 1.1 * max(1, *times)
        once.set(ylim=(low, high))
        set_ticks(once.yaxis, linear_ticks(low, high, 6))
    return layout


def _draw_winners(layout: PageLayout, solves: dict[LoopCase, CaseView]) -> None:
    sides = sorted({case.side for case in solves})
    counts = sorted({case.iterations for case in solves})
    width = min(_WIDEST_CELL, (INNER_WIDTH - _LABELS) / len(sides))
    axes = layout.axes(_LABELS, _HEAD, width * len(sides), _ROW * len(counts))
    axes.set(xlim=(0, width * len(sides)), ylim=(_ROW * len(counts), 0))
    axes.set_axis_off()
    centred: dict[str, Any] = {"room": width - 4 * _GAP, "ha": "center"}
    for column, side in enumerate(sides):
        middle = _LABELS + (column + 0.5) * width
        layout.text(middle, _HEAD / 2, f"{side:,} x {side:,}", color=FAINT, **centred)
    for row, count in enumerate(counts):
        middle = _HEAD + (row + 0.5) * _ROW
        layout.text(0, middle, counted(count, "iteration"), room=_LABELS - _GAP, color=FAINT)
    for case, view in solves.items():
        winner = winner_of(view)
        assert winner  # each of the solves was timed
        left, top = sides.index(case.side) * width, counts.index(case.iterations) * _ROW
        tint = looks(view.record, winner.series.variant)[0]
        corner, size = (left + _GAP / 2, top + _GAP / 2), (width - _GAP, _ROW - _GAP)
        fill = (tint, 0.25 * winner.is_clear)
        axes.add_patch(Rectangle(corner, *size, facecolor=fill, edgecolor=tint, linewidth=0.8))
        x, y = _LABELS + left + width / 2, _HEAD + top + _ROW / 2
        heading = f"{winner.series.variant}, {microseconds(winner.median_us)} µs"
        layout.text(x, y - 0.08, heading, bold=True, **centred)
        if winner.runner_up:
            lead = f"{factor(winner.lead)} as fast as {winner.runner_up.variant}"
            layout.text(x, y + 0.08, lead, **centred)


def _draw_costs(
    layout: PageLayout, column: int, top: float, heading: str, fitted: Sequence[Costs]
) -> Axes:
    left, room = column * INNER_WIDTH / 2, INNER_WIDTH / 2 - 0.15
    layout.text(left, top + _PLOT_HEAD - 0.15, heading, size=8, bold=True, room=room)
    axes = layout.axes(left + _PLOT_LABELS, top + _PLOT_HEAD, room - _PLOT_LABELS, _PLOT)
    sides = sorted({costs.side for costs in fitted})
    axes.set(xscale="log", xlim=(sides[0] / 1.3, sides[-1] * 1.3))
    axes.set(xlabel="side of the grid", ylabel="µs")
    set_ticks(axes.xaxis, sides)
    axes.grid(True)
    return axes


def _draw_lines(
    axes: Axes, record: CaseRecord | None, fitted: Sequence[Costs], field: str
) -> list[float]:
    """Returns the times that it drew."""
    for series in dict.fromkeys(costs.series for costs in fitted):
        own = [costs for costs in fitted if costs.series == series]
        times = [getattr(costs, field) for costs in own]
        axes.plot([costs.side for costs in own], times, markersize=3.5, **_style(record, series))
    return [getattr(costs, field) for costs in fitted]


def _style(record: CaseRecord | None, series: Series) -> dict[str, Any]:
    (tint, mark), is_graph = looks(record, series.variant), series.mode == GRAPH.name
    return {
        "color": tint,
        "marker": mark,
        "markerfacecolor": tint if is_graph else "white",
        "linestyle": "-" if is_graph else "--",
        "linewidth": 0.8,
    }
