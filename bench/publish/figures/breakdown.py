"""Where the time of one call goes.

The GPU works while the host enqueues and waits, so the three parts cannot be stacked in one bar.
"""

from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch

from bench.formatting import listed, microseconds
from bench.model.modes import MODES
from bench.publish.figures.page_layout import PageLayout, set_ticks
from bench.publish.figures.panels import Page, Panel, bar, panelled
from bench.publish.figures.style import FAINT

# None is a variant's colour.
_ENQUEUE, _SYNC, _DEVICE = "#404040", "#bfbfbf", "#44aa99"
_OFFSETS = {"stream": -0.23, "graph": 0.23}
_THICKNESS = 0.17


def breakdown_figure(page: Page) -> PageLayout:
    legend = [
        Patch(color=_ENQUEUE, label="host: enqueue"),
        Patch(color=_SYNC, label="host: sync, the rest of the call"),
        Patch(color=_DEVICE, label="device"),
    ]
    metrics = listed(dict.fromkeys(view.device_metric for view in page.views))
    note = (
        f"Medians in µs. Enqueue and device ({metrics}) are a call's share of a batch, and sync is "
        "one call less enqueue. The device works while the host enqueues and waits: its bar gives "
        "a length, not a position."
    )
    columns = {"mode": 0.39, "enqueue": 0.47, "sync": 0.41, "device": 0.41}
    layout, panels = panelled(page, note, legend, 0.25, columns)
    for panel in panels:
        bars = [
            each for at, variant in enumerate(panel.variants) for each in _bars(panel, at, variant)
        ]
        shapes, colours = [each[0] for each in bars], [each[1] for each in bars]
        panel.axes.add_collection(PolyCollection(shapes, facecolors=colours, linewidth=0, zorder=2))
        panel.axes.set_xlim(0, max([1.0, *(shape[1][0] for shape in shapes)]))
        set_ticks(panel.axes.xaxis, [0, 0.5, 1], "{:.0%}".format)
        panel.axes.set_xlabel("of the slower mode")
    return layout


def _bars(panel: Panel, at: int, variant: str) -> list[tuple[list[tuple[float, float]], str]]:
    """Also writes the lane's figures. Each variant has its own scale, so that all can be read."""
    view = panel.view
    scale = max(view.completion_us(variant, mode) or 0 for mode in MODES)
    bars = []
    for mode in MODES:
        whole = view.completion_us(variant, mode)
        enqueue, device = (
            view.timings.median(f"{variant}_{mode}", metric)
            for metric in ("host_enqueue_us", view.device_metric)
        )
        # A batch can fill the driver's queue, and then enqueuing includes waiting.
        sync = whole - enqueue if whole and enqueue and enqueue <= whole else None
        middle = at + _OFFSETS[mode]
        cells = [mode, *map(microseconds, (enqueue, sync, device))]
        panel.write(middle, cells, size=6, **({"color": FAINT} if mode == "stream" else {}))
        host, gpu = middle - _THICKNESS / 2, middle + _THICKNESS / 2
        if whole and enqueue:
            bars.append((bar(0, whole / scale, host, _THICKNESS), _SYNC))
            bars.append((bar(0, enqueue / scale, host, _THICKNESS), _ENQUEUE))
        if whole and device:
            start = max(0, whole - device) / scale
            bars.append((bar(start, start + device / scale, gpu, _THICKNESS), _DEVICE))
    return bars
