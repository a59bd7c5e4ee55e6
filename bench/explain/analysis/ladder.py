"""The time of a step as a graph, with dependent launch, with fusion and in a persistent kernel.

Each rung changes what the GPU and the host spend on each launch, and plays the step again. It does
so three times: with all that speaks for the change, with what is likely, and with all against it.
"""

from collections.abc import Callable
from functools import cache
from math import hypot
from typing import NamedTuple

import numpy as np

from bench.explain.analysis import assumptions
from bench.explain.analysis.assumptions import BEST, CALIBRATION, CASES, LIKELY, WORST, Case
from bench.explain.analysis.fusion import Fusion
from bench.explain.analysis.gaps import BOUNDARY_NS, QUEUED
from bench.explain.analysis.sample import Sample
from bench.explain.readers.timeline import NONE
from bench.explain.results import Costs
from bench.model.plan import Array

# Fewer gaps than this do not show how far apart a graph's kernels are. More add nothing.
_LEAST_GAPS, _MOST_GAPS = 8, 20_000
# No profiler slows the host more than tenfold.
_LEAST_HOST_SHARE = 0.1


class Estimate(NamedTuple):
    low: int
    likely: int
    high: int


class Ladder:
    """Arrays have a row for each row of the sample, and hold ns.

    A share is the part of the host's profiled time to launch that it takes without a profiler.
    """

    def __init__(self, sample: Sample, costs: Costs, step_time_ns: float | None = None) -> None:
        self._sample, self._costs, self.fusion = sample, costs, Fusion(sample)
        self._play = _Playback(sample, costs.round_trip_ns).step_ns
        self._in_graph, self._fused = cache(self._gpu_in_graph), cache(self._gpu_fused)
        self._graph_ns, self._eager_ns = cache(self._graph_time), cache(self._eager_time)
        # Kernels that would follow another kernel in their graph.
        self._is_node = sample.is_kernel & np.roll(sample.is_kernel, 1) & sample.continues
        # A collective's boundary cannot be changed, and kernels that overlap have none left.
        self._computes = sample.is_kernel & (sample.work.operation == NONE)
        self._overlaps = sample.busy < sample.work.duration
        self._is_boundary = self._is_node & self._computes & np.roll(self._computes, 1)
        self._is_boundary &= ~self._overlaps
        self.node_gap_ns = self._node_gap()
        self._in_stream = self._gpu_in_stream()
        between, call = self._host(1)
        self._played_ns = self._play(self._in_stream, between, call + sample.first_load)

        self.now_ns, self._step_time_ns = step_time_ns or sample.step_ns, step_time_ns
        shares = assumptions.host_shares(sample.lane.timeline)
        if step_time_ns:
            shares = 3 * (self._host_share_for(step_time_ns),)
        self._shares = dict(zip(CASES, shares, strict=True))
        self.graph = self._rung(self._in_graph)

    @property
    def unprofiled(self) -> Estimate:
        """The step as it is, without the profiler."""
        times = [self._unprofiled_ns(share) for share in self._shares.values()]
        return self._estimate(list(map(max, times, self.graph)))

    @property
    def graph_saving(self) -> Estimate:
        """A fast host leaves little to save, so the best host goes with the worst graph."""
        ends = []
        for host, case in ((BEST, WORST), (WORST, BEST)):
            share = self._shares[host]
            saving = self._unprofiled_ns(share) - self._graph_ns(case, share)
            # A saving is within one run, so it is in less doubt than the time of another run.
            doubt = CALIBRATION.margin * min(saving, self._graph_ns(LIKELY, share))
            ends.append(saving - case.side * doubt)
        low, high = ends
        # Without the host's calls, nothing shows that a gap is one that a graph removes.
        low = low if self._sample.lane.has_calls else 0
        likely = self._unprofiled_ns(self._shares[LIKELY]) - self.graph.likely
        return self._estimate([max(0, each) for each in (low, likely, high)])

    @property
    def dependent_launch(self) -> Estimate | None:
        if (gain := self._costs.dependent_gain_ns) is None:
            return None
        return self._rung(
            lambda case: self._shortened(self._in_graph(case), case.dependent_gain * gain, BEST)
        )

    @property
    def with_fusion(self) -> Estimate:
        return self._rung(self._fused)

    @property
    def saved_by_fusion(self) -> Array:
        saved: Array = self._in_graph(LIKELY) - self._fused(LIKELY)
        return saved

    @property
    def fusion_without_graph_ns(self) -> int:
        """The profiled step with each chain as one launch, which is what a compiler gives."""
        sample, merged = self._sample, self.fusion.merged
        kept = ~merged | ~sample.continues
        between, call = self._host(1)
        gpu = np.where(merged, sample.held + self._left(sample.busy, LIKELY), self._in_stream)
        return round(self._corrected(gpu, between * kept, call * kept))

    @property
    def persistent(self) -> Estimate:
        """Candidates are fused and other kernels lose their boundaries. At worst, all slow down."""

        def gpu_times(case: Case) -> Array:
            if case is WORST:
                gpu = self._in_graph(case)
                own = (gpu - self._sample.held) * self._computes
                slower: Array = gpu + (assumptions.PERSISTENT_LOSS - 1) * own
                return slower
            gpu, hidden = self._fused(case), case.hidden_nodes * self._costs.graph_node_ns
            return np.where(self._is_removed(case), gpu, self._shortened(gpu, hidden, case))

        return self._rung(gpu_times)

    def _shortened(self, gpu: Array, gain_ns: float, case: Case) -> Array:
        """No kernel gets shorter than its share of its own time, nor than an empty one can be."""
        sample, costs = self._sample, self._costs
        empty = costs.graph_node_ns - (costs.dependent_gain_ns or 0)
        least = sample.held + np.maximum(empty, case.time_left * sample.busy)
        shorter: Array = gpu - self._is_boundary * np.clip(gpu - least, 0, gain_ns)
        return shorter

    def _rung(self, gpu_times: Callable[[Case], Array]) -> Estimate:
        """Each rung is the graph's estimate, changed by as much as its playback differs."""
        times = []
        for case, share in self._shares.items():
            host = self._graph_host(case, share)
            own, plain = (self._play(gpu(case), *host) for gpu in (gpu_times, self._in_graph))
            times.append(self._with_margin(case, share) * own / plain if plain else 0)
        return _ordered(times)

    def _with_margin(self, case: Case, share: float) -> float:
        """The case's assumptions and the noise between runs are independent, so squares add up."""
        sample, likely = self._sample, self._graph_ns(LIKELY, share)
        # A step that a graph hardly changes stays as it is, unless its loader varies.
        change = max(self._eager_ns(self._shares[WORST]) - likely, sample.loader_spread_ns)
        margin = min(CALIBRATION.margin * likely, change)
        time = likely + case.side * hypot(self._graph_ns(case, share) - likely, margin)
        least = min(likely, assumptions.KERNEL_TIME_LEFT * sample.per_step(sample.busy))
        return min(max(least, time), self.now_ns + sample.loader_spread_ns)

    def _estimate(self, times: list[float]) -> Estimate:
        return _ordered([min(each, self.now_ns) for each in times])

    def _graph_time(self, case: Case, share: float) -> float:
        """Play the graph, and add what the step then waits longer for its loader."""
        # If the user's time is less than any share explains, all the rest is faster alike.
        eager = min(self.now_ns, self._eager_ns(share))
        scale = eager / max(1, self._eager_ns(share))
        own, likely = (
            scale * self._play(self._in_graph(each), *self._graph_host(each, share))
            for each in (case, LIKELY)
        )
        growth = case.loader_growth * CALIBRATION.loader_growth * self._sample.loader_spread_ns
        return min(own + min(growth, max(0, eager - likely)), self.now_ns)

    def _eager_time(self, share: float) -> float:
        return self._corrected(self._in_stream, *self._host(share))

    def _unprofiled_ns(self, share: float) -> float:
        return self._step_time_ns or self._eager_ns(share)

    def _node_gap(self) -> float:
        """Find the gap between a graph's kernels, from the profile's replays if it has any."""
        sample, lane, costs = self._sample, self._sample.lane, self._costs
        is_node = lane.is_later_node & lane.is_kernel & np.roll(lane.is_kernel, 1)
        if len(nodes := np.flatnonzero(is_node)[:_MOST_GAPS]) >= _LEAST_GAPS:
            return _usual(lane.timeline.work.start[lane.ops[nodes]] - lane.reach[nodes - 1])
        usual = assumptions.usual_node_gap_ns(lane.timeline.gpus[lane.device].architecture)
        # Large kernels lie further apart. Queued ones show how far, less what a stream adds.
        queued = sample.idle[self._is_node & (sample.cause == QUEUED)]
        if len(queued) >= max(_LEAST_GAPS, np.count_nonzero(self._is_node) / 2):
            return max(usual, _usual(queued) - (costs.stream_node_ns - costs.graph_node_ns))
        return usual

    def _gpu_in_stream(self) -> Array:
        """The GPU's time for each piece of work and the gap before it, were it launched in time."""
        sample, costs = self._sample, self._costs
        usual = self.node_gap_ns + costs.stream_node_ns - costs.graph_node_ns
        is_shown = ((sample.cause == QUEUED) & (sample.idle <= BOUNDARY_NS)) | sample.is_later_node
        gap = np.where(is_shown, sample.idle, np.minimum(sample.idle, usual))
        gpu: Array = sample.busy + np.minimum(sample.gap, sample.held + gap)
        return gpu

    def _gpu_in_graph(self, case: Case) -> Array:
        sample, gaps = self._sample, 1 + case.side
        # A profile with a coarse clock shows tiny kernels as taking no time.
        least = min(1, gaps) * self._costs.graph_node_ns
        node = np.maximum(sample.busy + gaps * self.node_gap_ns, least)
        # A graph does not shorten the gaps around its copies, nor the gap before itself.
        is_new = self._is_node & ~sample.is_later_node
        return np.where(is_new, np.minimum(self._in_stream, node + sample.held), self._in_stream)

    def _left(self, gpu: Array, case: Case) -> Array:
        """What fusion leaves of each kernel. Only one of a known kind loses any of its work."""
        work = np.maximum(0, gpu - self._costs.graph_node_ns * ~self._overlaps)
        left: Array = np.where(self.fusion.is_simple, case.work_left * work, work)
        return left

    def _is_removed(self, case: Case) -> Array:
        """Folding a tiny kernel into a large one takes writing that anew, which may not happen."""
        removed: Array = self.fusion.merged | (self.fusion.folded & (case is not WORST))
        return removed

    def _gpu_fused(self, case: Case) -> Array:
        gpu, sample = self._in_graph(case), self._sample
        # The gap before a graph, and any wait for other work, are not the kernel's own.
        own = np.where(self._is_boundary, gpu - sample.held, sample.busy)
        return np.where(self._is_removed(case), gpu - own + self._left(own, case), gpu)

    def _host(self, share: float) -> tuple[Array, Array]:
        """The host's time between calls and in them. A kernel's first load does not recur."""
        sample, costs = self._sample, self._costs
        between = sample.own_work + share * (sample.between - sample.own_work)
        call = sample.call - sample.first_load
        call = np.maximum(np.minimum(call, costs.stream_launch_ns), share * call)
        if share < 1:
            # A profiler prepares each node of a graph at each launch.
            call = np.where(sample.work.in_graph, np.minimum(call, costs.graph_launch_ns), call)
        return between, call + np.maximum(0, sample.idle_wait - costs.round_trip_ns)

    def _graph_host(self, case: Case, share: float) -> tuple[Array, Array]:
        """One replay takes the place of a graph's launches, and of the operators that made them."""
        sample, is_eager = self._sample, ~self._sample.work.in_graph
        between, call = self._host(share)
        at = np.flatnonzero(is_eager & ~sample.continues & np.append(sample.continues[1:], False))
        if len(sample.lane.timeline.operators):
            # The host's other time before the first operator, such as zero_grad, may be captured.
            kept = sample.between - sample.in_operator if case is WORST else sample.own_work
            between[at] = np.minimum(between, kept)[at]
            # A few kernels are left as they are, if a replay would cost more than they do.
            graph = np.cumsum(~sample.continues)
            kernels = np.bincount(graph)[graph[at]]
            launches = np.minimum(kernels - 1, CALIBRATION.launches_a_replay)
            call[at] += launches * share * sample.launch_ns
        call[at] = np.maximum(call[at], self._costs.graph_launch_ns)
        kept = np.maximum(0, sample.between - sample.in_operator - case.skipped_pause_ns)
        opens = ~sample.continues * sample.opening_share
        return np.where(sample.continues, share * kept, opens * between), opens * call

    def _corrected(self, gpu: Array, between: Array, call: Array) -> float:
        """Correct the played time by as much as playing the step as it is misses its time."""
        share = self._play(gpu, between, call) / self._played_ns if self._played_ns else 1
        return share * self._sample.step_ns

    def _host_share_for(self, step_ns: float) -> float:
        """Find the share with which the step takes the time that the user measured."""
        if step_ns >= round(self._sample.step_ns):
            return 1
        low, high = _LEAST_HOST_SHARE, 1.0
        for _ in range(12):
            middle = (low + high) / 2
            low, high = (middle, high) if self._eager_ns(middle) < step_ns else (low, middle)
        return high


