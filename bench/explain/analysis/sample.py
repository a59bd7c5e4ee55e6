"""A step's typical repeats, taken apart into what the GPU and the host spent on each launch."""

import numpy as np

from bench.explain.analysis import gaps
from bench.explain.analysis.gaps import BOUNDARY_NS, HOST_WORK_NS, LAUNCHER_GAP_NS, Gaps
from bench.explain.analysis.step_runs import Repeats
from bench.explain.readers.arrays import spread
from bench.explain.readers.timeline import NONE, Kind
from bench.model.plan import Array

# A graph of a few kernels saves little, so an unmarked loop is captured this many at a time.
KERNELS_A_GRAPH = 100
# The sample has about so many pieces of work, but never fewer repeats than this if there are any.
_WORK_SAMPLED, _LEAST_REPEATS = 20_000, 3
# A pause of so many usual launches is more than getting ready to launch.
_OWN_PAUSE_LAUNCHES = 5
# A repeat has stalled if it exceeds the median by so many median deviations, and by this share.
_STALL_DEVIATIONS, _STALL_SHARE = 5, 0.05


class Sample:
    """Columns with a row for each piece of work, in order of launch. Times are in ns.

    The repeats are the middle half by duration, without any that stalled.
    """

    def __init__(self, repeats: Repeats, idle: Gaps) -> None:
        self.repeats = repeats
        lane = self.lane = repeats.lane
        chosen = _typical(repeats)
        first, stop = repeats.places
        # The gap before a run of steps is not theirs.
        own = lane.ops[spread(first + ~repeats.follows, stop)]
        self.idle_in_all_ns = int(idle.duration[own].sum())
        first, stop = first[chosen], stop[chosen]
        self.count, self.follows = len(chosen), bool(repeats.follows[chosen[0]])
        self.places = spread(first, stop)
        self.repeat = np.repeat(np.arange(self.count), stop - first)
        self.firsts = np.flatnonzero(np.diff(self.repeat, prepend=-1))
        self.ops = lane.ops[self.places]
        self.work = lane.timeline.work[self.ops]
        self.is_kernel = self.work.kind == Kind.KERNEL
        self.is_later_node = lane.is_later_node[self.places]

        began = np.minimum.reduceat(self.work.start, self.firsts)
        self._measure_gpu(lane.reach[first - 1] if self.follows else began)
        # The part of each gap in which the GPU did nothing at all, and why.
        self._gap_span = self.work.start - self.gap, self.work.start
        self.idle = self.gap - idle.busy[lane.device].covered(*self._gap_span)
        self.is_cut_short = idle.launches.cut_short.covered(*self._gap_span).sum() > self.busy.sum()
        self.cause = idle.cause[self.ops]
        # Where another thread's work ends the idle time, this launch may still have been late.
        is_late = (idle.duration[self.ops] == 0) & (lane.returned[self.places] > self._gap_span[0])
        self.cause[is_late & (self.cause == gaps.QUEUED)] = gaps.LATE
        self.held = self._held(idle.is_queue_wait[self.ops])
        self._measure_host()
        self._divide_into_graphs()

    @property
    def step_ns(self) -> float:
        return self.per_step(self.busy + self.gap)

    def per_step(self, times: Array) -> float:
        return float(times.sum()) / self.count

    @property
    def example(self) -> slice:
        """The rows of a repeat of the median length."""
        repeat = np.argsort(np.bincount(self.repeat), kind="stable")[self.count // 2]
        return slice(*np.searchsorted(self.repeat, (repeat, repeat + 1)))

    @property
    def loader_spread_ns(self) -> float:
        """The interquartile range of the loader's time, if a step has a loader."""
        loading = self.lane.loading
        if not self.loading.any():
            return 0
        return float(np.ptp(np.percentile(loading.ends - loading.starts, (25, 75))))

    def _measure_gpu(self, began: Array) -> None:
        """Where work overlaps, each moment counts for the work that started first."""
        floor = began[self.repeat]
        start, end = np.maximum(self.work.start, floor), np.maximum(self.work.end, floor)
        # Laying the repeats end to end lets one running maximum serve them all.
        lengths = np.maximum.reduceat(end, self.firsts) - began
        shift = (np.cumsum(lengths) - lengths - began)[self.repeat]
        order = np.argsort(start + shift, kind="stable")
        start, end = (start + shift)[order], (end + shift)[order]
        reach = np.append(0, np.maximum.accumulate(end)[:-1])
        self.gap, self.busy = np.zeros((2, len(order)), np.int64)
        self.gap[order] = np.maximum(0, start - reach)
        self.busy[order] = np.maximum(0, end - np.maximum(start, reach))

    def _held(self, is_queue_wait: Array) -> Array:
        """Return the part of each gap that no way of launching removes.

        That is other work on the GPU, and long waits of work that was launched in time.
        """
        is_wait = is_queue_wait | (self.cause == gaps.UNKNOWN)
        waits = self.idle * (is_wait & ~self.is_later_node & (self.idle > BOUNDARY_NS))
        if self.count == 1 and not self.follows:
            # A lone step cannot show whether a short wait recurs, so that counts half.
            waits = waits / (1 + ((self.cause == gaps.QUEUED) & (self.idle < HOST_WORK_NS)))
        # A stall in a few repeats is the machine's doing, and no part of a typical step.
        totals = np.add.reduceat(waits, self.firsts)
        typical = np.minimum(1, np.median(totals) / np.maximum(1, totals))
        held: Array = self.gap - self.idle + waits * typical[self.repeat]
        return held

    def _measure_host(self) -> None:
        lane, timeline, places = self.lane, self.lane.timeline, self.places
        until, waits = lane.made[places], timeline.calls[lane.waits]
        since, self.between, self.in_operator = lane.pauses(places)
        if not self.follows:
            since[self.firsts], self.between[self.firsts] = until[self.firsts], 0
        launcher = timeline.launcher[self.ops]
        has_call = (launcher != NONE) & ~self.is_later_node
        # The call of a blocking copy is a wait.
        is_wait = np.append(timeline.blocks, False)[launcher]
        self.call = (lane.returned[places] - until) * (has_call & ~is_wait)
        self.first_load = np.minimum(self.call, self.idle) * (self.cause == gaps.FIRST_LOAD)
        self.launch_ns = float(np.median((self.between + self.call)[~self.is_later_node]))
        self.loading = np.minimum(self.between, lane.loading.covered(since, until))
        self.in_operator = np.minimum(self.in_operator, self.between - self.loading)
        # The time that the host spent on something else than launching, which no graph removes.
        outside = self.between - self.in_operator
        self.own_work = np.where(outside > HOST_WORK_NS, outside, self.loading)

        # The last wait before each launch, which may be the blocking copy launched before it.
        last = np.searchsorted(lane.waits, lane.call[places]) - 1
        woke = np.append(waits.end, np.iinfo(np.int64).min)[last]
        # A wait counts only if the GPU ran dry in it. One for an earlier step does not.
        ran_dry = (self.gap > 0) & (self.cause != gaps.QUEUED)
        self.after_wait = (woke >= since) & has_call & ran_dry
        self.since_wait = np.where(self.after_wait, until - np.clip(woke, since, until), 0)
        self.since_wait = np.minimum(self.since_wait, self.between)
        # How long the host went on waiting while the GPU had nothing to do.
        began, ended = self._gap_span
        waited = waits.union.covered(began, np.minimum(ended, lane.returned[places]))
        self.idle_wait = np.minimum(self.idle, waited) * (ran_dry & (self.cause != gaps.UNKNOWN))

    def _divide_into_graphs(self) -> None:
        """Find the work that would be in one graph with the work before it."""
        lane, repeats = self.lane, self.repeats
        outside = self.between - self.in_operator
        is_parted = lane.after(lane.breaks, self.places) | (self.own_work > LAUNCHER_GAP_NS)
        opens = np.zeros(len(self.places), bool)
        opens[self.firsts] = True
        # Nothing but repetition divides such a loop, so one graph can hold many of its turns.
        turns = -(-KERNELS_A_GRAPH * self.count // len(self.places))
        self.turns_a_graph = 1
        # The share of the host's time before and in each launch that graphs would keep.
        self.opening_share = np.ones(len(self.places))
        if repeats.found_by == "repetition" and self.follows:
            joins = (~is_parted & (outside <= LAUNCHER_GAP_NS))[self.firsts]
            if 2 * np.count_nonzero(joins) > self.count:
                self.turns_a_graph = min(turns, len(repeats))
            opens[self.firsts] = ~joins | (np.arange(self.count) % self.turns_a_graph == 0)
            # The sample need not hold a whole number of graphs.
            graphs = self.count / self.turns_a_graph
            self.opening_share[self.firsts[joins]] = graphs / np.ceil(graphs)
        is_eager = ~self.work.in_graph
        self.continues = self.is_later_node | (is_eager & ~opens & ~is_parted)
        # Before a graph, a pause that is far longer than a launch is the program's own.
        is_own = ~self.continues & (outside > _OWN_PAUSE_LAUNCHES * self.launch_ns)
        self.own_work = np.where(is_own, outside, self.own_work)


def _typical(repeats: Repeats) -> Array:
    (first, stop), (usable, began, ended) = repeats.places, repeats.spans
    durations = ended - began
    ranked = np.argsort(durations, kind="stable")
    # Of two, the shorter is taken, since whatever disturbs a step makes it longer.
    quarter = (len(ranked) + 1) // 4
    middle = ranked[:1] if len(ranked) == 2 else ranked[quarter : len(ranked) - quarter]
    # Where over a quarter of the repeats stall, some of those reach into the middle half.
    excess = durations - (median := np.median(durations))
    allowed = max(_STALL_DEVIATIONS * np.median(np.abs(excess)), _STALL_SHARE * median)
    middle = usable[middle[excess[middle] <= allowed]]
    most = max(_LEAST_REPEATS, _WORK_SAMPLED // int(stop[0] - first[0]))
    return np.sort(middle[np.unique(np.linspace(0, len(middle) - 1, most).round().astype(int))])
