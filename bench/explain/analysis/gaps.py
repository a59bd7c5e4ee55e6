"""When a device sat idle, and why."""

import numpy as np

from bench.explain.readers.api_calls import Role
from bench.explain.readers.arrays import Intervals, groups, paired_groups
from bench.explain.readers.launch_calls import launch_calls
from bench.explain.readers.timeline import NONE, Kind, Timeline
from bench.explain.results import CAUSES
from bench.model.plan import Array

LATE, BLOCKED, QUEUED, CAPTURE, FIRST_LOAD, UNKNOWN = range(len(CAUSES))
# A host that takes longer between two launches is doing more than launching.
LAUNCHER_GAP_NS = 50_000
# And one that takes this long is at work that no replay would skip, such as loading data.
HOST_WORK_NS = 1_000_000
# Work starts within this of its launch and of the work before it, unless something holds it back.
BOUNDARY_NS = 20_000
# A kernel's first launch that takes this long has loaded the kernel's module.
_FIRST_LOAD_NS = 250_000


class Gaps:
    """The idle time that each piece of work ends on its device, in columns with a row for each.

    Work that ends no gap has a duration of zero, and counts as queued.
    """

    def __init__(self, timeline: Timeline) -> None:
        work, launcher = timeline.work, timeline.launcher
        self._timeline, self.launches = timeline, launch_calls(timeline)
        self.busy: dict[int, Intervals] = {}
        self.duration, previous = np.zeros(len(work), np.int64), np.arange(len(work))
        for device, at in groups(work.device):
            busy = self.busy[device] = Intervals(work.start[at], work.end[at])
            self.duration[at[busy.openers[1:]]] = busy.starts[1:] - busy.ends[:-1]
            previous[at[1:]] = at[:-1]
        if timeline.stretch is not None:
            self.duration[timeline.stretch != timeline.stretch[previous]] = 0
        self.start, self.end = work.start - self.duration, work.start
        self.cause = np.where(self.duration > 0, UNKNOWN, QUEUED).astype(np.int8)
        # Which queued gaps are waits for something else, and not a kernel's boundary or slow start.
        self.is_queue_wait = np.zeros(len(work), bool)
        # The blocking call that is to blame for each gap, or NONE.
        self.blocker = np.full(len(work), NONE)
        self._follows_a_wait = np.zeros(len(work), bool)

        is_known = launcher != NONE
        if len(self.launches.lost) or self.launches.cut_short.total:
            # Work whose record is missing may have run in a gap, which then is no finding.
            before, until = np.searchsorted(self.launches.lost, (launcher[previous], launcher))
            is_known &= (before >= until) | (launcher[previous] == NONE)
            is_known &= self.launches.cut_short.covered(self.start, self.end) == 0
        self._find_causes(np.flatnonzero(is_known & (self.duration > 0)))

        # The host may be at its own work in a gap that is too long for one launch, or that follows
        # a wait, where a graph would have to end. It is not, if it is in the launching operator.
        self.is_host_work = self._is_in_a_loader()
        is_long, is_late = self.duration > HOST_WORK_NS, (self.cause == LATE) & ~self.is_host_work
        at = np.flatnonzero(is_late & (is_long | self._follows_a_wait))
        spent, name = in_launching_operator(timeline, launcher[at], self.start[at])
        is_inside = 2 * spent >= self.duration[at]
        self.is_host_work[at[~is_inside]] = True
        is_slow = is_inside & is_long[at]
        self.in_operator, self.operator = at[is_slow], name[is_slow]

    def _is_in_a_loader(self) -> Array:
        """Which gaps are late, however briefly, because the launching thread was loading data."""
        timeline, late = self._timeline, np.flatnonzero(self.cause == LATE)
        loaders, loading = timeline.loaders, np.zeros_like(self.duration)
        threads = timeline.calls.thread[timeline.launcher[late]]
        for at, own in paired_groups(threads, loaders.thread) if len(loaders) else ():
            loading[late[at]] = loaders[own].union.covered(self.start[late[at]], self.end[late[at]])
        return 2 * loading > self.duration

    def _find_causes(self, known: Array) -> None:
        timeline, calls, launcher = self._timeline, self._timeline.calls, self._timeline.launcher
        start, end, returned = self.start[known], self.end[known], calls.end[launcher[known]]
        waited_in_queue = end - returned > np.maximum(returned - start, BOUNDARY_NS)
        is_queued = (returned <= start) | waited_in_queue
        self.cause[known] = np.where(is_queued, QUEUED, LATE)
        # Work that is launched onto an idle GPU may be slow to start, which a graph avoids.
        longest_start = np.where(returned <= start, BOUNDARY_NS, HOST_WORK_NS)
        self.is_queue_wait[known] = is_queued & (end - start > longest_start)

        late, blocking = known[~is_queued], np.flatnonzero(timeline.blocks)
        start, end, launch = start[~is_queued], end[~is_queued], launcher[late]
        for at, own in paired_groups(calls.thread[launch], calls.thread[blocking]):
            found = _blockers(timeline, blocking[own], start[at], end[at], launch[at])
            self.blocker[late[at]], self._follows_a_wait[late[at]] = found
        self.cause[self.blocker != NONE] = BLOCKED
        building = self.launches.captures, calls[timeline.roles == Role.INSTANTIATE].union
        spent = sum(each.covered(start, end) for each in building)
        self.cause[late[2 * spent >= end - start]] = CAPTURE
        self.cause[self._first_loads(late[end - start > _FIRST_LOAD_NS])] = FIRST_LOAD
        self.blocker[self.cause != BLOCKED] = NONE

    def _first_loads(self, ran: Array) -> Array:
        """Choose the work that is a kernel's first run, and whose launch took most of its gap."""
        work, calls = self._timeline.work, self._timeline.calls
        call = calls.duration[self._timeline.launcher[ran]]
        ran = ran[(call > _FIRST_LOAD_NS) & (2 * call > self.duration[ran])]
        ran = ran[(work.kind[ran] == Kind.KERNEL) & ~work.in_graph[ran]]
        return np.intersect1d(ran, np.unique(work.name, return_index=True)[1]) if len(ran) else ran


