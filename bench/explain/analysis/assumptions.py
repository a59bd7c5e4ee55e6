"""Every figure that the estimates assume and that neither the profile nor a run measures."""

from math import inf
from typing import NamedTuple

from bench.explain.analysis.gaps import LAUNCHER_GAP_NS
from bench.explain.readers.timeline import Timeline


class Calibration(NamedTuple):
    """The figures that are fitted to public pairs of profiles, without and with a graph."""

    # A framework's replay costs the host as much as so many of its ordinary launches.
    launches_a_replay: float
    # A loader whose time varies waits for its workers, and waits longer once the step is faster.
    # Its time grows by this multiple of its interquartile range.
    loader_growth: float
    # The share by which another run of the program differs, in its clocks and in its host's pace.
    margin: float


CALIBRATION = Calibration(launches_a_replay=1.5, loader_growth=1.5, margin=0.15)


class Case(NamedTuple):
    """What is assumed for one end of a range, or for its likely value."""

    # -1 at the low end, 0 for the likely value, and 1 at the high end.
    side: int
    # How much of each pause between two launches a replay skips, besides the time in operators.
    skipped_pause_ns: float
    # How much longer a loader takes, as a multiple of the calibrated growth.
    loader_growth: float
    # The gain from dependent launch, as a multiple of the recorded one.
    dependent_gain: float
    # The share of a simple kernel's own work that is left once it is fused.
    work_left: float
    # What a persistent kernel takes off each kernel, in nodes. Besides the boundary itself, it can
    # hide the kernel's first trip to memory, by loading while it waits.
    hidden_nodes: float
    # The least share of its own time that a kernel keeps, whatever becomes of its boundary.
    time_left: float


BEST = Case(-1, inf, 0, dependent_gain=3, work_left=0, hidden_nodes=3, time_left=0.5)
LIKELY = Case(0, inf, 1, dependent_gain=1, work_left=0.5, hidden_nodes=1.5, time_left=0.75)
WORST = Case(1, LAUNCHER_GAP_NS, 1.5, dependent_gain=0, work_left=1, hidden_nodes=0, time_left=1)
CASES = BEST, LIKELY, WORST
# Kernels have been seen to run 8% faster in a graph.
KERNEL_TIME_LEFT = 0.9
# Persistent kernels have been measured to take up to 1.36 times as long as a graph.
PERSISTENT_LOSS = 1.4

# The gap between a graph's kernels in public profiles, from each compute capability onwards.
_NODE_GAPS_NS = {0: 750, 75: 1200, 80: 500, 90: 330, 120: 60}


def usual_node_gap_ns(architecture: int | None) -> int:
    """A GPU that the profile does not describe is taken for an H100."""
    reached = [each for each in _NODE_GAPS_NS if architecture and each <= architecture]
    return _NODE_GAPS_NS[max(reached, default=90)]


def host_shares(timeline: Timeline) -> tuple[float, ...]:
    """The low, likely and high share of the profiled time to launch that is the program's own."""
    if timeline.stack_events:
        return 0.25, 0.45, 1
    return (0.4, 0.65, 1) if len(timeline.operators) else (0.5, 0.75, 1)
