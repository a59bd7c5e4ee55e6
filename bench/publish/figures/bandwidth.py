"""Bandwidth as a grid of bars, with a row for each case and a column for each variant."""

from collections.abc import Sequence

from matplotlib.collections import PolyCollection

from bench.formatting import size
from bench.publish.cases.case_view import CaseView, in_order
from bench.publish.cases.family_views import views_of
from bench.publish.cases.side_by_side import CaseInRuns
from bench.publish.figures.page_layout import INNER_WIDTH, PageLayout, text_width
from bench.publish.figures.panels import Page, bar
from bench.publish.figures.style import BAND, FAINT, RUN_COLOURS, looks

_MOST_LABELS, _SIZES, _WIDEST_CELL, _GAP = 1.75, 0.62, 2.2, 0.07
_HEAD, _FIGURE, _BAR, _ROW_GAP, _L2_ROW = 0.24, 0.12, 0.08, 0.06, 0.2


def bandwidths(view: CaseView) -> dict[str, float]:
    """In GB/s, of the variants that can be ranked and of the floor that moves the same bytes."""
    variants = [*view.ranking(), *([view.yardstick] if view.yardstick else [])]
    return {each: rate for each in variants if (rate := view.gigabytes_per_second(each))}


def variants_with_bandwidth(cases: Sequence[CaseInRuns]) -> list[str]:
    views = [view for case in cases for view in case.views.values()]
    described = max(views, key=lambda view: len(view.record.roles) if view.record else 0)
    shown = (each for view in views for each in bandwidths(view) if each not in view.alike_twins)
    return in_order(described.record, dict.fromkeys(shown))


def bandwidth_figure(page: Page, variants: Sequence[str], l2_bytes: int | None) -> PageLayout:
    """The cases come from the smallest up. `l2_bytes` is None unless all the runs agree on it."""
    cases, first = page.cases, page.cases[0].first
    note = (
        f"{views_of(first.family).bytes_note}, divided by the median {page.device_metrics} in "
        "graph mode. The numbers are GB/s. In each case, a full bar is the highest bandwidth."
    )
    if any(set(variants) - set(bandwidths(view)) for view in page.views):
        note += " A gap means that a variant has no timing that can be compared."
    if floor := next((view.yardstick for view in page.views if view.yardstick in variants), None):
        note += f" The {floor} kernel only moves the bytes, so it is hard to beat."
    sizes = [case.first.bytes_moved or 0 for case in cases]
    first_beyond_l2 = next((at for at, n in enumerate(sizes) if l2_bytes and n > l2_bytes), None)
    heights = [_ROW_GAP + (_FIGURE + _BAR) * len(case.views) for case in cases]
    height = _HEAD + sum(heights) + (0 if first_beyond_l2 is None else _L2_ROW) + 0.1
    note += page.interval_caveat + page.doubts
    layout = PageLayout(page.title, note, page.source, height, page.run_keys)
    axes = layout.axes(0, 0, INNER_WIDTH, height)
    axes.set(xlim=(0, INNER_WIDTH), ylim=(height, 0))
    axes.set_axis_off()

    labels = min(_MOST_LABELS, max(text_width(case.title) for case in cases) + 0.05)
    cell = min(_WIDEST_CELL, (INNER_WIDTH - labels - _SIZES) / len(variants))
    lefts = {variant: labels + _SIZES + at * cell for at, variant in enumerate(variants)}
    room, sizes_end = cell - _GAP, labels + _SIZES - 0.12
    layout.text(sizes_end, 0.1, "moved", room=_SIZES, ha="right", color=FAINT)
    for variant, left in lefts.items():
        layout.text(left, 0.1, variant, room=room, bold=True)

    tracks, bars, colours, top = [], [], [], _HEAD
    for at, (case, row_height) in enumerate(zip(cases, heights, strict=True)):
        if l2_bytes and at == first_beyond_l2:
            said, y = f"larger than L2, which holds {size(l2_bytes)}", top + _L2_ROW / 2 - 0.03
            layout.text(0, y, said, room=INNER_WIDTH, color=FAINT)
            ends = text_width(said) + 0.1, INNER_WIDTH
            axes.plot(ends, [y, y], color=FAINT, linestyle="--", linewidth=0.6)
            top += _L2_ROW
        middle = top + (row_height - _ROW_GAP) / 2
        layout.text(0, middle, case.title, room=labels)
        moved = size(sizes[at])
        layout.text(sizes_end, middle, moved, room=_SIZES - 0.14, ha="right", color=FAINT)
        rates = {place: bandwidths(view) for place, view in case.views.items()}
        highest = max(rate for each in rates.values() for rate in each.values())
        for line, (place, view) in enumerate(case.views.items()):
            y = top + line * (_FIGURE + _BAR) + _FIGURE
            for variant in (each for each in variants if each in rates[place]):
                left, rate = lefts[variant], rates[place][variant]
                tracks.append(bar(left, left + room, y + _BAR / 2, _BAR))
                bars.append(bar(left, left + room * rate / highest, y + _BAR / 2, _BAR))
                colours.append(
                    RUN_COLOURS[place] if page.labels else looks(view.record, variant)[0]
                )
                figure = f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"
                layout.text(left, y - 0.056, figure, room=room, size=6, color=FAINT)
        top += row_height
    axes.add_collection(PolyCollection(tracks, color=BAND, linewidth=0), autolim=False)
    axes.add_collection(PolyCollection(bars, facecolors=colours, linewidth=0), autolim=False)
    return layout
