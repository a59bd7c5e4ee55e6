"""What a profiler adds to the host's time, and how it divides the cost of a graph's node."""

from bench.explain.readers.timeline import Timeline

# A profiler counts most of an empty node's cost as the kernel's duration, and this share as a gap.
NODE_GAP_SHARE = 0.25


def host_shares(timeline: Timeline) -> tuple[float, ...]:
    """The low, likely and high share of the host's profiled time that is the program's own."""
    if timeline.stack_events:
        return 0.25, 0.45, 1
    return (0.4, 0.65, 1) if len(timeline.operators) else (0.5, 0.75, 1)
