"""A sweep as lines: one variant's timings along the axis of sizes, with the other axes fixed."""

from bisect import bisect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise, takewhile
from typing import NamedTuple

from bench.errors import UsageError
from bench.model.modes import STREAM, Pair, Series
from bench.publish.cases.case_view import CaseView
from bench.records.summary import Ratio, Summary
from bench.records.sweep_record import Coordinates, Crossover, Size, SweepRecord, spelled_point

# A size may share the graph of a larger one if its calls then take at most this much longer.
PADDING_TOLERANCE = 0.10
_CALL = "host_single_us"


class Reading(NamedTuple):
    """One variant at one size. The times are of one call and a sync."""

    size: Size
    case: str
    stream_us: float
    # With the copies into its inputs, where those were timed.
    graph_us: float
    speedup: Ratio
    memory_bytes: int | None


class Padding(NamedTuple):
    """A size that is padded up to another, so that it can replay that one's graph."""

    size: Size
    to: Size
    # What the call takes longer than with a graph of its own, as a share of that.
    extra: float
    # A plain call of the unpadded size, over the padded graph.
    speedup: float


@dataclass(frozen=True)
class Line:
    variant: str
    axis: str
    # The values of the other axes.
    fixed: Coordinates
    # From the smallest size up. Work that is unverified or wrong has none.
    readings: list[Reading]
    # For work that exists only as a graph, the work whose plain calls it is set against.
    against: str | None = None
    # The sizes of the sweep that have no reading, from the smallest up.
    gaps: Sequence[Size] = ()

    def __str__(self) -> str:
        name = f"{self.variant} against {self.against}" if self.against else self.variant
        return f"{name} with {spelled_point(self.fixed)}" if self.fixed else name

    @property
    def unbroken(self) -> list[list[Reading]]:
        """The readings, split at each gap."""
        parts = groupby(self.readings, key=lambda each: bisect(self.gaps, each.size))
        return [list(part) for _, part in parts]

    @property
    def paying(self) -> list[Reading]:
        return [each for each in self.readings if each.speedup.verdict == "faster"]

    @property
    def pays_up_to(self) -> Size | None:
        """The graph is faster at this size and at every smaller one of the sweep."""
        first = (each for each in self.readings if not self.gaps or each.size < self.gaps[0])
        paying = list(takewhile(lambda each: each.speedup.verdict == "faster", first))
        return paying[-1].size if paying else None

    @property
    def crossovers(self) -> list[Crossover]:
        """An undecided size could lie on either side, so it widens a crossover and makes none."""
        decided = (each for each in self.readings if each.speedup.verdict != "undecided")
        pays = [(each.size, each.speedup.verdict == "faster") for each in decided]
        return [
            Crossover(self.variant, self.fixed, below, above, pays_below)
            for (below, pays_below), (above, pays_above) in pairwise(pays)
            if pays_below != pays_above
        ]

    @property
    def crossover(self) -> Crossover | None:
        return next(iter(self.crossovers), None)

    @property
    def can_be_padded(self) -> bool:
        return all(type(each.size) is int and each.size > 0 for each in self.readings)

    def padding(self, captured: Iterable[Size] | None = None) -> list[Padding]:
        """Pad each size that is not captured up to the next that is.

        Without `captured`, each size is padded up to the next that was measured.
        """
        by_size = {each.size: each for each in self.readings}
        if captured is None:
            return [_padded(*pair) for pair in pairwise(self.readings)]
        sizes = sorted(captured)
        if absent := [size for size in sizes if size not in by_size]:
            raise UsageError(f"{self} has no timings at {self.axis}={absent[0]}.")
        return [
            _padded(each, by_size[sizes[at]])
            for each in self.readings
            if each.size not in sizes and (at := bisect(sizes, each.size)) < len(sizes)
        ]

    def sizes_to_capture(self, tolerance: float = PADDING_TOLERANCE) -> list[Size]:
        """Choose few graphs that serve every size at which a graph pays.

        From the largest size down, a size gets its own graph unless the next captured one still
        beats its plain call, and takes at most `tolerance` longer than its own graph would.
        """
        captured: list[Reading] = []
        for each in reversed(self.paying):
            padded = _padded(each, captured[-1]) if captured else None
            if not (padded and padded.extra <= tolerance and padded.speedup > 1):
                captured.append(each)
        return [each.size for each in reversed(captured)]


