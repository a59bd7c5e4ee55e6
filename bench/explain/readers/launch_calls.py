"""What became of the host's launches: they ran, were captured, or lack their records."""

from typing import NamedTuple

import numpy as np

from bench.explain.readers.api_calls import Role, launches_kernel
from bench.explain.readers.arrays import Intervals, groups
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


def launch_calls(timeline: Timeline) -> LaunchCalls:
    calls = timeline.calls
    of_kernels = np.array([*map(launches_kernel, timeline.call_names)], bool)[calls.name]
    made = np.flatnonzero(of_kernels | (timeline.roles == Role.GRAPH_LAUNCH))
    ran = timeline.launches[made]
    if not ran.all():
        # A call of the runtime can hold one of the driver, and the work belongs to only one.
        own = calls[made]
        reach = np.maximum.accumulate(own.end)
        is_inner = np.append(False, (own.end[1:] < reach[:-1]) & (np.diff(own.thread) == 0))
        outermost = np.flatnonzero(~is_inner)
        made, ran = made[outermost], np.logical_or.reduceat(ran, outermost)
    is_captured = timeline.captures.contains(calls.start[made[~ran]])
    captured, lost = int(np.count_nonzero(is_captured)), made[~ran][~is_captured]
    return LaunchCalls(len(made), captured, lost, _cut_short(timeline))


def _cut_short(timeline: Timeline) -> Intervals:
    """A replay has one call for all its kernels, so only the wait for it shows that some lack."""
    work, calls, spans = timeline.work, timeline.calls, [np.zeros((2, 0), np.int64)]
    for process, at in groups(work.process) if work.in_graph.any() else ():
        waits = calls[(timeline.roles == Role.SYNC) & (calls.process == process)]
        last = np.maximum(np.searchsorted(work.start[at], waits.end) - 1, 0)
        since = np.maximum(waits.start, np.maximum.accumulate(work.end[at])[last])
        is_cut = work.in_graph[at[last]] & (waits.end - since > _LONGEST_WAKE_UP_NS)
        spans.append(np.array([since[is_cut], waits.end[is_cut]]))
    return Intervals(*np.concatenate(spans, axis=1))
