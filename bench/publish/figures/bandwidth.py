"""Bandwidth against size, and beside it the share of a copy's."""

from collections.abc import Callable, Sequence
from math import ceil, floor, log2
from typing import Any

from matplotlib.axes import Axes
from msgspec.structs import replace

from bench.formatting import listed, size
from bench.publish.case_view import CaseView
from bench.publish.family_views import views_of
from bench.publish.figures.page_layout import (
    INNER_WIDTH,
    PageLayout,
    linear_ticks,
    log_ticks,
    set_ticks,
)
from bench.publish.figures.panels import Page, key
from bench.publish.figures.style import FAINT, INK, in_order, looks

_HEIGHT, _AXIS_ROOM = 2.7, 0.55


def bandwidth_figure(page: Page, l2_bytes: int | None) -> PageLayout:
    views = page.views
    named = {variant: view.record for view in views[::-1] for variant in view.ranking()}
    variants, floor_name = in_order(views[0].record, named), views[0].yardstick or "copy"
    chosen = {variant: looks(named[variant], variant) for variant in variants}
    if len(set(chosen.values())) < len(chosen) and (record := views[0].record):
        # Cases with variants of their own give the same look to different names.
        together = replace(record, roles=dict.fromkeys(variants, "contender"))
        chosen = {variant: looks(together, variant) for variant in variants}
    marks = {variant: _look(*look) for variant, look in chosen.items()}
    copies = _points(views, lambda view: view.gigabytes_per_second(floor_name))
    legend = [key(each, **marks[each]) for each in variants]
    legend += (
        [key(f"{floor_name}, the floor", color=INK, linestyle="-", linewidth=1, marker=".")]
        if copies
        else []
    )
    legend += [key(f"L2, {size(l2_bytes)}", linestyle="--", linewidth=0.8)] if l2_bytes else []
    metrics = listed(dict.fromkeys(view.device_metric for view in views))
    note = (
        f"{views_of(views[0].family).bytes_note}, over the median {metrics} in graph mode. "
        "A mark is a case."
    )
    note += "" if copies else f" The run has no {floor_name} floor."
    note += "" if l2_bytes else " The size of L2 is not recorded."
    layout = PageLayout(page.title, note, page.source, _HEIGHT + 0.5, legend)
    width = INNER_WIDTH / (2 if copies else 1)
    sizes = [view.bytes_moved for view in views if view.bytes_moved]

    rates = _plot(layout, 0, width, sizes, l2_bytes)
    values = [rate for _, rate in copies]
    for variant in variants:
        points = _points(views, lambda view, variant=variant: view.gigabytes_per_second(variant))
        values += _mark(rates, marks[variant], points)
    rates.set_yscale("log")
    rates.set_ylim(min(values) / 1.4, max(values) * 1.4)
    set_ticks(rates.yaxis, log_ticks(*rates.get_ylim(), 9))
    rates.set_ylabel("GB/s, log scale")
    if copies:
        # The best of equal sizes, so that the line stays a bound on them.
        best = dict(sorted(copies))
        rates.plot(
            list(best), list(best.values()), color=INK, linewidth=1, marker=".", markersize=3
        )
        shares = _plot(layout, width, width, sizes, l2_bytes)
        values = [1.0]
        for variant in variants:
            points = _points(views, lambda view, variant=variant: view.share_of_floor(variant))
            values += _mark(shares, marks[variant], points)
        shares.axhline(1, color=INK, linewidth=1)
        shares.set_ylim(-0.03, 1.06 * max(values))
        set_ticks(shares.yaxis, linear_ticks(0, 1.06 * max(values), 6), "{:.0%}".format)
        shares.set_ylabel(f"share of the {floor_name}'s bandwidth")
    return layout


def _points(
    views: Sequence[CaseView], value: Callable[..., float | None]
) -> list[tuple[int, float]]:
    return [(view.bytes_moved, y) for view in views if view.bytes_moved and (y := value(view))]


def _mark(axes: Axes, look: dict[str, Any], points: list[tuple[int, float]]) -> list[float]:
    sizes, values = [x for x, _ in points], [y for _, y in points]
    axes.plot(sizes, values, linestyle="none", zorder=3, **look)
    return values


def _look(colour: str, shape: str) -> dict[str, Any]:
    """Hollow, so that variants which tie do not hide each other."""
    return {
        "color": colour,
        "marker": shape,
        "markersize": 5,
        "fillstyle": "none",
    }


def _plot(
    layout: PageLayout, left: float, width: float, sizes: list[int], l2_bytes: int | None
) -> Axes:
    axes = layout.axes(left + _AXIS_ROOM, 0.05, width - _AXIS_ROOM - 0.2, _HEIGHT)
    powers = [log2(each) for each in (*sizes, l2_bytes) if each]
    margin = max(0.6, 0.04 * (max(powers) - min(powers)))
    low, high = min(powers) - margin, max(powers) + margin
    axes.set_xscale("log")
    axes.set_xlim(2**low, 2**high)
    whole = range(ceil(low), floor(high) + 1)
    ticks = [2**power for power in whole[:: ceil(len(whole) / 5)]]
    set_ticks(axes.xaxis, ticks, lambda tick: size(round(tick)))
    axes.set_xlabel("bytes moved, log scale")
    axes.grid(True)
    if l2_bytes:
        axes.axvline(l2_bytes, color=FAINT, linestyle="--", linewidth=0.8)
    return axes
