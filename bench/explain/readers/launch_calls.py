"""What became of the host's launches: they ran, were captured, or lack their records."""

from typing import NamedTuple

import numpy as np

from bench.explain.readers.api_calls import Role, launches_kernel
from bench.explain.readers.arrays import Intervals, paired_groups
from bench.explain.readers.timeline import Timeline
from bench.model.plan import Array

LOST_RECORDS = (
    "That happens when the profiler is older than the driver or the GPU, when another tool holds "
    "CUPTI, or when the program ends before its records are flushed. Update the profiler, and "
    "sync before the program ends."
)
# A host that waits this long after all recorded work has ended waits for work that is missing.
_LONGEST_WAKE_UP_NS = 1_000_000


class LaunchCalls(NamedTuple):
    """The calls that launch a kernel or a graph."""

    made: int
    captured: int
    # Indices of the calls that were not captured, and whose work the profile lacks.
    lost: Array
    # When the host waited for a replay whose recorded work had long ended.
    cut_short: Intervals
    # When the host was capturing a graph.
    captures: Intervals


def launch_calls(timeline: Timeline) -> LaunchCalls:
    calls = timeline.calls
    made = np.flatnonzero(calls.is_named(launches_kernel) | (timeline.roles == Role.GRAPH_LAUNCH))
    ran = timeline.launches[made]
    if not ran.all():
        # A call of the runtime can hold one of the driver, and the work belongs to only one.
        own = calls[made]
        reach = np.maximum.accumulate(own.end)
        is_inner = np.append(False, (own.end[1:] < reach[:-1]) & (np.diff(own.thread) == 0))
        outermost = np.flatnonzero(~is_inner)
        made, ran = made[outermost], np.logical_or.reduceat(ran, outermost)
    captures = _captures(timeline)
    is_captured = captures.contains(calls.start[made[~ran]])
    captured, lost = int(np.count_nonzero(is_captured)), made[~ran][~is_captured]
    return LaunchCalls(len(made), captured, lost, _cut_short(timeline), captures)


def _captures(timeline: Timeline) -> Intervals:
    begins = timeline.calls[timeline.roles == Role.BEGIN_CAPTURE]
    ends = timeline.calls[timeline.roles == Role.END_CAPTURE]
    # A capture that never ends takes no time.
    until = begins.start.copy()
    for own, closing in paired_groups(begins.thread, ends.thread):
        following = np.searchsorted(ends.end[closing], begins.start[own])
        until[own] = np.append(ends.end[closing], 0)[following]
    return Intervals(begins.start, np.maximum(begins.start, until))


def _cut_short(timeline: Timeline) -> Intervals:
    """A replay has one call for all its kernels, so only the wait for it shows that some lack."""
    work, waits = timeline.work, timeline.calls[timeline.roles == Role.SYNC]
    since = waits.end.copy()
    for at, own in paired_groups(work.process, waits.process) if work.in_graph.any() else ():
        last = np.maximum(np.searchsorted(work.start[at], waits.end[own]) - 1, 0)
        ended = np.maximum(waits.start[own], np.maximum.accumulate(work.end[at])[last])
        since[own] = np.where(work.in_graph[at[last]], ended, since[own])
    is_cut = waits.end - since > _LONGEST_WAKE_UP_NS
    return Intervals(since[is_cut], waits.end[is_cut])
