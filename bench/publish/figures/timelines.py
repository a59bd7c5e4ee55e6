"""Every task of a launch, in lanes of SMs or of rows, variants side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch

from bench.formatting import microseconds
from bench.model.plan import Array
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
from bench.records.traces import KINDS, Trace

Lanes = Literal["sm", "row"]

_ACROSS, _HEAD, _PLOT, _FOOT, _AXIS_ROOM = 3, 0.36, 1.98, 0.44, 0.42
_LEAST_PIXELS = 2
# A trace this many times as long as the shortest would squeeze the rest, and gets its own scale.
_OUTLIER = 8
_TASKS = {"A": "A: a tile's max and sum", "B": "B: merge a row", "C": "C: write a tile"}


@dataclass(frozen=True)
class Launch:
    record: TraceRecord
    trace: Trace


def timeline_figure(
    title: str, source: Source, launches: Sequence[Launch], lanes: Lanes, emulated: bool
) -> PageLayout:
    legend: list[Artist] = [Patch(color=TASK_COLOURS[kind], label=_TASKS[kind]) for kind in KINDS]
    legend.append(key("the last A ends", color=INK, linestyle="--", linewidth=0.8))
    note = (
        "Ordering only: the emulator has no clock, so lengths and gaps say nothing about speed."
        if emulated
        else "One launch of a build that stamps each task, from its first start to its last end. "
        "That leaves out the launch and includes the stamps, so it is not the variant's timing."
    )
    note += (
        " Where A and C run on an SM at once, they split its lane."
        if lanes == "sm"
        else " An early task is a B or C that starts before the last A ends."
    )
    across = min(_ACROSS, len(launches))
    height, width = _HEAD + _PLOT + _FOOT, INNER_WIDTH / across
    layout = PageLayout(title, note, source, height * ceil(len(launches) / across), legend)
    tasks = [launch.trace.columns() for launch in launches]
    spans = [max(1, int(each["end_ns"].max())) for each in tasks]
    shared = max(span for span in spans if span <= _OUTLIER * min(spans))
    count = max(int(each[lanes].max()) for each in tasks) + 1
    # Ticks of the emulator's counter are no nanoseconds, and get no scale.
    unit = 1 if emulated else 1000
    for number, (launch, columns, span) in enumerate(zip(launches, tasks, spans, strict=True)):
        left, top = number % across * width + _AXIS_ROOM, number // across * height
        room, end = width - _AXIS_ROOM - 0.1, 1.01 * (span if emulated else max(span, shared))
        record = launch.record
        lasted = "ordering only" if emulated else f"{microseconds(span / unit)} µs"
        own_scale = ", own scale" if span > shared and not emulated else ""
        layout.text(
            left, top + 0.1, f"{record.variant}: {lasted}{own_scale}", size=8, bold=True, room=room
        )
        early = (
            f"early: {record.b_before_last_a:,} of {record.rows:,} B, "
            f"{record.c_before_last_a:,} of {record.tiles:,} C"
        )
        layout.text(left, top + 0.25, early, size=6.5, room=room, color=FAINT)
        axes = layout.axes(left, top + _HEAD, room, _PLOT)
        picture = _painted(columns, columns[lanes], count, end, round(room * DPI))
        extent = (0, end / unit, count - 0.5, -0.5)
        axes.imshow(picture, aspect="auto", interpolation="none", extent=extent)
        last_a = columns["end_ns"][columns["kind"] == "A"].max()
        axes.axvline(last_a / unit, color=INK, linestyle="--", linewidth=0.8)
        set_ticks(axes.xaxis, [] if emulated else linear_ticks(0, end / unit, 4))
        set_ticks(axes.yaxis, linear_ticks(0, count - 0.5, 5, whole=True))
        axes.set_xlabel("order of events" if emulated else "µs from the first start")
        if number % across == 0:
            axes.set_ylabel("row" if lanes == "row" else "emulated SM" if emulated else "SM")
    return layout


def _painted(tasks: dict[str, Array], lanes: Array, count: int, end: float, width: int) -> Array:
    """Pixels, since a shape for each task would be slow to draw and megabytes of SVG."""
    rows = min(count, round(_PLOT * DPI) // 2)
    lanes = lanes.astype(np.int64) * rows // count
    first = np.minimum(tasks["start_ns"] * (width / end), width - _LEAST_PIXELS).astype(int)
    last = np.clip(
        np.ceil(tasks["end_ns"] * (width / end)).astype(int), first + _LEAST_PIXELS, width
    )
    active = {}
    for kind in KINDS:
        chosen = tasks["kind"] == kind
        starts, ends = (
            np.bincount(lanes[chosen] * (width + 1) + at[chosen], minlength=rows * (width + 1))
            for at in (first, last)
        )
        active[kind] = (starts - ends).reshape(rows, width + 1).cumsum(axis=1)[:, :width] > 0
    picture = np.full((rows, 2, width, 3), 255, np.uint8)
    # The last painted shows. B is rare and short, so it covers both halves of a lane.
    for half, order in enumerate(("CAB", "ACB")):
        for kind in order:
            picture[:, half][active[kind]] = np.round(np.multiply(to_rgb(TASK_COLOURS[kind]), 255))
    return picture.reshape(2 * rows, width, 3)
