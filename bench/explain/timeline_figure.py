"""A profile's timeline: what each GPU did throughout, and one repeat of the best sequence."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from bench.explain.gaps import Gaps
from bench.explain.readers.arrays import Intervals
from bench.explain.readers.timeline import Timeline
from bench.explain.results import CAUSES, Candidate, Explanation
from bench.formatting import counted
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
_BUSY, _LAUNCH = "#0072b2", "#009e73"
_IDLE = {"late": "#e69f00", "blocked": "#d55e00", "queued": "#cc79a7", "unknown": "#bbbbbb"}
_LEGEND = {
    "late": "idle: launched late",
    "blocked": "host blocked",
    "queued": "idle: already queued",
    "unknown": "idle: cause unknown",
}
_BINS, _MOST_DEVICES = 700, 8
_LANE, _SPACING, _LABELS, _AXIS = 0.5, 0.08, 0.6, 0.55


def timeline_picture(timeline: Timeline, gaps: dict[int, Gaps], found: Explanation) -> Picture:
    devices, best = list(gaps)[:_MOST_DEVICES], found.graph_candidates[:1]
    legend = [Patch(color=_BUSY, label="GPU busy")]
    legend += [Patch(color=_IDLE[cause], label=_LEGEND[cause]) for cause in CAUSES]
    legend += [Patch(color=_LAUNCH, label="launch call")] if best else []
    note = "The height of a colour is its share of each moment."
    note += f" These are the first {_MOST_DEVICES} GPUs." if len(gaps) > len(devices) else ""
    overview = len(devices) * (_LANE + _SPACING) + _AXIS
    height = overview + len(best) * (0.25 + 2 * (_LANE + _SPACING) + _AXIS)
    title = "Where the GPU's time went"
    with house_style():
        layout = PageLayout(title, note, Source(f"{found.file}, {found.profiler}"), height, legend)
        lanes = {f"GPU {device}": _device_layers(gaps[device]) for device in devices}
        _draw(
            layout,
            0,
            lanes,
            timeline.origin,
            (int(timeline.work.start[0]), int(timeline.work.end.max())),
        )
        for candidate in best:
            about = f"One repeat of sequence no. 1: {counted(candidate.kernels, 'kernel')}"
            layout.text(0, overview + 0.08, about, size=8, bold=True, room=INNER_WIDTH)
            lanes = {"host": _host_layers(timeline, candidate)}
            lanes[f"GPU {candidate.device}"] = _device_layers(gaps[candidate.device])
            start, end = (
                timeline.origin + at
                for at in (candidate.example_start_ns, candidate.example_end_ns)
            )
            margin = (end - start) // 10 + 1000
            _draw(layout, overview + 0.25, lanes, start, (start - margin, end + margin))
        return Picture(title, layout.encode("svg"))


def _device_layers(gaps: Gaps) -> dict[str, Intervals]:
    layers = {_BUSY: gaps.busy}
    for at, cause in enumerate(CAUSES):
        starts = gaps.start[gaps.cause == at]
        layers[_IDLE[cause]] = Intervals(starts, starts + gaps.duration[gaps.cause == at])
    return layers


def _host_layers(timeline: Timeline, candidate: Candidate) -> dict[str, Intervals]:
    """A blocking call has the colour of the idle time that it causes."""
    calls, is_launch = timeline.calls, timeline.launches
    own = np.isin(calls.thread, calls.thread[is_launch & (calls.process == candidate.process)])
    return {
        _LAUNCH: calls[own & is_launch & ~timeline.blocks].union,
        _IDLE["blocked"]: calls[own & timeline.blocks].union,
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
    unit, scale = ("s", 1e9) if length > 5e9 else ("ms", 1e6) if length > 5e6 else ("µs", 1e3)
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
