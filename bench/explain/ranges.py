"""Kernel time by the NVTX range or annotation in which each kernel was launched."""

import numpy as np

from bench.explain.readers.arrays import groups, largest, within_spans
from bench.explain.readers.timeline import EVERY_THREAD, NONE, Ranges, Timeline
from bench.explain.results import RangeRow
from bench.model.plan import Array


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


def _spans(made: Array, ranges: Ranges, names: Array) -> tuple[Array, Array]:
    """The launches in each that no earlier one of its name has. They come by name, then start."""
    first, stop = np.searchsorted(made, ranges.start), np.searchsorted(made, ranges.end)
    # Lifting each name above the last makes one running maximum restart with each.
    lift = names.astype(np.int64) * (len(made) + 1)
    taken = np.append(0, np.maximum.accumulate(stop + lift)[:-1]) - lift
    first = np.maximum(first, taken)
    return first, np.maximum(first, stop)
