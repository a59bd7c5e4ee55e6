"""Hardware counters: the roofline, what bounds each kernel, and traffic against the least."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import atan2, ceil, degrees
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from bench.counters.derive import BUSY_PERCENT
from bench.counters.operations import operation_counters
from bench.counters.record import DISTORTED, FAILED, Record
from bench.counters.views.groups import Group, distinct_labels, grouped, longest
from bench.counters.views.tables import job_title
from bench.formatting import MISSING, duration, factor, listed, size
from bench.model.plan import Array
from bench.publish.cases.family_views import paged
from bench.publish.figures.drawing import Drawing
from bench.publish.figures.page_layout import (
    INNER_WIDTH,
    PageLayout,
    Source,
    log_ticks,
    plain,
    set_ticks,
    text_width,
)
from bench.publish.figures.panels import key
from bench.publish.figures.style import BAND, BOUND_LOOKS, FAINT, INK, TASK_COLOURS
from bench.publish.publication import FigureSet
from bench.records.summary import SUMMARY_FILE

_MOST_MARKS, _MOST_BARS, _LABEL_LENGTH = 32, 60, 52
_LEFT, _HEIGHT, _FOOT, _LINE = 0.65, 3.2, 0.45, 0.125
_READ, _WRITTEN, _MOVED = TASK_COLOURS[2], TASK_COLOURS[0], FAINT
_IDLE = "#b0b0b0"


class _Mark(NamedTuple):
    number: int
    label: str
    x: float
    y: float
    bound: str | None
    is_lower_bound: bool
    total_ns: float


class _Bar(NamedTuple):
    title: str
    read: float | None
    moved: float
    least: float | None


def counter_figures(record: Record, source: Source) -> FigureSet:
    """A job that failed is in no figure."""
    drawings, left_out = list[Drawing](), list[str]()

    def add(name: str, title: str, draw: Callable[..., PageLayout], *shown: object) -> None:
        drawings.append(Drawing(name, title, [SUMMARY_FILE], partial(draw, source, *shown)))

    everything = grouped(record)
    groups = [group for job, own in everything if job.status != FAILED for group in own]
    # Our own kernels' names do not tell the case, and several variants can share a kernel.
    tags = [job.title if record.ncu else f"job {at}" for at, job in enumerate(record.jobs)]
    owners = {
        group.number: tag
        for tag, (_, own) in zip(tags, everything, strict=True)
        for group in own
        if len(set(tags)) > 1
    }

    def marks(
        place: Callable[[Group], tuple[float, float] | None], most: int, inexact: str = ""
    ) -> list[_Mark]:
        places = {group.number: at for group in groups if (at := place(group))}
        shown = longest([each for each in groups if each.number in places], most)
        return [
            _Mark(
                group.number,
                " · ".join(filter(None, [owners.get(group.number), label])),
                *places[group.number],
                group.bound,
                bool(inexact) and group.has(inexact),
                group.total_ns,
            )
            for group, label in zip(shown, distinct_labels(shown, _LABEL_LENGTH), strict=True)
        ]

    if found := marks(_on_roofline, _MOST_MARKS, "flops_partial"):
        peaks = {width: _peak(groups, f"peak_{width}_gflop_per_s") for width in ("fp32", "fp64")}
        peaks["tensor"] = max(
            (peak for each in groups for peak in _tensor_peaks(each)), default=None
        )
        roofs = {width: peak for width, peak in peaks.items() if peak}
        add("roofline", "Roofline", _roofline, found, _peak(groups, "peak_gb_per_s"), roofs)
    else:
        left_out.append(
            "Roofline: it needs a time, DRAM bytes, and counts of floating-point operations, "
            "as `ncu --set roofline --page raw` prints."
        )
    if found := marks(_shares_of_peak, _MOST_BARS):
        add("bounds", "What bounds each kernel", _bounds, found)
    else:
        left_out.append(
            "Bounds: it needs the SM and memory throughputs of the Speed Of Light section."
        )
    bars = [
        _Bar(job_title(record, number), job.total("bytes_read"), moved, job.least_bytes)
        for number, job in enumerate(record.jobs)
        if job.status != FAILED and (moved := job.total("dram_bytes"))
    ]
    if len(bars) > 1 or any(bar.least for bar in bars):
        for suffix, _, shown in paged(bars, _MOST_BARS):
            add(f"traffic{suffix}", "DRAM traffic", _traffic, shown)
    return FigureSet(drawings, left_out, iter(()))


def _on_roofline(group: Group) -> tuple[float, float] | None:
    operations, traffic = group.typical("gflop_per_s"), group.typical("gb_per_s")
    if operations and traffic and all(1e-12 < each < 1e12 for each in (operations, traffic)):
        return operations / traffic, operations
    return None


def _shares_of_peak(group: Group) -> tuple[float, float] | None:
    levels = [group.typical(f"{level}_percent") or 0 for level in ("memory", "dram", "l2")]
    sm = group.typical("sm_percent")
    return (min(max(levels), 100), min(sm, 100)) if group.bound and sm is not None else None


def _peak(groups: Sequence[Group], name: str) -> float | None:
    known = [peak for group in groups if (peak := group.typical(name)) and 1e-12 < peak < 1e12]
    # Clocks wander a little from launch to launch. Beyond that, these are different GPUs.
    return max(known) if known and max(known) < 1.5 * min(known) else None


def _tensor_peaks(group: Group) -> Iterator[float]:
    """Yield the stated peak in GFLOP/s for each type that the kernel gave its tensor cores."""
    metrics = group.kernels[0].metrics
    for name, roll_up, _ in operation_counters(tuple(metrics)).each:
        peak = metrics.get(f"{name.removesuffix(roll_up)}.sum.peak_sustained_elapsed.per_second")
        is_used = "tensor" in name and metrics[name].value
        rate = peak.value if peak and peak.unit == "1/s" else None
        if is_used and isinstance(rate, int | float) and 1 < rate < 1e21:
            yield rate / 1e9


def _only_the_longest(marks: Sequence[_Mark], most: int) -> str:
    return f" Only the {most} kernels with the most time are shown." if len(marks) == most else ""


def _scatter(note: str, source: Source, marks: Sequence[_Mark]) -> tuple[PageLayout, Axes]:
    """Kernels are numbered as in the tables, and named in two columns under the plot."""
    bounds = [bound for bound in BOUND_LOOKS if bound in {mark.bound for mark in marks}]
    legend = [
        key(f"bound: {each or 'unknown'}", color=BOUND_LOOKS[each][0], marker=BOUND_LOOKS[each][1])
        for each in bounds
    ]
    if any(mark.is_lower_bound for mark in marks):
        legend.append(key("hollow: at least this", marker="o", markerfacecolor="white"))
    lines, top = ceil(len(marks) / 2), _HEIGHT + _FOOT + 0.1
    note += _only_the_longest(marks, _MOST_MARKS)
    layout = PageLayout("Roofline", note, source, top + _LINE * lines + 0.05, legend)
    axes = layout.axes(_LEFT, 0.05, INNER_WIDTH - _LEFT - 0.2, _HEIGHT)
    axes.grid(True)
    for at, mark in enumerate(marks):
        tint, shape = BOUND_LOOKS[mark.bound]
        face = "white" if mark.is_lower_bound else tint
        axes.scatter(
            mark.x, mark.y, 18, face, marker=shape, edgecolors=tint, zorder=3, clip_on=False
        )
        column, line = divmod(at, lines)
        _name(layout, mark, column * INNER_WIDTH / 2, top + _LINE * line, INNER_WIDTH / 2)
    return layout, axes


def _name(layout: PageLayout, mark: _Mark, left: float, y: float, room: float) -> None:
    layout.text(left + 0.2, y, str(mark.number), room=0.2, size=6.5, ha="right", color=FAINT)
    layout.text(left + 0.27, y, mark.label, room=room - 0.3, size=6.5)


def _number_marks(axes: Axes, marks: Sequence[_Mark]) -> None:
    """Marks that lie on top of each other share a label. Give the axes their limits first."""
    near: list[tuple[Array, list[_Mark]]] = []
    for mark in marks:
        at = axes.transData.transform((mark.x, mark.y))
        heap = next((heap for centre, heap in near if np.abs(at - centre).max() < 36), None)
        if heap is None:
            near.append((at, heap := []))
        heap.append(mark)
    for at, heap in near:
        is_right = at[0] > axes.bbox.x0 + 0.85 * axes.bbox.width
        axes.annotate(
            listed((str(mark.number) for mark in heap), 4),
            (heap[0].x, max(mark.y for mark in heap)),
            (-3 if is_right else 3, 3),
            textcoords="offset points",
            fontsize=6,
            ha="right" if is_right else "left",
        )


def _roofline(
    source: Source, marks: Sequence[_Mark], traffic: float | None, roofs: dict[str, float]
) -> PageLayout:
    note = (
        "A kernel near the slope is limited by DRAM, and one near a flat roof by arithmetic. "
        f"Exponentials are not counted as operations. {DISTORTED}"
    )
    lacking = [name for name, peak in (("DRAM", traffic), ("arithmetic", roofs)) if not peak]
    note += f" The file states no peak for {listed(lacking)}." if lacking else ""
    if "tensor" in roofs:
        note += " The profiler's tensor peak may assume sparse matrices."
    elif roofs:
        note += " Tensor cores can pass the roofs."
    layout, axes = _scatter(note, source, marks)
    ys = [*(mark.y for mark in marks), *roofs.values()]
    # The slope ends at the highest roof. Without one it ends at the top of the plot, since the
    # rates to which it would go on can be beyond any GPU.
    top = max(ys) if roofs else 3 * max(ys)
    corners = [peak / traffic for peak in (*roofs.values(), top) if traffic]
    xs = [*(mark.x for mark in marks), *corners]
    left, right, low, high = min(xs) / 10, max(xs) * 5, min(ys) / 3, max(ys) * 3
    axes.set(xscale="log", yscale="log", xlim=(left, right), ylim=(low, high))
    scale, unit = (1000, "TFLOP/s") if high > 10_000 and low > 1 else (1, "GFLOP/s")
    axes.set(xlabel="FLOP for each byte of DRAM traffic, log scale", ylabel=f"{unit}, log scale")
    small: dict[str, Any] = {"textcoords": "offset points", "fontsize": 6.5}
    if traffic:
        axes.plot([left, top / traffic], [traffic * left, top], color=INK, linewidth=0.9)
        foot = max(low, traffic * left)
        middle = (foot * top) ** 0.5
        said, at = f"DRAM peak, {traffic:,.0f} GB/s", (middle / traffic, middle)
        (x0, y0), (x1, y1) = axes.transData.transform([(foot / traffic, foot), at])
        slope: dict[str, Any] = {"rotation": degrees(atan2(y1 - y0, x1 - x0)), "ha": "center"}
        axes.annotate(said, at, (-2, 3), rotation_mode="anchor", **slope, **small)
    for kind, peak in roofs.items():
        axes.plot(
            [peak / traffic if traffic else left, right], [peak, peak], color=INK, linewidth=0.9
        )
        said = f"{kind} peak, {plain(float(f'{peak / scale:.4g}'))} {unit}"
        axes.annotate(said, (right, peak), (-2, 2), ha="right", **small)
    set_ticks(axes.xaxis, log_ticks(left, right, 9))
    set_ticks(axes.yaxis, log_ticks(low, high, 8), lambda tick: plain(tick / scale))
    _number_marks(axes, marks)
    return layout


def _bounds(source: Source, marks: Sequence[_Mark]) -> PageLayout:
    note = (
        "Throughput as a share of its peak. That of memory is of its busiest level. Below "
        f"{BUSY_PERCENT}% of both, a kernel is bound by latency, or by its link to the host or a "
        "peer. Otherwise the busier of the two bounds it, and that bar is in colour. The time is "
        "that of all the kernel's launches under the profiler."
    ) + _only_the_longest(marks, _MOST_BARS)
    lane, head, gap, figures = 0.16, 0.22, 0.18, 1.24
    labels = min(3.5, 0.4 + max(text_width(mark.label) for mark in marks))
    plot = (INNER_WIDTH - labels - figures) / 2 - gap
    height = lane * len(marks)
    layout = PageLayout("What bounds each kernel", note, source, head + height + 0.3)
    shares = {"memory": [mark.x for mark in marks], "compute": [mark.y for mark in marks]}
    for column, (bound, values) in enumerate(shares.items()):
        left = labels + column * (plot + gap)
        layout.text(left, 0.1, bound, room=plot, bold=True)
        axes = layout.axes(left, head, plot, height)
        tints = [BOUND_LOOKS[bound][0] if mark.bound == bound else _IDLE for mark in marks]
        axes.barh(range(len(marks)), values, 0.7, color=tints)
        axes.axvline(BUSY_PERCENT, color=INK, linewidth=0.6, linestyle="--")
        axes.set(xlim=(0, 100), ylim=(len(marks) - 0.5, -0.5), facecolor=BAND)
        axes.yaxis.set_visible(False)
        set_ticks(axes.xaxis, [BUSY_PERCENT, 100], "{:.0f}%".format)
    left = labels + 2 * (plot + gap)
    layout.text(left, 0.1, "bound by", room=0.7, bold=True)
    layout.text(INNER_WIDTH, 0.1, "time", room=0.45, bold=True, ha="right")
    for at, mark in enumerate(marks):
        y, time = head + lane * (at + 0.5), duration(mark.total_ns) if mark.total_ns else MISSING
        _name(layout, mark, 0, y, labels - 0.05)
        layout.text(left, y, mark.bound or MISSING, room=0.7)
        layout.text(INNER_WIDTH, y, time, room=0.48, ha="right")
    return layout


def _traffic(source: Source, bars: Sequence[_Bar]) -> PageLayout:
    is_relative = all(bar.least for bar in bars)
    legend: list[Artist] = [
        Patch(color=_READ, label="read"),
        Patch(color=_WRITTEN, label="written"),
    ]
    if any(bar.read is None for bar in bars):
        legend.append(Patch(color=_MOVED, label="read and written"))
    note = "Summed over each job's launches. What is still in L2 when a kernel ends is not counted."
    lane, labels, figures = 0.17, 2.5, 1.2
    layout = PageLayout("DRAM traffic", note, source, lane * len(bars) + _FOOT, legend)
    axes = layout.axes(labels, 0, INNER_WIDTH - labels - figures, lane * len(bars))
    for at, bar in enumerate(bars):
        scale = bar.least if is_relative and bar.least else 2**20
        axes.barh(at, bar.moved / scale, 0.7, color=_MOVED if bar.read is None else _WRITTEN)
        axes.barh(at, (bar.read or 0) / scale, 0.7, color=_READ)
        figure = size(round(bar.moved)) + (
            f", {factor(bar.moved / bar.least)}" if bar.least else ""
        )
        layout.text(0, lane * (at + 0.5), bar.title, room=labels - 0.1)
        layout.text(INNER_WIDTH, lane * (at + 0.5), figure, room=figures - 0.05, ha="right")
    if is_relative:
        axes.axvline(1, color=INK, linewidth=0.8)
    axes.set(
        ylim=(len(bars) - 0.5, -0.5),
        xlabel="times the least that it needs" if is_relative else "MiB",
    )
    axes.xaxis.set_major_formatter(lambda value, _: plain(value))
    axes.yaxis.set_visible(False)
    axes.xaxis.grid(True)
    return layout
