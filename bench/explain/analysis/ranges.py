"""Places kernels, steps and idle time in the program's NVTX ranges and annotations."""

from collections import Counter

import numpy as np

from bench.explain.analysis.gaps import Gaps
from bench.explain.analysis.marks import general_name, shared_name
from bench.explain.readers.arrays import groups, largest, paired_groups, subgroups, within_spans
from bench.explain.readers.timeline import EVERY_THREAD, NONE, Kind, Ranges, Timeline
from bench.explain.results import NamedTime, RangeRow
from bench.model.plan import Array

_REPEATS_SAMPLED, _MOST_FAMILIES = 7, 200


def attribute(timeline: Timeline, top: int) -> tuple[list[RangeRow], int, float | None]:
    """Return the ranges with the most kernel time, the number of names, and the share covered.

    A kernel counts for every range around its launch, but once for a name that nests in itself.
    """
    ranges = timeline.ranges
    if not len(ranges):
        return [], 0, None
    names, labels = ranges.name, timeline.ranges.names
    work, calls = timeline.work, timeline.calls
    kernels = np.flatnonzero(work.kind == Kind.KERNEL)
    total = int(work.duration[kernels].sum())
    kernels = kernels[timeline.launcher[kernels] != NONE]
    kernels = kernels[np.argsort(timeline.launcher[kernels], kind="stable")]
    launches = timeline.launcher[kernels]

    counts, times = np.zeros((2, len(labels)), np.int64)
    covered = np.zeros(len(kernels), bool)
    by_thread = dict(groups(calls.thread[launches]))
    by_process = dict(groups(work.process[kernels]))
    for chosen in subgroups(np.lexsort((ranges.start, names)), ranges.process, ranges.thread):
        process, thread = ranges.process[chosen[0]], ranges.thread[chosen[0]]
        own = by_process.get(process) if thread == EVERY_THREAD else by_thread.get(thread)
        if own is not None:
            first, stop = _spans(calls.start[launches[own]], ranges[chosen])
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


def enclosing_range(own: Ranges, starts: Array, ends: Array) -> str | None:
    """Name the innermost range around most of these spans. Numbers that differ show as N."""
    names = []
    sampled = np.unique(np.linspace(0, len(starts) - 1, _REPEATS_SAMPLED).astype(int))
    for start, end in zip(starts[sampled], ends[sampled], strict=True):
        around = np.flatnonzero((own.start <= start) & (own.end >= end))
        if len(around):
            names.append(own.name_of(around[own.duration[around].argmin()]))
    for form, count in Counter(map(general_name, names)).most_common(1):
        if 2 * count >= len(sampled):
            alike = {name for name in names if general_name(name) == form}
            return alike.pop() if len(alike) == 1 else form
    return None


def ranges_during(timeline: Timeline, gaps: Gaps) -> list[NamedTime]:
    """Find the ranges that hold most of the host's long gaps, and how much of them each holds.

    A range around the launches too, such as a whole step, accounts for nothing.
    """
    ranges, at = timeline.ranges, np.flatnonzero(gaps.is_host_work)
    if not (len(ranges) and len(at)):
        return []
    made = timeline.calls[timeline.launcher[at]]
    idle = Ranges(gaps.start[at], gaps.end[at], made.process, made.name, made.thread)
    families, covered = ranges.renamed(general_name).name, ranges.overlap(idle, "process")
    launches, held = timeline.calls[timeline.launches], np.zeros(len(ranges), np.int64)
    for own, of_process in paired_groups(ranges.process, launches.process):
        first, stop = np.searchsorted(
            launches.start[of_process], (ranges.start[own], ranges.end[own])
        )
        held[own] = stop - first
    times = np.bincount(families, covered) * (2 * np.bincount(families, held) <= len(launches))
    found, named = [], np.zeros(0, np.int64)

    def time_in(chosen: Array) -> int:
        return int(idle.overlap(ranges[chosen], "process").sum())

    # The shortest first, so that of nested ranges the innermost is named.
    leading = largest(times, _MOST_FAMILIES)
    leading = leading[times[leading] >= idle.duration.sum() / 10]
    for family in leading[np.argsort(np.bincount(families, ranges.duration)[leading])]:
        own = np.flatnonzero((families == family) & (covered > 0))
        time, together = time_in(own), np.append(named, own)
        if time_in(together) - time_in(named) >= max(1, time / 2):
            found.append(NamedTime(shared_name(ranges[own]), len(own), time))
            named = together
    return sorted(found, key=lambda each: -each.total_ns)


def _spans(made: Array, ranges: Ranges) -> tuple[Array, Array]:
    """Find each range's launches that no earlier one of its name has. They are sorted by name."""
    first, stop = np.searchsorted(made, ranges.start), np.searchsorted(made, ranges.end)
    # Lifting each name above the last makes one running maximum restart with each.
    lift = ranges.name.astype(np.int64) * (len(made) + 1)
    taken = np.append(0, np.maximum.accumulate(stop + lift)[:-1]) - lift
    first = np.maximum(first, taken)
    return first, np.maximum(first, stop)
