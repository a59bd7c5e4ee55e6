"""A profile's timeline: what each GPU did throughout, and one step with its kernels."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from bench.explain.analysis.explanation import Explained
from bench.explain.analysis.fusion import Fusion
from bench.explain.analysis.repeats import find_layers
from bench.explain.analysis.sample import Sample
from bench.explain.brief_names import brief_name
from bench.explain.readers.arrays import Intervals
from bench.explain.readers.timeline import Timeline, Work
from bench.explain.results import CAUSES, IDLE_LABELS, Step
from bench.formatting import duration
from bench.model.plan import Array
from bench.publish.document import Picture
from bench.publish.figures.page_layout import (
    INNER_WIDTH,
    PageLayout,
    Source,
    house_style,
    linear_ticks,
    set_ticks,
)

# From Okabe and Ito's palette.
_BUSY, _LAUNCH, _WAIT, _FUSIBLE = "#0072b2", "#009e73", "#555555", "#56b4e9"
_IDLE = {
    "late": "#e69f00",
    "blocked": "#d55e00",
    "queued": "#cc79a7",
    "capture": "#f0e442",
    "first load": "#8c510a",
    "unknown": "#bbbbbb",
}
_BINS, _MOST_DEVICES, _MOST_KERNELS = 700, 8, 48
_LANE, _SPACING, _LABELS, _AXIS = 0.5, 0.08, 0.6, 0.55
_HEADING, _ROW, _NAMES, _TIMES = 0.25, 0.14, 2.1, 0.55
_STEP = _HEADING + 2 * (_LANE + _SPACING) + _AXIS


def timeline_picture(explained: Explained) -> Picture:
    found, timeline, sample = explained.found, explained.timeline, explained.sample
    devices = list(timeline.gpus)[:_MOST_DEVICES]
    legend = [Patch(color=_BUSY, label="GPU busy")]
    legend += [Patch(color=_IDLE[c], label=IDLE_LABELS[c]) for c in CAUSES if found.idle_ns(c)]
    note = "The height of a colour is its share of each moment."
    note += (
        f" These are the first {_MOST_DEVICES} GPUs." if len(timeline.gpus) > len(devices) else ""
    )
    height = overview = len(devices) * (_LANE + _SPACING) + _AXIS
    if sample:
        labels = {_LAUNCH: "host launches", _WAIT: "host waits", _FUSIBLE: "candidate for fusion"}
        legend += [Patch(color=colour, label=label) for colour, label in labels.items()]
        about, rows = named_work(sample)
        height += _STEP + _HEADING + _ROW * len(rows) + _AXIS
    title = "Where the GPU's time went"
    with house_style():
        layout = PageLayout(title, note, Source(f"{found.file}, {found.profiler}"), height, legend)
        lanes = {f"GPU {device}": _device_layers(explained, device) for device in devices}
        whole = int(timeline.work.start[0]), int(timeline.work.end.max())
        _draw(layout, 0, lanes, timeline.origin, whole)
        if sample:
            _draw_step(layout, overview, explained, sample.work[sample.example])
            _draw_kernels(layout, overview + _STEP, sample, rows, about)
        return Picture(title, layout.encode("svg"))


def named_work(sample: Sample) -> tuple[str, Array]:
    """Return a heading and the rows to name. A long step starts with set-up, so name a layer."""
    rows = np.arange(sample.example.start, sample.example.stop)
    if len(rows) <= _MOST_KERNELS:
        return "Its work", rows
    kernels = rows[sample.is_kernel[rows]]
    if not (layers := find_layers(sample.work.name[kernels])):
        return f"The first {_MOST_KERNELS} of its {len(rows):,} launches", rows[:_MOST_KERNELS]
    layer = kernels[layers.starts[len(layers.starts) // 2] :][: layers.length]
    some = f"The first {_MOST_KERNELS} of the" if len(layer) > _MOST_KERNELS else "The"
    about = f"{some} {len(layer):,} kernels that repeat {len(layers.starts):,} times in it"
    return about, layer[:_MOST_KERNELS]


def _draw_step(layout: PageLayout, top: float, explained: Explained, example: Work) -> None:
    step, timeline = explained.found.steps[0], explained.timeline
    layout.text(0, top + 0.08, "One typical step", size=8, bold=True, room=INNER_WIDTH)
    lanes = {"host calls": _host_layers(timeline, step)}
    lanes[f"GPU {step.device}"] = _device_layers(explained, step.device)
    start, end = int(example.start.min()), int(example.end.max())
    margin = (end - start) // 10 + 1000
    _draw(layout, top + _HEADING, lanes, start, (start - margin, end + margin))


def _draw_kernels(layout: PageLayout, top: float, sample: Sample, rows: Array, about: str) -> None:
    """Draw a row for each piece of work, with its name and its duration."""
    work, fusion = sample.work[rows], Fusion(sample)
    layout.text(0, top + 0.08, about, size=8, bold=True, room=INNER_WIDTH)
    top += _HEADING
    zero = int(work.start.min())
    length = max(1, int(work.end.max()) - zero)
    unit, scale = _unit(length)
    axes = layout.axes(_NAMES, top, INNER_WIDTH - _NAMES - _TIMES, _ROW * len(rows))
    colours = np.where(fusion.is_candidate[rows], _FUSIBLE, _BUSY).tolist()
    # An edge keeps the shortest kernels visible.
    axes.barh(
        np.arange(len(rows)), work.duration / scale, 0.7, (work.start - zero) / scale,
        color=colours, edgecolor=colours, linewidth=0.4,
    )  # fmt: skip
    axes.set(xlim=(0, length / scale), ylim=(len(rows) - 0.5, -0.5), xlabel=unit)
    axes.yaxis.set_visible(False)
    set_ticks(axes.xaxis, linear_ticks(0, length / scale, 8))
    for row in range(len(rows)):
        y, name = top + (row + 0.5) * _ROW, work.name_of(row)
        layout.text(0, y, brief_name(name, 36), room=_NAMES - 0.08)
        layout.text(INNER_WIDTH, y, duration(work.duration[row]), room=_TIMES, ha="right")


def _unit(length_ns: int) -> tuple[str, float]:
    return ("s", 1e9) if length_ns > 5e9 else ("ms", 1e6) if length_ns > 5e6 else ("µs", 1e3)


def _device_layers(explained: Explained, device: int) -> dict[str, Intervals]:
    gaps, is_here = explained.gaps, explained.timeline.work.device == device
    layers = {_BUSY: gaps.busy[device]}
    for at, cause in enumerate(CAUSES):
        chosen = is_here & (gaps.cause == at)
        layers[_IDLE[cause]] = Intervals(gaps.start[chosen], gaps.end[chosen])
    return layers


def _host_layers(timeline: Timeline, step: Step) -> dict[str, Intervals]:
    calls, is_launch = timeline.calls, timeline.launches
    own = np.isin(calls.thread, calls.thread[is_launch & (calls.process == step.process)])
    return {
        _LAUNCH: calls[own & is_launch & ~timeline.blocks].union,
        _WAIT: calls[own & timeline.blocks].union,
    }


def _draw(
    layout: PageLayout,
    top: float,
    lanes: dict[str, dict[str, Intervals]],
    zero: int,
    span: tuple[int, int],
) -> None:
    length = max(1, span[1] - span[0])
    edges = span[0] + np.unique(np.linspace(0, length, _BINS + 1).round().astype(np.int64))
    unit, scale = _unit(length)
    times = (edges - zero) / scale
    for number, (label, layers) in enumerate(lanes.items()):
        y = top + number * (_LANE + _SPACING)
        layout.text(0, y + _LANE / 2, label, room=_LABELS - 0.05)
        axes = layout.axes(_LABELS, y, INNER_WIDTH - _LABELS - 0.15, _LANE)
        _stack(axes, times, edges, layers)
        is_last = number == len(lanes) - 1
        set_ticks(axes.xaxis, linear_ticks(times[0], times[-1], 10) if is_last else [])
        axes.set_xlabel(unit if is_last else "")


def _stack(axes: Axes, times: Array, edges: Array, layers: dict[str, Intervals]) -> None:
    below = np.zeros(len(edges) - 1)
    for colour, intervals in layers.items():
        share = intervals.covered(edges[:-1], edges[1:]) / np.diff(edges)
        if share.any():
            axes.stairs(below + share, times, baseline=below, fill=True, color=colour, linewidth=0)
            below = below + share
    axes.set_xlim(times[0], times[-1])
    axes.set_ylim(0, 1)
    axes.yaxis.set_visible(False)
    axes.spines["left"].set_visible(False)
