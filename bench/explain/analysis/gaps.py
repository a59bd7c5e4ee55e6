"""When a device sat idle, and why."""

from dataclasses import dataclass

import numpy as np

from bench.explain.readers.api_calls import Role
from bench.explain.readers.arrays import Intervals, groups
from bench.explain.readers.launch_calls import LaunchCalls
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


@dataclass(frozen=True)
class Gaps:
    """The gaps of one device, between its first work and its last."""

    busy: Intervals
    start: Array
    duration: Array
    # Indices into the timeline: the work that ends each, and the blocking call or NONE.
    next_work: Array
    blocker: Array
    cause: Array
    # The operator in which the host spent a late gap too long to be one launch, or NONE.
    operator: Array
    # Which queued gaps are waits for something else, and not a kernel's boundary or slow start.
    is_queue_wait: Array

    @property
    def is_host_work(self) -> Array:
        """For each gap, whether the host spent it on something else than launching."""
        found: Array = (
            (self.cause == LATE) & (self.duration > HOST_WORK_NS) & (self.operator == NONE)
        )
        return found


class IdleBefore:
    """For each piece of work, the gap that it ends and that gap's cause."""

    def __init__(self, timeline: Timeline, gaps: dict[int, Gaps]) -> None:
        self.duration = np.zeros(len(timeline.work), np.int64)
        self.cause = np.full(len(timeline.work), QUEUED, np.int8)
        self.is_queue_wait = np.zeros(len(timeline.work), bool)
        self.busy = {device: each.busy for device, each in gaps.items()}
        for each in gaps.values():
            self.is_queue_wait[each.next_work] = each.is_queue_wait
            self.duration[each.next_work], self.cause[each.next_work] = each.duration, each.cause


def find_gaps(timeline: Timeline, on_device: Array, launches: LaunchCalls) -> Gaps:
    work, calls = timeline.work, timeline.calls
    busy = Intervals(work.start[on_device], work.end[on_device])
    start, end, next_work = busy.ends[:-1], busy.starts[1:], on_device[busy.openers[1:]]
    if timeline.stretch is not None:
        own = timeline.stretch[on_device]
        kept = own[busy.openers[1:]] == own[busy.openers[1:] - 1]
        start, end, next_work = start[kept], end[kept], next_work[kept]
    cause, blocker = np.full(len(start), UNKNOWN, np.int8), np.full(len(start), NONE)

    known = np.flatnonzero(timeline.launcher[next_work] != NONE)
    launch = timeline.launcher[next_work[known]]
    begins, ends, returned = start[known], end[known], calls.end[launch]
    waited_in_queue = ends - returned > np.maximum(returned - begins, BOUNDARY_NS)
    is_queued = (returned <= begins) | waited_in_queue
    cause[known] = np.where(is_queued, QUEUED, LATE)
    # Work that is launched onto an idle GPU may be slow to start, which a graph avoids.
    longest_start = np.where(returned <= begins, BOUNDARY_NS, HOST_WORK_NS)
    is_queue_wait = np.zeros(len(start), bool)
    is_queue_wait[known] = is_queued & (ends - begins > longest_start)

    blocking = np.flatnonzero(timeline.blocks)
    blocking_by_thread = {thread: blocking[at] for thread, at in groups(calls.thread[blocking])}
    late, launch = known[~is_queued], launch[~is_queued]
    for thread, places in groups(calls.thread[launch]) if len(blocking) else ():
        if thread in blocking_by_thread:
            at = late[places]
            found = _blockers(
                timeline, blocking_by_thread[thread], start[at], end[at], launch[places]
            )
            blocker[at] = found
            cause[at[found != NONE]] = BLOCKED
    building = calls[timeline.roles == Role.INSTANTIATE].union
    if len(building.starts) or len(timeline.captures.starts):
        spent = sum(each.covered(start[late], end[late]) for each in (timeline.captures, building))
        at = late[2 * spent >= (end - start)[late]]
        cause[at], blocker[at] = CAPTURE, NONE
    slow = late[(end - start)[late] > _FIRST_LOAD_NS]
    loads = slow[_loads_its_kernel(timeline, next_work[slow], (end - start)[slow])]
    cause[loads], blocker[loads] = FIRST_LOAD, NONE
    if len(launches.lost) or launches.cut_short.total:
        # Work whose record is missing may have run in these gaps, so they are no finding.
        made = timeline.launcher[[on_device[np.searchsorted(on_device, next_work) - 1], next_work]]
        is_unknown = np.less(*np.searchsorted(launches.lost, made)) & (made[0] != NONE)
        is_unknown |= launches.cut_short.covered(start, end) > 0
        cause[is_unknown], blocker[is_unknown], is_queue_wait[is_unknown] = UNKNOWN, NONE, False

    operator = np.full(len(start), NONE, np.int32)
    long = np.flatnonzero((cause == LATE) & (end - start > HOST_WORK_NS))
    spent, name = in_launching_operator(timeline, timeline.launcher[next_work[long]], start[long])
    operator[long] = np.where(2 * spent >= (end - start)[long], name, NONE)
    return Gaps(busy, start, end - start, next_work, blocker, cause, operator, is_queue_wait)


