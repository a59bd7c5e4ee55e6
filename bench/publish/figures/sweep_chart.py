"""A sweep's chart: what wins at each size, the time of a call, and what a graph buys."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.patches import Patch

from bench.formatting import listed
from bench.publish.cases.case_view import CaseView
from bench.publish.cases.family_views import OwnFigure, paged
from bench.publish.decision.of_case import left_out
from bench.publish.decision.of_sweep import decisions_of, stretches
from bench.publish.document import printable
from bench.publish.figures.page_layout import (
    INNER_WIDTH,
    PageLayout,
    Source,
    linear_ticks,
    log_ticks,
    plain,
    set_ticks,
)
from bench.publish.figures.panels import key
from bench.publish.figures.style import ALERT, FAINT, INK, LINE_LOOKS
from bench.publish.sweeps.lines import Line, contenders, shown_lines
from bench.records.summary import Summary
from bench.records.sweep_record import Size, SweepRecord, spelled_point

_HEIGHT, _AXIS_ROOM, _WINNER_ROW, _HALF = 2.7, 0.55, 0.15, INNER_WIDTH / 2
# Values that span less than this factor are drawn on a linear axis.
_LOG_FROM = 8
_SHADE, _STRIPE = 0.5, 0.03


class _Run(NamedTuple):
    """One run's sweep. Its label is empty unless the chart holds several runs."""

    label: str
    summary: Summary
    sweep: SweepRecord

    def named(self, text: str) -> str:
        return f"{printable(self.label)}: {text}" if self.label else text


class _WinnerRow(NamedTuple):
    label: str
    colour: str
    # The runs of neighbouring sizes at which this way alone wins.
    wins: Sequence[Sequence[Size]] = ()
    # The sizes at which it is one of several that tie or are too close to call.
    shares: Sequence[Size] = ()
    # The sizes at which nothing wins, because no work was timed and shown to be right.
    lacks: Sequence[Size] = ()


def sweep_charts(runs: Mapping[str, Summary], cases: Collection[str]) -> Iterator[OwnFigure]:
    """Draw these cases of the runs, which go by their labels. Sweeps of one name share a chart."""
    by_name: dict[str, list[_Run]] = {}
    for label, summary in runs.items():
        for sweep in summary.sweeps:
            run = _Run(label if len(runs) > 1 else "", summary, sweep)
            by_name.setdefault(sweep.name, []).append(run)
    for found in by_name.values():
        # Lines along different axes cannot share a chart, so their cases get panels instead.
        if len({run.sweep.size_axis for run in found}) == 1:
            yield from _charts(found, cases)


def _charts(runs: Sequence[_Run], cases: Collection[str]) -> Iterator[OwnFigure]:
    """A chart holds as many lines as there are colours."""
    alike: dict[str, list[tuple[_Run, Line]]] = {}
    for run in runs:
        for line in shown_lines(run.summary, run.sweep):
            if readings := [each for each in line.readings if each.case in cases]:
                alike.setdefault(str(line), []).append((run, replace(line, readings=readings)))
    caveats = "".join(
        f" {run.named(said)}" for run in runs if (said := _caveats(run.summary, run.sweep).strip())
    )
    # A page ends between two variants, so that the lines of one stay together.
    most = len(LINE_LOOKS) // len(runs) * len(runs)
    sweep = runs[0].sweep
    for suffix, part, shown in paged([line for each in alike.values() for line in each], most):
        title = f"What wins: {sweep.name} against {sweep.size_axis}{part}"
        drawn = list(dict.fromkeys(each.case for _, line in shown for each in line.readings))
        lines = [replace(line, variant=run.named(line.variant)) for run, line in shown]
        rows = [row for run in runs for row in _winners(run, shown, cases)]
        draw = partial(_chart, lines, rows, caveats)
        name = f"sweep-{sweep.name}{suffix}"
        yield OwnFigure(name, title, drawn, draw, replaces_panels=True, can_overlay=True)


def _winners(
    run: _Run, page: Sequence[tuple[_Run, Line]], chosen: Collection[str]
) -> Iterator[_WinnerRow]:
    """A winner has the colour of its line. Its line may be on another page, or not exist."""
    decisions = decisions_of(run.summary, run.sweep)
    for fixed, cases in run.sweep.along_size():
        colours = {
            line.variant: colour
            for (its_run, line), (colour, _) in zip(page, LINE_LOOKS, strict=False)
            if its_run is run and line.fixed == fixed
        }
        others = f" with {spelled_point(fixed)}" if fixed else ""
        if not colours:
            continue
        best = {
            case: decisions[case].best
            for case in cases.values()
            if case in chosen and case in decisions
        }
        for way in dict.fromkeys(way for ways in best.values() for way in ways):
            alone = [case for case, ways in best.items() if ways == [way]]
            shared = [case for case, ways in best.items() if way in ways and case not in alone]
            yield _WinnerRow(
                run.named(f"{way}{others}"),
                colours.get(way.variant, FAINT),
                wins=list(stretches(cases, alone.__contains__)),
                shares=[size for size, case in cases.items() if case in shared],
            )
        if lacks := [size for size, case in cases.items() if case not in decisions]:
            yield _WinnerRow(run.named(f"no result{others}"), ALERT, lacks=lacks)


