"""How much of one call is the GPU's work, and how much is the cost of launching it.

Each timing leaves out one more cost than the one before it, so the bars lie inside each other.
"""

from statistics import median

from matplotlib.artist import Artist
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke

from bench.formatting import MISSING, microseconds
from bench.publish.figures.page_layout import PageLayout, linear_ticks, set_ticks
from bench.publish.figures.panels import Page, Panel, Row, bar, key, panelled
from bench.publish.figures.style import INK, ONE_RUN_COLOUR

# How much of the full colour the bar of each timing has, in the order of `_times`.
_STRENGTHS = (0.22, 0.58, 1.0)
_THICKNESS = 0.72
# A call this many times as long as the panel's median would squeeze the rest, and is cut short.
_OUTLIER = 8
# The share of the axis that is kept free for the time of a stream call that lies beyond it.
_LABEL_SHARE = 0.45


def breakdown_figure(page: Page) -> PageLayout:
    has_unrolled = any(view.timings.unrolled for view in page.views)
    names: list[str | None] = ["the host's launch and sync", None, "the GPU's time"]
    if has_unrolled:
        names[1:] = ["starting a graph on the GPU", "the work on the GPU"]
    colour = INK if page.labels else ONE_RUN_COLOUR
    legend: list[Artist] = [
        Patch(color=_tint(colour, strength), label=name)
        for name, strength in reversed(list(zip(names, _STRENGTHS, strict=True)))
        if name
    ]
    legend.append(key("the same call on a stream", color=INK, marker="|", markersize=7))
    note = (
        "A whole bar is the median time of one graph launch and a sync. The GPU's part is "
        f"{page.device_metrics}, and the rest is the host's."
    )
    if has_unrolled:
        note += " The work is unrolled_us, or the GPU's whole part in a variant that lacks that."
    if any(view.host_loops for view in page.views):
        note += " A loop that the host decides has no bar, because the GPU's part includes waits."
    layout, panels = panelled(page, note + page.interval_caveat, legend, 0.16, {"on GPU": 0.48})
    for panel in panels:
        _draw(panel, page)
    return layout


def _times(row: Row) -> list[float | None]:
    view, variant = row.view, row.variant
    if variant in view.host_loops:
        return [None, None, None]
    device = view.device_us(variant)
    return [view.completion_us(variant, "graph"), device, view.unrolled_us(variant) or device]


def _draw(panel: Panel, page: Page) -> None:
    axes, rows = panel.axes, panel.rows
    streams = [row.view.completion_us(row.variant, "stream") for row in rows]
    times = [_times(row) for row in rows]
    typical = median([call for call, *_ in times if call] or [1])
    every = [each for each in (*streams, *(time for row in times for time in row)) if each]
    end = 1.04 * max((each for each in every if each <= _OUTLIER * typical), default=1)
    for stream, (call, *_) in zip(streams, times, strict=True):
        if stream and call and call <= end < stream:
            end = max(end, call / (1 - _LABEL_SHARE))
    shapes, colours = [], []
    for row, stream, (call, device, work) in zip(rows, streams, times, strict=True):
        colour, thickness = row.colour if page.labels else ONE_RUN_COLOUR, _THICKNESS * row.height
        # Noise can make a median longer than the one that holds it, and its bar then stops there.
        most = end
        for length, strength in zip((call, device, work), _STRENGTHS, strict=True):
            if length:
                most = min(most, length)
                shapes.append(bar(0, most, row.at, thickness))
                colours.append(_tint(colour, strength))
        if stream and stream <= end:
            edges = row.at - thickness / 2, row.at + thickness / 2
            (tick,) = axes.plot(2 * [stream], edges, INK, linewidth=1.1, solid_capstyle="butt")
            # Where the stream is the faster, its tick lies on a dark bar and needs a light edge.
            tick.set_path_effects([withStroke(linewidth=2.6, foreground="white")])
        beyond = f"{microseconds(call)} µs" if call and call > end else ""
        if not beyond and stream and stream > end:
            beyond = f"stream: {microseconds(stream)} µs"
        if beyond:
            ink = "white" if work and work > end else INK
            axes.text(end, row.at, f"{beyond} → ", size=6, ha="right", va="center", color=ink)
        panel.write(row, [f"{device / call:.0%}" if call and device else MISSING])
    axes.add_collection(PolyCollection(shapes, facecolors=colours, linewidth=0, zorder=1.5))
    axes.set(xlim=(0, end), xlabel="µs")
    set_ticks(axes.xaxis, linear_ticks(0, end, 6))


def _tint(colour: str, strength: float) -> tuple[float, float, float]:
    red, green, blue = (1 - strength * (1 - channel) for channel in to_rgb(colour))
    return red, green, blue
