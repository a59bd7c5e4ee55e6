"""Every task of a launch, in lanes of SMs or of task groups, variants side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch

from bench.formatting import microseconds
from bench.kernel_names import clipped
from bench.model.plan import Array
from bench.model.tasks import LAUNCH, WAITING, TaskGraph
from bench.publish.figures.launch_rows import NAME_ROOM, draw_rows, rows_height
from bench.publish.figures.page_layout import (
    DPI,
    INNER_WIDTH,
    PageLayout,
    Source,
    linear_ticks,
    set_ticks,
)
from bench.publish.figures.panels import key
from bench.publish.figures.style import FAINT, INK, TASK_COLOURS
from bench.records.summary import TraceRecord
from bench.records.traces import Trace

Lanes = Literal["sm", "group"]

_ACROSS, _HEAD, _PLOT, _FOOT, _AXIS_ROOM = 3, 0.36, 1.98, 0.44, 0.42
_LEAST_PIXELS = 2
# A trace this many times as long as the shortest would squeeze the rest, and gets its own scale.
_OUTLIER = 8
# Where more groups than this follow each other, a task would be too narrow to see on an SM.
_MOST_GROUPS_BY_SM = 4
_WAITING_COLOUR = "#c8c8c8"


@dataclass(frozen=True)
class Launch:
    record: TraceRecord
    trace: Trace


def timeline_figure(
    title: str, source: Source, launches: Sequence[Launch], lanes: Lanes, emulated: bool
) -> PageLayout:
    graphs = [launch.trace.graph for launch in launches]
    labels = dict.fromkeys(kind.label for graph in graphs for kind in graph.kinds)
    colours = {label: TASK_COLOURS[at % len(TASK_COLOURS)] for at, label in enumerate(labels)}
    if WAITING in colours:
        colours[WAITING] = _WAITING_COLOUR
    # A legend cannot tell apart a launch of one small block, or two launches of one kernel.
    has_rows = len(labels) > len(TASK_COLOURS) or any(graph.group == LAUNCH for graph in graphs)
    legend: list[Artist] = [
        Patch(color=colour, label=clipped(label, 30))
        for label, colour in ({} if has_rows else colours).items()
    ]
    # A line marks the end of the first kind of task, which shows whether the others overlap it.
    firsts = {graph.kinds[0].name for graph in graphs if _has_phases(graph)}
    first = next(iter(firsts)) if len(firsts) == 1 else "task of the first kind"
    if firsts:
        legend.append(key(f"the last {first} ends", color=INK, linestyle="--", linewidth=0.8))
    note = (
        "Ordering only: the emulator has no clock, so lengths and gaps say nothing about speed."
        if emulated
        else "Each panel is one launch of a build that stamps its tasks. Its time includes the "
        "stamps and leaves out the launch, so it is not the variant's timing."
    )
    if firsts:
        note += f" An early task starts before the last {first} ends."
    if lanes == "sm":
        note += " Where two kinds of task run on an SM at once, they split its lane."
    elif not firsts:
        note += " Where two kinds of task run at once, they split the lane."
    if has_rows:
        note += " Under each panel, a bar spans one launch or one kind of task, in its name's row."
    across = ceil(len(launches) / ceil(len(launches) / (2 if has_rows else _ACROSS)))
    room_left = NAME_ROOM if has_rows else _AXIS_ROOM
    named = [rows_height(graph) if has_rows else 0 for graph in graphs]
    heights = [
        _HEAD + _PLOT + max(named[at : at + across]) + _FOOT for at in range(0, len(named), across)
    ]
    width = INNER_WIDTH / across
    layout = PageLayout(title, note, source, sum(heights), legend)
    tasks, parts = zip(*(_shown(launch.trace, lanes) for launch in launches), strict=True)
    spans = [max(1, int(each["end_ns"].max())) for each in tasks]
    shared = max(span for span in spans if span <= _OUTLIER * min(spans))
    count = max(int(each[lanes].max()) for each in tasks) + 1
    # Ticks of the emulator's counter are no nanoseconds, and get no scale.
    unit = 1 if emulated else 1000
    for number, (launch, columns, span) in enumerate(zip(launches, tasks, spans, strict=True)):
        left, top = number % across * width + room_left, sum(heights[: number // across])
        room, end = width - room_left - 0.1, 1.01 * (span if emulated else max(span, shared))
        record = launch.record
        lasted = "ordering only" if emulated else f"{microseconds(span / unit)} µs"
        own_scale = ", own scale" if span > shared and not emulated else ""
        layout.text(
            left, top + 0.1, f"{record.variant}: {lasted}{own_scale}", size=8, bold=True, room=room
        )
        graph, early = launch.trace.graph, _early_tasks(launch.trace)
        layout.text(left, top + 0.25, parts[number] or early, size=6.5, room=room, color=FAINT)
        axes = layout.axes(left, top + _HEAD, room, _PLOT)
        picture = _painted(graph, colours, columns, columns[lanes], count, end, round(room * DPI))
        extent = (0, end / unit, count - 0.5, -0.5)
        axes.imshow(picture, aspect="auto", interpolation="none", extent=extent)
        if early:
            last = columns["end_ns"][columns["kind"] == graph.kinds[0].name].max()
            axes.axvline(last / unit, color=INK, linestyle="--", linewidth=0.8)
        set_ticks(axes.yaxis, linear_ticks(0, count - 0.5, 5, whole=True))
        if number % across == 0:
            axes.set_ylabel(
                graph.group if lanes == "group" else "emulated SM" if emulated else "SM"
            )
        if has_rows:
            set_ticks(axes.xaxis, [])
            below = top + _HEAD + _PLOT
            axes = draw_rows(layout, (left, below, room), graph, columns, colours, end, unit)
        set_ticks(axes.xaxis, [] if emulated else linear_ticks(0, end / unit, 4))
        axes.set_xlabel("order of events" if emulated else "µs from the first start")
    return layout


def _shown(trace: Trace, lanes: Lanes) -> tuple[dict[str, Array], str]:
    """The tasks to draw and, unless they are all, which they are."""
    columns, graph = trace.columns(), trace.graph
    groups = np.unique(columns["group"])
    if lanes != "sm" or not graph.groups_follow_each_other or len(groups) <= _MOST_GROUPS_BY_SM:
        return columns, ""
    first, second = groups[len(groups) // 2 - 1 :][:2]
    is_shown = np.isin(columns["group"], (first, second))
    part = {name: column[is_shown] for name, column in columns.items()}
    start = part["start_ns"].min()
    part |= {name: part[name] - start for name in ("start_ns", "end_ns")}
    return part, f"only {graph.group} {first} and {graph.group} {second}"


def _has_phases(graph: TaskGraph) -> bool:
    """Whether all tasks of the first kind could end before any other starts.

    The first of a user's launches is no phase, and their rows show which launches overlap.
    """
    return len(graph.kinds) > 1 and not graph.groups_follow_each_other and graph.group != LAUNCH


def _early_tasks(trace: Trace) -> str:
    if not _has_phases(trace.graph):
        return ""
    first, *later = (kind.name for kind in trace.graph.kinds)
    counts = [(trace.early(kind, before=first), len(trace.stamps[kind]), kind) for kind in later]
    if len(counts) > 2:
        counts = [(sum(each[0] for each in counts), sum(each[1] for each in counts), "later tasks")]
    shares = ", ".join(f"{early:,} of {count:,} {what}" for early, count, what in counts)
    return shares and f"early: {shares}"


def _painted(
    graph: TaskGraph,
    colours: dict[str, str],
    tasks: dict[str, Array],
    lanes: Array,
    count: int,
    end: float,
    width: int,
) -> Array:
    """Pixels, since a shape for each task would be slow to draw and megabytes of SVG."""
    rows = min(count, round(_PLOT * DPI) // 2)
    lanes = lanes.astype(np.int64) * rows // count
    first = np.minimum(tasks["start_ns"] * (width / end), width - _LEAST_PIXELS).astype(int)
    last = np.clip(
        np.ceil(tasks["end_ns"] * (width / end)).astype(int), first + _LEAST_PIXELS, width
    )
    # Kinds that share a label are painted together.
    kinds: dict[str, list[str]] = {}
    for kind in graph.kinds:
        kinds.setdefault(kind.label, []).append(kind.name)
    active = {}
    for label, names in kinds.items():
        chosen = np.isin(tasks["kind"], names)
        starts, ends = (
            np.bincount(lanes[chosen] * (width + 1) + at[chosen], minlength=rows * (width + 1))
            for at in (first, last)
        )
        active[label] = (starts - ends).reshape(rows, width + 1).cumsum(axis=1)[:, :width] > 0
    picture = np.full((rows, 2, width, 3), 255, np.uint8)
    # The last painted shows. A task that is a whole group is rare and short, so it covers both
    # halves of a lane.
    rare = [kind.label for kind in graph.kinds if kind.is_whole_group]
    for half, order in enumerate((reversed(kinds), kinds)):
        for label in (*order, *rare):
            picture[:, half][active[label]] = np.round(np.multiply(to_rgb(colours[label]), 255))
    return picture.reshape(2 * rows, width, 3)
