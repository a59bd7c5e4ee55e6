"""The time of a step as a graph, with dependent launch, with fusion and in a persistent kernel.

Each rung changes what the GPU and the host spend on each launch, and plays the step again. It does
so three times: with all that speaks for the change, with what is likely, and with all against it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from bench.explain.analysis.fusion import Fusion
from bench.explain.analysis.gaps import BOUNDARY_NS, LAUNCHER_GAP_NS, QUEUED
from bench.explain.analysis.playback import Playback
from bench.explain.analysis.profiler_costs import NODE_GAP_SHARE, host_shares
from bench.explain.analysis.sample import Sample
from bench.explain.readers.timeline import NONE
from bench.explain.results import Costs
from bench.model.plan import Array


@dataclass(frozen=True)
class _Assumptions:
    # The gap between two nodes of a graph, as a multiple of the recorded one.
    node_gap: float
    # How much of each pause between two launches a replay skips, besides the time in operators.
    skipped_pause_ns: float
    # The gain from dependent launch, as a multiple of the recorded one.
    dependent_gain: float
    # The share of a small kernel's own work that is left once it is fused.
    work_left: float
    # Whether tiny kernels go into their large neighbours, which takes writing those anew.
    folds: bool
    # What a persistent kernel takes off each kernel, in nodes. Besides the boundary itself, it can
    # hide the kernel's first trip to memory and its last, by loading while it waits.
    hidden_nodes: float


_BEST = _Assumptions(0, np.inf, 2, 0, folds=True, hidden_nodes=3)
_LIKELY = _Assumptions(1, np.inf, 1, 0.5, folds=True, hidden_nodes=1.5)
_WORST = _Assumptions(2, LAUNCHER_GAP_NS, 0, 1, folds=False, hidden_nodes=0)
_CASES = _BEST, _LIKELY, _WORST


class Estimate(NamedTuple):
    low: int
    likely: int
    high: int


class Ladder:
    """Arrays have a row for each row of the sample, and hold ns."""

    def __init__(self, sample: Sample, costs: Costs, step_time_ns: float | None = None) -> None:
        self._sample, self._costs, self.fusion = sample, costs, Fusion(sample)
        self._play = Playback(sample, costs.round_trip_ns).step_ns
        self._host, self._graph_host = cache(self._host_times), cache(self._graph_host_times)
        self._in_graph, self._fused = cache(self._gpu_in_graph), cache(self._gpu_fused)
        # Kernels that would follow another kernel in their graph.
        self._is_node = sample.is_kernel & np.roll(sample.is_kernel, 1) & sample.continues
        # Those whose boundary can be changed, which a collective's cannot.
        computes = sample.work.operation == NONE
        self._is_boundary = self._is_node & computes & np.roll(computes, 1)
        self._in_stream = self._gpu_in_stream()
        self._played_ns = self._play(self._in_stream, *self._host(1))

        self.now_ns = step_time_ns or sample.step_ns
        shares = host_shares(sample.lane.timeline)
        if step_time_ns:
            shares = 3 * (self._host_share_for(step_time_ns),)
        # The share of the host's profiled time that it also takes without a profiler.
        self._shares = dict(zip(_CASES, shares, strict=True))
        self._unprofiled = {
            case: step_time_ns or self._corrected(self._in_stream, *self._host(share))
            for case, share in self._shares.items()
        }
        # No graph is slower than the step. If the played one is, all rungs are too slow alike.
        self._scales = {
            case: min(1, self.now_ns / max(1, self._played_in_graph(self._in_graph, case)))
            for case in _CASES
        }
        self.graph = self._rung(self._in_graph)

    @property
    def unprofiled(self) -> Estimate:
        """As it is, without the profiler."""
        return self._estimate(list(map(max, self._unprofiled.values(), self.graph)))

    @property
    def graph_saving(self) -> Estimate:
        """A fast host leaves little to save, so the best host goes with the worst graph."""
        low, high = (
            self._unprofiled[host]
            - self._play(self._in_graph(case), *self._graph_host(case, self._shares[host]))
            for host, case in ((_BEST, _WORST), (_WORST, _BEST))
        )
        # Without the host's calls, nothing shows that a gap is one that a graph removes.
        low *= self._sample.lane.has_calls
        likely = self._unprofiled[_LIKELY] - self.graph.likely
        return self._estimate([max(0, each) for each in (low, likely, high)])

    @property
    def dependent_launch(self) -> Estimate | None:
        if (gain := self._costs.dependent_gain_ns) is None:
            return None
        # A kernel that overlaps the one before it has had that gain already.
        gains = self._is_boundary & (self._sample.busy == self._sample.work.duration)
        # No kernel takes less than an empty one that is launched this way.
        least = max(0, self._costs.graph_node_ns - gain) + self._sample.held

        def gpu_times(case: _Assumptions) -> Array:
            gpu = self._in_graph(case)
            shorter: Array = gpu - gains * np.clip(gpu - least, 0, case.dependent_gain * gain)
            return shorter

        return self._rung(gpu_times)

    @property
    def with_fusion(self) -> Estimate:
        return self._rung(self._fused)

    @property
    def saved_by_fusion(self) -> Array:
        saved: Array = self._in_graph(_LIKELY) - self._fused(_LIKELY)
        return saved

    @property
    def fusion_without_graph_ns(self) -> int:
        """Under the profiler, with each chain as one launch: what a compiler's fusion gives."""
        sample, merged = self._sample, self.fusion.merged
        left = sample.held + _LIKELY.work_left * self._own_work(sample.busy)
        kept = ~merged | ~sample.continues
        between, call = self._host(1)
        gpu = np.where(merged, left, self._in_stream)
        return round(self._corrected(gpu, between * kept, call * kept))

    @property
    def persistent(self) -> Estimate:
        """All that can be is fused, and the kernels that are left lose their boundaries."""

        def gpu_times(case: _Assumptions) -> Array:
            gpu, hidden = self._fused(case), case.hidden_nodes * self._costs.graph_node_ns
            is_left = self._is_boundary & ~self._is_removed(case)
            shorter: Array = gpu - is_left * np.minimum(gpu - self._sample.held, hidden)
            return shorter

        return self._rung(gpu_times)

    def _rung(self, gpu_times: Callable[[_Assumptions], Array]) -> Estimate:
        return self._estimate(
            [self._scales[case] * self._played_in_graph(gpu_times, case) for case in _CASES]
        )

    def _played_in_graph(
        self, gpu_times: Callable[[_Assumptions], Array], case: _Assumptions
    ) -> float:
        return self._play(gpu_times(case), *self._graph_host(case, self._shares[case]))

    def _estimate(self, times: list[float]) -> Estimate:
        low, likely, high = (round(min(each, self.now_ns)) for each in times)
        return Estimate(min(low, likely), likely, max(likely, high))

    def _gpu_in_stream(self) -> Array:
        """The GPU's time for each piece of work and the gap before it, were it launched in time."""
        sample, costs = self._sample, self._costs
        usual = costs.stream_node_ns - (1 - NODE_GAP_SHARE) * costs.graph_node_ns
        is_shown = ((sample.cause == QUEUED) & (sample.idle <= BOUNDARY_NS)) | sample.is_later_node
        gap = np.where(is_shown, sample.idle, np.minimum(sample.idle, usual))
        gpu: Array = sample.busy + sample.held + gap
        return gpu

    def _gpu_in_graph(self, case: _Assumptions) -> Array:
        sample, node_ns = self._sample, self._costs.graph_node_ns
        # A profile with a coarse clock shows tiny kernels as taking no time.
        node = np.maximum(
            sample.busy + case.node_gap * NODE_GAP_SHARE * node_ns, min(1, case.node_gap) * node_ns
        )
        # A graph does not shorten the gaps around its copies, nor the gap before itself.
        is_new = self._is_node & ~sample.is_later_node
        return np.where(is_new, np.minimum(self._in_stream, node + sample.held), self._in_stream)

    def _own_work(self, gpu: Array) -> Array:
        own: Array = np.maximum(0, gpu - self._costs.graph_node_ns)
        return own

    def _is_removed(self, case: _Assumptions) -> Array:
        removed: Array = self.fusion.merged | (self.fusion.folded & case.folds)
        return removed

    def _gpu_fused(self, case: _Assumptions) -> Array:
        gpu, sample = self._in_graph(case), self._sample
        # The gap before a graph, and any wait for other work, are not the kernel's own.
        own = np.where(self._is_boundary, gpu - sample.held, sample.busy)
        left = gpu - own + case.work_left * self._own_work(own)
        return np.where(self._is_removed(case), left, gpu)

    def _host_times(self, share: float) -> tuple[Array, Array]:
        """The time between calls and in them, with this share of what was profiled."""
        sample = self._sample
        between = np.where(sample.is_own_work, sample.between, share * sample.between)
        least = np.minimum(sample.call, self._costs.stream_launch_ns)
        call = np.maximum(least, share * sample.call)
        if share < 1:
            # A profiler prepares each node of a graph at each launch.
            replay = np.minimum(sample.call, self._costs.graph_launch_ns)
            call = np.where(sample.work.in_graph, replay, call)
        return between, call

    def _graph_host_times(self, case: _Assumptions, share: float) -> tuple[Array, Array]:
        sample = self._sample
        between, call = self._host(share)
        kept = np.maximum(0, sample.between - sample.in_operator - case.skipped_pause_ns)
        opens_graph = ~sample.continues & np.append(sample.continues[1:], False)
        call = np.where(opens_graph, np.maximum(call, self._costs.graph_launch_ns), call)
        opens = ~sample.continues * sample.opening_share
        return np.where(sample.continues, share * kept, opens * between), opens * call

    def _corrected(self, gpu: Array, between: Array, call: Array) -> float:
        """The played time, corrected by as much as playing the step as it is misses its time."""
        share = self._play(gpu, between, call) / self._played_ns if self._played_ns else 1
        return share * self._sample.step_ns

    def _host_share_for(self, step_ns: float) -> float:
        """The share with which the step takes the time that the user measured."""
        low, high = 0.0, 1.0
        for _ in range(12):
            middle = (low + high) / 2
            is_short = self._corrected(self._in_stream, *self._host_times(middle)) < step_ns
            low, high = (middle, high) if is_short else (low, middle)
        return high
