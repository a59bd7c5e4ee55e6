"""The figure that goes from stream launches to the megakernel, one mechanism at a time."""

from collections.abc import Sequence
from math import ceil
from typing import Any, NamedTuple

from matplotlib.patches import Patch

from bench.formatting import factor, microseconds
from bench.model.modes import GRAPH, STREAM, Series
from bench.publish.cases.case_view import CaseView, in_order
from bench.publish.figures.page_layout import (
    INNER_WIDTH,
    PageLayout,
    Source,
    linear_ticks,
    set_ticks,
)
from bench.publish.figures.panels import key
from bench.publish.figures.style import ALERT, FAINT, INK, RULE, looks
from bench.records.summary import Percentiles

# GPU time alone would leave out the host's launches, which are what the first step saves.
_METRIC = "host_single_us"
_GUTTER, _LABELS, _HEAD, _LANE, _FOOT = 0.25, 0.92, 0.36, 0.2, 0.45
_COLUMNS = {"µs": 0.42, "saves": 0.42, "gain": 0.36}
_THICKNESS = 0.66
_SAVED: dict[str, Any] = {"facecolor": "white", "edgecolor": FAINT, "hatch": "////", "lw": 0.5}


class Rung(NamedTuple):
    series: Series
    time: Percentiles
    # The median of the rung before. None for the first.
    before_us: float | None


def rungs(view: CaseView) -> list[Rung]:
    """Return the first contender as a stream, and then every contender as a graph."""
    roles = view.record.roles if view.record else {}
    timed = in_order(view.record, view.timings.variants)
    ours = [variant for variant in timed if roles.get(variant) == "contender"]
    order = [Series(each, STREAM.name) for each in ours[:1]]
    found: list[Rung] = []
    for series in order + [Series(each, GRAPH.name) for each in ours]:
        if time := view.timings.spread(series, _METRIC):
            found.append(Rung(series, time, found[-1].time.median if found else None))
    return found


def _fastest_peer(view: CaseView) -> tuple[float, str] | None:
    roles = view.record.roles if view.record else {}
    peers = (variant for variant, role in roles.items() if role == "peer")
    return min(((t, p) for p in peers if (t := view.completion_us(p, GRAPH.name))), default=None)


def ladder_figure(title: str, source: Source, views: Sequence[CaseView]) -> PageLayout:
    legend = [
        Patch(label="time saved", **_SAVED),
        key("p10 to p90", color=INK, linestyle="-", linewidth=0.8),
        key("read, the floor, as a graph", color=INK, linestyle="--", linewidth=0.8),
    ]
    if any(map(_fastest_peer, views)):
        legend.append(key("the fastest peer, as a graph", color=INK, linestyle=":", linewidth=1))
    note = (
        "The median time to decode one token and sync, on the host's clock. Each row is set "
        "against the row above it, and a row that loses time is in red. Each case has its own "
        "scale."
    )
    across = min(2, len(views))
    width = (INNER_WIDTH - _GUTTER * (across - 1)) / across
    height = _HEAD + _FOOT + _LANE * max(len(rungs(view)) for view in views)
    layout = PageLayout(title, note, source, height * ceil(len(views) / across), legend)
    for number, view in enumerate(views):
        row, column = divmod(number, across)
        _panel(layout, view, column * (width + _GUTTER), row * height, width)
    return layout


def _panel(layout: PageLayout, view: CaseView, left: float, top: float, width: float) -> None:
    steps, plot_width = rungs(view), width - _LABELS - sum(_COLUMNS.values())
    floor_us = view.completion_us(view.yardstick or "", GRAPH.name)

    def write(y: float, cells: Sequence[str], colour: str) -> None:
        right = left + _LABELS + plot_width
        for cell, room in zip(cells, _COLUMNS.values(), strict=True):
            right += room
            layout.text(right, y, cell, room=room - 0.04, ha="right", color=colour)

    layout.text(left, top + 0.1, view.name, size=8, bold=True, room=width)
    write(top + _HEAD - 0.08, list(_COLUMNS), FAINT)
    axes = layout.axes(left + _LABELS, top + _HEAD, plot_width, _LANE * len(steps))
    for at, (series, time, before_us) in enumerate(steps):
        y, saved = top + _HEAD + (at + 0.5) * _LANE, (before_us or time.median) - time.median
        layout.text(left, y, f"{series.variant}, {series.mode}", room=_LABELS - 0.04)
        axes.barh(at, time.median, _THICKNESS, color=looks(view.record, series.variant)[0])
        if saved > 0:
            axes.barh(at, saved, _THICKNESS, left=time.median, **_SAVED)
        axes.plot([time.p10, time.p90], [at, at], color=INK, linewidth=0.8, solid_capstyle="butt")
        gains = [f"{saved:,.1f}", factor(before_us / time.median)] if before_us else ["", ""]
        write(y, [microseconds(time.median), *gains], ALERT if saved < 0 else INK)
    end = 1.03 * max(floor_us or 0, *(step.time.p90 for step in steps))
    axes.set(xlim=(0, end), ylim=(len(steps) - 0.5, -0.5), xlabel="µs on the host's clock")
    axes.yaxis.set_visible(False)
    axes.xaxis.grid(True, color=RULE)
    set_ticks(axes.xaxis, linear_ticks(0, end, 4))
    said = []
    if floor_us:
        axes.axvline(floor_us, color=INK, linestyle="--", linewidth=0.8)
        said.append(f"read: {microseconds(floor_us)} µs")
    if peer := _fastest_peer(view):
        # A peer that is slower than every row lies beyond the axis, and only its time is given.
        axes.axvline(peer[0], color=INK, linestyle=":", linewidth=1)
        said.append(f"{peer[1]}: {microseconds(peer[0])} µs")
    layout.text(left, top + _HEAD - 0.08, ", ".join(said), room=_LABELS + plot_width, color=FAINT)