def _caveats(summary: Summary, sweep: SweepRecord) -> str:
    views = [CaseView(summary, case) for case in sweep.points if case in summary.timing_cases]
    copies = any(view.copies_inputs(each) for view in views for each in contenders(view))
    is_own = any(view.is_graph_already(each) for view in views for each in contenders(view))
    unless = ", unless the work launches that graph itself" if is_own else ""
    note = f" A graph's time includes the copies into its inputs{unless}." if copies else ""
    lacking = [
        spelled_point(point)
        for case, point in sweep.points.items()
        if not (record := summary.cases.get(case)) or left_out(record)
    ]
    absent = f" Work that failed, is unverified or was not run is left out: {listed(lacking, 3)}."
    return note + (absent if lacking else "")


def _chart(
    lines: Sequence[Line], winners: Sequence[_WinnerRow], caveats: str, title: str, source: Source
) -> PageLayout:
    looks = [_look(*look) for look in LINE_LOOKS]
    legend: list[Any] = [
        key(str(line), linestyle="-", **look) for line, look in zip(lines, looks, strict=False)
    ]
    legend += [
        key("stream", linestyle="--", linewidth=1, marker="s", fillstyle="none"),
        key("graph", linestyle="-", linewidth=1, marker="s"),
    ]
    if any(row.shares for row in winners):
        legend.append(key("a tie, or too close to call", marker="o", markerfacecolor="white"))
    if any(line.crossovers for line in lines):
        legend.append(Patch(color=FAINT, alpha=_SHADE, linewidth=0, label="the graph's crossover"))
    note = (
        "Medians of one call and a sync. The rows at the top mark the sizes at which a way wins. "
        f"On the right, each bar is a 95% interval, and above 1x the graph is faster.{caveats}"
    )
    top = _WINNER_ROW * len(winners) + 0.12
    layout = PageLayout(title, note, source, top + _HEIGHT + 0.45, legend)
    times, gains = (_plot(layout, left, top, _HEIGHT, lines) for left in (0, _HALF))
    _draw_winners(_plot(layout, 0, 0, _WINNER_ROW * len(winners), lines), winners)
    for at, row in enumerate(winners):
        layout.text(_HALF - 0.1, _WINNER_ROW * (at + 0.5), row.label, room=_HALF)
    all_times, all_gains = [], [1.0]
    for number, (line, look) in enumerate(zip(lines, looks, strict=False)):
        for readings in line.unbroken:
            sizes, _, stream, graph, ratios, _ = zip(*readings, strict=True)
            times.plot(sizes, stream, linestyle="--", fillstyle="none", **look)
            times.plot(sizes, graph, **look)
            lows = [each.low or each.median for each in ratios]
            highs = [each.high or each.median for each in ratios]
            gains.plot(sizes, [each.median for each in ratios], **look)
            gains.vlines(sizes, lows, highs, color=look["color"], linewidth=2.5, alpha=0.45)
            all_times += [*stream, *graph]
            all_gains += [*lows, *highs]
        for each in line.crossovers:
            # Each line has a stripe of its own at the top, so that no two shades mix.
            stripe = 1 - _STRIPE * (number + 0.8), 1 - _STRIPE * number
            shade = {"color": look["color"], "alpha": _SHADE, "linewidth": 0}
            gains.axvspan(each.below, each.above, *stripe, **shade)
    gains.axhline(1, color=INK, linewidth=0.8)
    _scale(times, all_times, "µs a call", "")
    _scale(gains, all_gains, "stream / graph", "x")
    return layout


def _draw_winners(axes: Axes, rows: Sequence[_WinnerRow]) -> None:
    for at, row in enumerate(rows):
        dots: dict[str, Any] = {"color": row.colour, "markersize": 5}
        for sizes in row.wins:
            axes.plot(sizes, [at] * len(sizes), "o-", linewidth=2.5, **dots)
        axes.plot(row.shares, [at] * len(row.shares), "o", markerfacecolor="white", **dots)
        axes.plot(row.lacks, [at] * len(row.lacks), "x", **dots)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_yticks(range(len(rows)), [""] * len(rows))
    axes.tick_params(length=0, labelbottom=False)
    axes.spines[:].set_visible(False)
    axes.set_xlabel("")
    axes.set_ylabel("wins", rotation=0, ha="right", va="center")


def _look(colour: str, shape: str) -> dict[str, Any]:
    return {"color": colour, "marker": shape, "markersize": 4, "linewidth": 1}


def _plot(
    layout: PageLayout, left: float, top: float, height: float, lines: Sequence[Line]
) -> Axes:
    axes = layout.axes(left + _AXIS_ROOM, top, _HALF - _AXIS_ROOM - 0.2, height)
    measured = {each.size for line in lines for each in line.readings}
    sizes = sorted(measured.union(*(line.gaps for line in lines)))
    low, high = sizes[0], sizes[-1]
    is_log = low > 0 and high >= _LOG_FROM * low
    if is_log:
        axes.set_xscale("log")
        margin = (high / low) ** 0.05
        axes.set_xlim(low / margin, high * margin)
    else:
        margin = 0.05 * ((high - low) or abs(high) or 1)
        axes.set_xlim(low - margin, high + margin)
    set_ticks(axes.xaxis, sizes)
    axes.set_xlabel(f"{lines[0].axis}, log scale" if is_log else lines[0].axis)
    axes.grid(True)
    return axes


def _scale(axes: Axes, values: Sequence[float], label: str, unit: str) -> None:
    margin = max(1.03, (max(values) / min(values)) ** 0.06)
    low, high = min(values) / margin, max(values) * margin
    is_log = high >= _LOG_FROM * low
    axes.set_yscale("log" if is_log else "linear")
    axes.set_ylim(low, high)
    ticks = (log_ticks if is_log else linear_ticks)(low, high, 9)
    set_ticks(axes.yaxis, ticks, lambda tick: f"{plain(tick)}{unit}")
    axes.set_ylabel(f"{label}, log scale" if is_log else label)
