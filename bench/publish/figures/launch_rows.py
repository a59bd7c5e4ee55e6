"""The key under a timeline: a row for each name, with a bar for each of its launches."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from bench.kernel_names import clipped
from bench.model.plan import Array
from bench.model.tasks import TaskGraph
from bench.publish.figures.page_layout import DPI, PageLayout, set_ticks
from bench.publish.figures.style import RULE

NAME_ROOM = 1.05
_ROW, _GAP = 0.12, 0.05
_MOST_ROWS, _LEAST_PIXELS = 100, 3


def rows_height(graph: TaskGraph) -> float:
    return _GAP + _ROW * len(_rows(graph))


def draw_rows(
    layout: PageLayout,
    place: tuple[float, float, float],
    graph: TaskGraph,
    tasks: Mapping[str, Array],
    colours: Mapping[str, str],
    end: float,
    unit: int,
) -> Axes:
    """`place` is the left, the top and the width. The axis ends at `end` and counts in `unit`s."""
    (left, top, width), rows, spans = place, _rows(graph), _spans(tasks)
    axes = layout.axes(left, top + _GAP, width, _ROW * len(rows))
    least = _LEAST_PIXELS * end / (width * DPI)
    labels = {kind.name: kind.label for kind in graph.kinds}
    for at, (name, kinds) in enumerate(rows.items()):
        middle = top + _GAP + _ROW * (at + 0.5)
        layout.text(left - 0.05, middle, name, room=NAME_ROOM - 0.1, size=6.5, ha="right")
        drawn = [kind for kind in kinds if kind in spans]
        # Launches take turns on the halves of a row, so that two in succession do not merge.
        halves = [(drawn[::2], -0.42, 0.42), (drawn[1::2], 0, 0.42)]
        for part, offset, height in halves if len(drawn) > 1 else [(drawn, -0.35, 0.7)]:
            bars = [(spans[kind][0] / unit, max(spans[kind][1], least) / unit) for kind in part]
            shades = [colours[labels[kind]] for kind in part]
            axes.broken_barh(bars, (at + offset, height), facecolors=shades)
    axes.hlines(np.arange(len(rows)) - 0.5, 0, end / unit, color=RULE, linewidth=0.4)
    axes.set(xlim=(0, end / unit), ylim=(len(rows) - 0.5, -0.5))
    set_ticks(axes.yaxis, [])
    return axes


def _rows(graph: TaskGraph) -> dict[str, list[str]]:
    """Return the kinds of task in each row, by the row's name."""
    rows: dict[str, list[str]] = {}
    for kind in graph.kinds:
        name = clipped(kind.label)
        has_room = name in rows or len(rows) < _MOST_ROWS
        rows.setdefault(name if has_room else "all others", []).append(kind.name)
    return rows


def _spans(tasks: Mapping[str, Array]) -> dict[str, tuple[int, int]]:
    """Return each kind's first start, and how long after that its last task ends."""
    order = np.argsort(tasks["kind"])
    kinds, firsts = np.unique(tasks["kind"][order], return_index=True)
    starts = np.minimum.reduceat(tasks["start_ns"][order], firsts)
    lengths = np.maximum.reduceat(tasks["end_ns"][order], firsts) - starts
    spans = zip(starts.tolist(), lengths.tolist(), strict=True)
    return dict(zip(kinds.tolist(), spans, strict=True))