class _Playback:
    """Plays a step's launches against the GPU's work, to find how long the step takes.

    Between two waits of the host, the GPU finishes at the latest, over all launches, of the time
    that the launch is made plus the work from it onwards. A step without a wait takes as long as
    the slower of the host and the GPU.
    """

    def __init__(self, sample: Sample, round_trip_ns: float) -> None:
        self._count = sample.count
        opens = sample.after_wait.copy()
        if not sample.follows:
            opens[sample.firsts] = True
        # The repeats are played as a ring, which is cut at a wait.
        self._turn = -int(opens.argmax())
        self._openers = np.flatnonzero(opens)
        self._firsts = self._openers + self._turn
        since_wait, between = sample.since_wait[self._openers], sample.between[self._openers]
        self._share_before_wait = 1 - since_wait / np.maximum(1, between)
        # A step that follows no other is timed from the start of its first work.
        self._is_timed = sample.follows | ~np.isin(self._openers, sample.firsts)
        self._latency = round_trip_ns * self._is_timed

    def step_ns(self, gpu: Array, between: Array, call: Array) -> float:
        """Play each piece of work's time on the GPU, and the host's before its call and in it."""
        host, firsts = between + call, self._firsts
        if not len(firsts):
            return float(max(gpu.sum(), host.sum())) / self._count
        # What the host does before a wait runs beside the GPU's work. What follows it does not.
        early = between[self._openers] * self._share_before_wait * self._is_timed
        host[self._openers] = host[self._openers] * self._is_timed - early
        if self._turn:
            gpu, host = np.roll(gpu, self._turn), np.roll(host, self._turn)
        # How much later than the GPU could start it each launch is made.
        lateness = np.cumsum(host - gpu)
        lateness += gpu
        delay = np.maximum.reduceat(lateness, firsts) - (lateness[firsts] - host[firsts])
        finished = self._latency + delay + np.add.reduceat(gpu, firsts)
        arrived = np.add.reduceat(host, firsts) + np.roll(early, -1)
        return float(np.maximum(finished, arrived).sum()) / self._count


def _ordered(times: list[float]) -> Estimate:
    low, likely, high = map(round, times)
    return Estimate(min(low, likely), likely, max(likely, high))


def _usual(gaps: Array) -> float:
    """The mean gap without the long ones. A median would be coarse, as stamps can be whole µs."""
    gaps = np.maximum(0, gaps)
    return float(gaps[gaps <= 2 * np.median(gaps) + 1000].mean())