def _loads_its_kernel(timeline: Timeline, ran: Array, gap: Array) -> Array:
    """Whether each piece of work is a kernel's first run, whose launch took most of its gap."""
    work, call = timeline.work, timeline.calls.duration[timeline.launcher[ran]]
    loads: Array = (call > _FIRST_LOAD_NS) & (2 * call > gap) & (work.kind[ran] == Kind.KERNEL)
    if loads.any():
        firsts = np.unique(work.name, return_index=True)[1]
        loads &= np.isin(ran, firsts) & ~work.in_graph[ran]
    return loads


def in_launching_operator(timeline: Timeline, launch: Array, since: Array) -> tuple[Array, Array]:
    """How long each call's thread had been in the operator that made it, and that one's name.

    Only the time from `since` counts. Other operators do not, since they may be loading data.
    """
    calls, operators = timeline.calls, timeline.operators
    spent, name = np.zeros(len(launch), np.int64), np.full(len(launch), NONE, np.int32)
    for thread, at in groups(calls.thread[launch]) if len(operators) else ():
        if len(own := operators[operators.thread == thread].outermost):
            made = calls.start[launch[at]]
            around = own[np.maximum(np.searchsorted(own.start, made, "right") - 1, 0)]
            inside = (around.start <= made) & (made < around.end)
            spent[at] = inside * np.maximum(0, made - np.maximum(around.start, since[at]))
            name[at] = np.where(inside, around.name, NONE)
    return spent, name


def _blockers(
    timeline: Timeline, blocking: Array, start: Array, end: Array, launch: Array
) -> Array:
    """For each gap, the launching thread's blocking call that is to blame, or NONE.

    It is, if the thread sat in such calls for half the gap, or launched soon after one returned.
    """
    calls = timeline.calls
    waits = Intervals(calls.start[blocking], calls.end[blocking])
    covers_half = 2 * waits.covered(start, end) >= end - start
    # The launch itself may be a blocking copy, which has not returned when the gap ends.
    last = blocking[np.maximum(np.searchsorted(blocking, launch, side="right") - 1, 0)]
    earlier = blocking[np.maximum(np.searchsorted(blocking, launch) - 1, 0)]
    returned = calls.end[earlier]
    is_prompt = (earlier < launch) & (returned > start)
    # Had it not waited, it would have been that much earlier.
    lead = np.clip(calls.duration[earlier], LAUNCHER_GAP_NS, HOST_WORK_NS)
    is_prompt &= calls.start[launch] - returned <= lead
    return np.where(is_prompt, earlier, np.where(covers_half, last, NONE))
