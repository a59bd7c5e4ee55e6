"""Places kernels, steps and idle time in the program's NVTX ranges and annotations."""

from collections import Counter

import numpy as np

from bench.explain.analysis.marks import general_name, range_families, shared_name
from bench.explain.readers.arrays import Intervals, groups, largest, within_spans
from bench.explain.readers.timeline import EVERY_THREAD, NONE, Ranges, Timeline
from bench.explain.results import NamedTime, RangeRow
from bench.model.plan import Array

_REPEATS_SAMPLED, _MOST_FAMILIES = 7, 200


def attribute(
    timeline: Timeline, kernels: Array, top: int
) -> tuple[list[RangeRow], int, float | None]:
    """The ranges with the most kernel time, how many names there are, and the share covered.

    A kernel counts for every range around its launch, but once for a name that nests in itself.
    """
    ranges = timeline.ranges
    if not len(ranges):
        return [], 0, None
    names, labels = ranges.name, timeline.range_names
    work, calls = timeline.work, timeline.calls
    total = int(work.duration[kernels].sum())
    kernels = kernels[timeline.launcher[kernels] != NONE]
    kernels = kernels[np.argsort(timeline.launcher[kernels], kind="stable")]
    launches = timeline.launcher[kernels]

    counts, times = np.zeros((2, len(labels)), np.int64)
    covered = np.zeros(len(kernels), bool)
    by_thread, by_process = (
        dict(groups(calls.thread[launches])),
        dict(groups(work.process[kernels])),
    )
    for process, of_process in groups(ranges.process):
        for thread, at in groups(ranges.thread[of_process]):
            own = by_process.get(process) if thread == EVERY_THREAD else by_thread.get(thread)
            if own is not None:
                chosen = of_process[at]
                chosen = chosen[np.lexsort((ranges.start[chosen], names[chosen]))]
                first, stop = _spans(calls.start[launches[own]], ranges[chosen], names[chosen])
                sums = np.append(0, np.cumsum(work.duration[kernels[own]]))
                np.add.at(counts, names[chosen], stop - first)
                np.add.at(times, names[chosen], sums[stop] - sums[first])
                covered[own] |= within_spans(first, stop, len(own))

    instances = np.bincount(names, minlength=len(labels))
    host = np.bincount(names, ranges.duration, len(labels))
    present = np.flatnonzero(instances)
    present = present[np.argsort(-host[present], kind="stable")]
    rows = [
        RangeRow(labels[at], int(instances[at]), int(host[at]), int(counts[at]), int(times[at]))
        for at in present[largest(times[present], top)]
    ]
    return rows, len(present), int(work.duration[kernels[covered]].sum()) / total if total else None


def enclosing_range(
    timeline: Timeline, process: int, threads: Array, starts: Array, ends: Array
) -> str | None:
    """The innermost around most of these spans. Numbers that differ between them show as N."""
    ranges, names = timeline.ranges, list[str]()
    own = ranges[(ranges.process == process) & np.isin(ranges.thread, [*threads, EVERY_THREAD])]
    sampled = np.unique(np.linspace(0, len(starts) - 1, _REPEATS_SAMPLED).astype(int))
    for start, end in zip(starts[sampled], ends[sampled], strict=True):
        around = np.flatnonzero((own.start <= start) & (own.end >= end))
        if len(around):
            names.append(timeline.range_names[own.name[around[own.duration[around].argmin()]]])
    for form, count in Counter(map(general_name, names)).most_common(1):
        if 2 * count >= len(sampled):
            alike = {name for name in names if general_name(name) == form}
            return alike.pop() if len(alike) == 1 else form
    return None


def ranges_during(timeline: Timeline, idle: dict[int, Intervals]) -> list[NamedTime]:
    """The ranges that account for most of this idle time of each process, and how much of it.

    A range around the launches too, such as a whole step, accounts for nothing.
    """
    ranges, (families, _) = timeline.ranges, range_families(timeline)
    launches = timeline.calls[timeline.launches]
    covered, held = np.zeros((2, len(ranges)), np.int64)
    for process, spans in idle.items():
        own = np.flatnonzero(ranges.process == process)
        covered[own] = spans.covered(ranges.start[own], ranges.end[own])
        made = launches.start[launches.process == process]
        held[own] = np.searchsorted(made, ranges.end[own]) - np.searchsorted(
            made, ranges.start[own]
        )
    times = np.bincount(families, covered) * (2 * np.bincount(families, held) <= len(launches))
    whole, found, named = sum(spans.total for spans in idle.values()), [], np.zeros(0, np.int64)
    # The shortest first, so that of nested ranges the innermost is named.
    leading = largest(times, _MOST_FAMILIES)
    leading = leading[times[leading] >= whole / 10]
    for family in leading[np.argsort(np.bincount(families, ranges.duration)[leading])]:
        own = np.flatnonzero((families == family) & (covered > 0))
        time = _covered(ranges[own], idle)
        together = np.append(named, own)
        if _covered(ranges[together], idle) - _covered(ranges[named], idle) >= max(1, time / 2):
            found.append(NamedTime(shared_name(timeline, ranges[own]), len(own), time))
            named = together
    return sorted(found, key=lambda each: -each.total_ns)


def _covered(ranges: Ranges, idle: dict[int, Intervals]) -> int:
    return sum(
        int(ranges[ranges.process == process].union.covered(spans.starts, spans.ends).sum())
        for process, spans in idle.items()
    )


def _spans(made: Array, ranges: Ranges, names: Array) -> tuple[Array, Array]:
    """The launches in each that no earlier one of its name has. They come by name, then start."""
    first, stop = np.searchsorted(made, ranges.start), np.searchsorted(made, ranges.end)
    # Lifting each name above the last makes one running maximum restart with each.
    lift = names.astype(np.int64) * (len(made) + 1)
    taken = np.append(0, np.maximum.accumulate(stop + lift)[:-1]) - lift
    first = np.maximum(first, taken)
    return first, np.maximum(first, stop)