def lines_of(summary: Summary, sweep: SweepRecord) -> list[Line]:
    """Return the lines in the order of the axes and the variants, whichever points failed."""
    axis, lines = sweep.size_axis or "", list[Line]()
    for fixed, cases in sweep.along_size():
        sizes = {case: size for size, case in cases.items() if case in summary.timing_cases}
        readings: dict[tuple[str, str | None], dict[Size, Reading]] = {}
        # The stored crossovers follow the order in which the points were given.
        for view in (CaseView(summary, case) for case in sweep.points if case in sizes):
            for variant in contenders(view):
                by_size = readings.setdefault((variant, plain_rival(view, variant)), {})
                if reading := _reading(view, variant, sizes[view.name]):
                    by_size[reading.size] = reading
        for (variant, rival), by_size in readings.items():
            gaps = [size for size in cases if size not in by_size]
            lines.append(Line(variant, axis, fixed, sorted(by_size.values()), rival, gaps))
    return [line for line in lines if line.readings]


def shown_lines(summary: Summary, sweep: SweepRecord) -> list[Line]:
    """Return the lines without those of twins that differ from their variants at no size."""
    timed = (case for case in sweep.points if case in summary.timing_cases)
    alike = {case: CaseView(summary, case).alike_twins for case in timed}
    return [
        line
        for line in lines_of(summary, sweep)
        if not all(line.variant in alike[each.case] for each in line.readings)
    ]


def crossovers_of(summary: Summary, sweep: SweepRecord) -> list[Crossover]:
    return [each for line in lines_of(summary, sweep) for each in line.crossovers]


def contenders(view: CaseView) -> list[str]:
    return [variant for variant in view.timings.variants if variant not in view.floors]


def plain_rival(view: CaseView, variant: str) -> str | None:
    """For work that has no plain call, return the work whose plain call it is set against."""
    if variant in view.twins and not view.timings.has(Series.stream(variant)):
        return view.twins[variant]
    first = view.baseline
    is_set_against = first and view.is_graph_already(variant) and not view.is_graph_already(first)
    return first if is_set_against else None


def times_us(view: CaseView, variant: str) -> tuple[float | None, float | None]:
    """Return the times of a plain call and of the graph."""
    plain, graph = _plain_and_graph(view, variant)
    median = view.timings.median
    return (None if plain == graph else median(plain, _CALL)), median(graph, _CALL)


def gain_of(view: CaseView, variant: str) -> Ratio | None:
    """Return the paired ratio of the two times that `times_us` gives."""
    return view.timings.ratio(*_plain_and_graph(view, variant), _CALL)


def _plain_and_graph(view: CaseView, variant: str) -> Pair:
    """Work that launches its own graph is timed in the mode `stream`."""
    mode = STREAM.name if view.is_graph_already(variant) else view.judged_mode(variant)
    return Pair(Series.stream(plain_rival(view, variant) or variant), Series(variant, mode))


def _reading(view: CaseView, variant: str, size: Size) -> Reading | None:
    (stream, graph), gain = times_us(view, variant), gain_of(view, variant)
    if not (stream and graph and gain and gain.verdict) or variant in view.unmatched:
        return None
    return Reading(size, view.name, stream, graph, gain, view.graph_memory_bytes(variant))


def _padded(small: Reading, large: Reading) -> Padding:
    extra = large.graph_us / small.graph_us - 1
    return Padding(small.size, large.size, extra, small.stream_us / large.graph_us)
