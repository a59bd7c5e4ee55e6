"""A panel for each case, with a labelled lane for each variant and its figures in columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from matplotlib.artist import Artist
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bench.formatting import listed
from bench.kernel_names import clipped
from bench.publish.cases.case_view import CaseView, in_order
from bench.publish.cases.side_by_side import MAX_LABEL_LENGTH, CaseInRuns
from bench.publish.diff.record import EVENT_INTERVAL
from bench.publish.document import printable
from bench.publish.figures.page_layout import INNER_WIDTH, PageLayout, Source, text_width
from bench.publish.figures.style import BAND, FAINT, INK, RUN_COLOURS, looks

_GUTTER, _LABELS = 0.22, 0.76
# Long names get more room than `_LABELS`, and beyond this a panel takes the whole width.
_MOST_SHARED_LABELS, _MOST_LABELS = 1.3, 2.6
_HEAD, _FOOT = 0.33, 0.42
# The height that each run has in a variant's lane, where there are several.
_RUN_LANE = 0.125


@dataclass(frozen=True)
class Page:
    """What a figure of several cases shows."""

    title: str
    source: Source
    cases: Sequence[CaseInRuns]
    # Of the runs, if there are several.
    labels: Sequence[str] = ()

    @property
    def views(self) -> list[CaseView]:
        return [view for case in self.cases for view in case.views.values()]

    @property
    def run_keys(self) -> list[Artist]:
        places = sorted({place for case in self.cases for place in case.views})
        return [run_key(at, self.labels[at]) for at in places] if self.labels else []

    @property
    def device_metrics(self) -> str:
        return " or ".join(dict.fromkeys(view.device_metric for view in self.views))

    @property
    def interval_caveat(self) -> str:
        if all(view.device_metric != EVENT_INTERVAL for view in self.views):
            return ""
        return f" In a small case, {EVENT_INTERVAL} also counts the GPU's waits for the host."

    @property
    def caveats(self) -> str:
        marked = any(set(view.through_python) & set(view.timings.variants) for view in self.views)
        note = " A star means that Python submits the stream mode." if marked else ""
        if any(view.copies_inputs(each) for view in self.views for each in view.timings.variants):
            note += " Speed-ups count the copies into a graph's inputs, and times do not."
        return note + self.doubts

    @property
    def doubts(self) -> str:
        note = ""
        if unmatched := dict.fromkeys(each for view in self.views for each in view.unmatched):
            note += f" OUTPUTS NOT SHOWN TO MATCH, so do not compare: {listed(unmatched, 3)}."
        unverified = dict.fromkeys(each for view in self.views for each in view.unverified)
        return note + (f" UNVERIFIED: {listed(unverified, 3)}." if unverified else "")


class Row(NamedTuple):
    """One variant in one run. Its middle and its height are measured in lanes."""

    at: float
    height: float
    variant: str
    view: CaseView
    colour: str


class Panel:
    """In the axes, lane i is centred on y = i, and the first lane is at the top."""

    def __init__(
        self,
        layout: PageLayout,
        case: CaseInRuns,
        box: tuple[float, float, float],
        lane: float,
        columns: dict[str, float],
        colours_runs: bool,
    ) -> None:
        left, top, width = box
        views = case.views.values()
        described = max(views, key=lambda view: len(view.timings.variants))
        variants, height = in_order(described.record, case.variants), 1 / len(views)
        self.rows = [
            Row(
                at - 0.5 + (line + 0.5) * height,
                height,
                variant,
                view,
                RUN_COLOURS[place] if colours_runs else looks(view.record, variant)[0],
            )
            for at, variant in enumerate(variants)
            for line, (place, view) in enumerate(case.views.items())
            if variant in view.timings.variants
        ]
        self._layout, self._top, self._lane = layout, top + _HEAD, lane
        self._colours_runs, count = colours_runs, len(variants)
        labels = _label_room(case)
        plot_width = width - labels - sum(columns.values())
        self.axes = layout.axes(left + labels, self._top, plot_width, lane * count)
        self.axes.set_ylim(count - 0.5, -0.5)
        self.axes.yaxis.set_visible(False)
        self.axes.spines["left"].set_visible(False)
        self.axes.xaxis.grid(True)
        bands = [bar(0, 1, at, 1) for at in range(0, count, 2)]
        across = self.axes.get_yaxis_transform()
        self.axes.add_collection(
            PolyCollection(bands, color=BAND, linewidth=0, transform=across, zorder=0),
            autolim=False,
        )
        layout.text(left, top + 0.08, case.title, size=8, bold=True, room=width)
        for at, variant in enumerate(variants):
            is_marked = any(variant in view.through_python for view in views)
            label = f"{variant}*" if is_marked else variant
            layout.text(left, self._y(at), label, room=labels - 0.04)
        self._columns = []
        right = left + labels + plot_width
        for header, room in columns.items():
            right += room
            self._columns.append((right, room - 0.04))
            layout.text(right, self._top - 0.08, header, room=room - 0.04, ha="right", color=FAINT)

    def write(self, row: Row, cells: Sequence[str]) -> None:
        y, colour = self._y(row.at), row.colour if self._colours_runs else INK
        for (right, room), cell in zip(self._columns, cells, strict=True):
            self._layout.text(right, y, cell, room=room, ha="right", color=colour)

    def _y(self, at: float) -> float:
        return self._top + (at + 0.5) * self._lane


def panelled(
    page: Page, note: str, legend: Sequence[Artist], lane: float, columns: dict[str, float]
) -> tuple[PageLayout, list[Panel]]:
    """`columns` are the headers and widths of the figures beside each plot."""
    has_long_names = max(map(_label_room, page.cases)) > _MOST_SHARED_LABELS
    across = 1 if has_long_names else min(2, len(page.cases))
    width = (INNER_WIDTH - _GUTTER * (across - 1)) / across
    rows = [page.cases[at : at + across] for at in range(0, len(page.cases), across)]

    def lane_of(case: CaseInRuns) -> float:
        return max(lane, _RUN_LANE * len(case.views))

    heights = [_HEAD + _FOOT + max(lane_of(c) * len(c.variants) for c in row) for row in rows]
    keys = [*page.run_keys, *legend]
    layout = PageLayout(page.title, note + page.caveats, page.source, sum(heights), keys)

    def panels() -> Iterator[Panel]:
        for number, row in enumerate(rows):
            for place, case in enumerate(row):
                box = place * (width + _GUTTER), sum(heights[:number]), width
                yield Panel(layout, case, box, lane_of(case), columns, bool(page.labels))

    return layout, list(panels())


def _label_room(case: CaseInRuns) -> float:
    widest = max(map(text_width, case.variants), default=0)
    return min(max(_LABELS, widest), _MOST_LABELS)


def run_key(place: int, label: str) -> Patch:
    return Patch(color=RUN_COLOURS[place], label=printable(clipped(label, MAX_LABEL_LENGTH)))


def bar(start: float, end: float, at: float, thickness: float) -> list[tuple[float, float]]:
    above, below = at - thickness / 2, at + thickness / 2
    return [(start, above), (end, above), (end, below), (start, below)]


def key(label: str, **look: Any) -> Line2D:
    """An entry of a legend."""
    usual: dict[str, Any] = {"color": FAINT, "linestyle": "none", "markersize": 4}
    return Line2D([], [], label=label, solid_capstyle="butt", **usual | look)
