"""Two timings of each variant as marks: stream beside graph, or the two kinds of GPU time."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from bench.formatting import microseconds
from bench.model.modes import MODES, Series
from bench.model.plan import Array
from bench.publish.figures.page_layout import PageLayout, log_ticks, plain, set_ticks
from bench.publish.figures.panels import Page, Row, key, panelled
from bench.publish.figures.style import FAINT
from bench.records.summary import UNROLLED, Percentiles

_METRIC = "host_single_us"
_OFFSET = 0.22
# An empty stretch of the axis this many times as high at its end is cut out.
_LONG_GAP = 20


def completion_figure(page: Page) -> PageLayout:
    def timings(row: Row) -> list[Percentiles | None]:
        return [row.view.timings.spread(Series(row.variant, mode), _METRIC) for mode in MODES]

    about = f"One call and a sync, on the host's clock ({_METRIC})."
    return _marks_figure(page, about, MODES, timings)


def gpu_time_figure(page: Page) -> PageLayout:
    has_unrolled = any(view.timings.unrolled for view in page.views)

    def timings(row: Row) -> list[Percentiles | None]:
        metrics = [row.view.device_metric, *([UNROLLED] if has_unrolled else [])]
        return [row.view.timings.spread(Series.graph(row.variant), metric) for metric in metrics]

    about = f"The GPU's time for a call that is a graph of its own ({page.device_metrics})"
    about += f", and with many calls in one graph ({UNROLLED})." if has_unrolled else "."
    names = ["alone", "of many"] if has_unrolled else ["median"]
    return _marks_figure(page, about + page.interval_caveat, names, timings)


def _marks_figure(
    page: Page,
    about: str,
    names: Sequence[str],
    timings: Callable[[Row], list[Percentiles | None]],
) -> PageLayout:
    """Of two timings, the first has a hollow mark, which stands a little higher."""
    styles = [(-_OFFSET, "white"), (_OFFSET, None)] if len(names) > 1 else [(0, None)]
    legend = [
        key(name, marker="o", markerfacecolor=fill or FAINT)
        for name, (_, fill) in zip(names, styles, strict=True)
    ]
    legend.append(key("p10 to p90", linestyle="-", linewidth=1.2))
    note = f"{about} Marks and numbers are medians, in µs. Each case has its own scale."
    layout, panels = panelled(page, note, legend, 0.17, dict.fromkeys(names, 0.48))
    for panel in panels:
        axes, marks = panel.axes, []
        for row in panel.rows:
            found = timings(row)
            panel.write(row, [microseconds(each.median if each else None) for each in found])
            marks += [
                (row.at + offset * row.height, spread, row.colour, fill)
                for spread, (offset, fill) in zip(found, styles, strict=True)
                if spread
            ]
        if not marks:
            continue
        lanes, spreads, colours, fills = zip(*marks, strict=True)
        lows, highs = [each.p10 for each in spreads], [each.p90 for each in spreads]
        scale = _LogScale(lows, highs)
        scale.label(axes)
        axes.hlines(lanes, scale.place(lows), scale.place(highs), colors=colours, linewidth=1.2)
        medians = scale.place([each.median for each in spreads])
        faces = [fill or edge for fill, edge in zip(fills, colours, strict=True)]
        axes.scatter(medians, lanes, 9, faces, edgecolors=colours, linewidths=0.8, zorder=3)
    return layout


class _LogScale:
    """Cut once where one variant lies far beyond the rest, so that those can be told apart."""

    def __init__(self, lows: Sequence[float], highs: Sequence[float]) -> None:
        order = np.argsort(lows)
        starts, ends = np.log10(lows)[order], np.maximum.accumulate(np.log10(highs)[order])
        gaps = np.append(starts[1:] - ends[:-1], 0)
        widest = int(gaps.argmax())
        is_cut = gaps[widest] > np.log10(_LONG_GAP)
        cut = gaps[widest] if is_cut else 0
        self._margin = max(0.04, 0.06 * (ends[-1] - starts[0] - cut))
        self._low, self._high = starts[0] - self._margin, ends[-1] + self._margin
        self._cut_at = ends[widest] + self._margin if is_cut else self._high
        self._far = 10 ** starts[widest + 1] if is_cut else None
        self._shift = cut - 4 * self._margin if is_cut else 0

    def place(self, values: ArrayLike) -> Array:
        powers = np.log10(values)
        places: Array = np.where(powers > self._cut_at, powers - self._shift, powers)
        return places

    def label(self, axes: Axes) -> None:
        last = self._cut_at - self._margin if self._far else self._cut_at
        ticks = log_ticks(10**self._low, 10**last, 5)
        right = self._high - self._shift
        if self._far:
            ticks.append(float(f"{self._far:.2g}"))
            right += self._margin
            cut = self._cut_at, self._cut_at + 0.6 * self._margin
            axes.axvspan(*cut, color="white", linewidth=0, ymin=-0.02, clip_on=False, zorder=2.6)
            for edge in cut:
                axes.axvline(edge, color=FAINT, linewidth=0.5, linestyle=":", zorder=2.7)
        axes.set_xlim(self._low, right)
        names = dict(zip(self.place(ticks).tolist(), map(plain, ticks), strict=True))
        set_ticks(axes.xaxis, list(names), names.__getitem__)
        axes.set_xlabel("µs, log scale with a cut" if self._far else "µs, log scale")
