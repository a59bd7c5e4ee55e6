"""What replaying a sequence as graphs would save, had no profiler been running.

Between two waits of the host, the GPU finishes at the latest, over all launches, of the time that
the launch is made plus the work from it onwards. That is worked out with and without graphs.
"""

from dataclasses import dataclass

import numpy as np

from bench.explain.gaps import HOST_WORK_NS, LAUNCHER_GAP_NS
from bench.explain.readers.timeline import Profiler
from bench.explain.results import Costs
from bench.model.plan import Array

# At most this share of the host's time between launches is taken to be the profiler's own. These
# are assumptions: PyTorch's records every operator, and Nsight Systems only calls and ranges.
PROFILER_SHARE: dict[Profiler, float] = {"Nsight Systems": 0.25, "PyTorch profiler": 0.5}
# A graph of one kernel saves nothing, so a kernel that repeats alone is captured this many times.
LONE_KERNELS_A_GRAPH = 100


@dataclass(frozen=True)
class Launched:
    """Work in order of launch."""

    # The call's duration, and the host's time since the last call returned.
    call: Array
    between: Array
    # How far it moved the GPU's timeline on, and how much of that was waiting for its launch.
    advance: Array
    late: Array
    # The host waited for the GPU, or did other launches, before it.
    opens_stretch: Array
    # It would be in one graph with the work before it.
    continues_graph: Array


def estimate_saving(launched: Launched, costs: Costs, profiler: Profiler) -> tuple[int, int, int]:
    """Low, likely and high, in ns. None exceeds the idle time before the late launches."""
    if not launched.late.any():
        return 0, 0, 0
    low, likely, high = (
        _saving(launched, costs, doubt, PROFILER_SHARE[profiler]) for doubt in (1, 0.5, 0)
    )
    return min(low, likely, high), likely, max(low, likely, high)


def _saving(launched: Launched, costs: Costs, doubt: float, profiler_share: float) -> int:
    """`doubt` runs from 0, for the times as profiled, to 1, for all that speaks against graphs."""
    inside, late = launched.continues_graph, launched.late
    # In proportion, so that a call which the profiler stalled for milliseconds weighs little.
    call = (
        launched.call
        * np.minimum(1, costs.stream_launch_ns / np.maximum(1, launched.call)) ** doubt
    )
    between = launched.between * (1 - doubt * profiler_share)
    eager = between + call
    # A replay skips the host's work between its launches, as far as that was only launching.
    skipped = HOST_WORK_NS * (LAUNCHER_GAP_NS / HOST_WORK_NS) ** doubt
    kept = np.where(launched.between > HOST_WORK_NS, between, np.maximum(0, eager - skipped))
    opens_graph = np.append(inside[1:], False) & ~inside
    graphed = np.where(inside, kept, eager)
    graphed[opens_graph] += np.maximum(0, costs.graph_launch_ns - call[opens_graph])

    # Work that was late had no gap of its own to show, yet back to back it would have one.
    work = (launched.advance - late).astype(float)
    node = np.minimum(late, np.maximum(doubt * costs.graph_node_ns, costs.graph_node_ns - work))
    firsts = np.flatnonzero(launched.opens_stretch)
    before = np.cumsum(work + node) - work - node

    def finish(host: Array) -> Array:
        """By stretch, less the work in it, which is the same either way."""
        made = np.cumsum(host)
        latest: Array = np.maximum.reduceat(made - before, firsts) - (made - host)[firsts]
        return latest

    saved = np.minimum(finish(eager) - finish(graphed), np.add.reduceat(late, firsts))
    return max(0, round(saved.sum()))