def in_launching_operator(timeline: Timeline, launch: Array, since: Array) -> tuple[Array, Array]:
    """How long each call's thread had been in the operator that made it, and that one's name.

    Only the time from `since` counts. Other operators do not, since they may be loading data.
    """
    calls, operators = timeline.calls, timeline.operators
    spent, name = np.zeros(len(launch), np.int64), np.full(len(launch), NONE, np.int32)
    for at, of_thread in paired_groups(calls.thread[launch], operators.thread):
        own, made = operators[of_thread].outermost, calls.start[launch[at]]
        around = own[np.maximum(np.searchsorted(own.start, made, "right") - 1, 0)]
        inside = (around.start <= made) & (made < around.end)
        spent[at] = inside * np.maximum(0, made - np.maximum(around.start, since[at]))
        name[at] = np.where(inside, around.name, NONE)
    return spent, name


def _blockers(
    timeline: Timeline, blocking: Array, start: Array, end: Array, launch: Array
) -> tuple[Array, Array]:
    """For each gap, find the blocking call to blame or NONE, and whether one returned in the gap.

    A call is to blame if its thread sat in such calls for half the gap, or launched soon after it.
    """
    calls = timeline.calls
    waits = Intervals(calls.start[blocking], calls.end[blocking])
    covers_half = 2 * waits.covered(start, end) >= end - start
    # The launch itself may be a blocking copy, which has not returned when the gap ends.
    last = blocking[np.maximum(np.searchsorted(blocking, launch, side="right") - 1, 0)]
    earlier = blocking[np.maximum(np.searchsorted(blocking, launch) - 1, 0)]
    returned = calls.end[earlier]
    follows_one = (earlier < launch) & (returned > start)
    # Had it not waited, it would have been that much earlier.
    lead = np.clip(calls.duration[earlier], LAUNCHER_GAP_NS, HOST_WORK_NS)
    is_prompt = follows_one & (calls.start[launch] - returned <= lead)
    return np.where(is_prompt, earlier, np.where(covers_half, last, NONE)), follows_one
