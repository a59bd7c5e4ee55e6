"""What a profile lacks, and how each figure is defined."""

from collections.abc import Iterator

import numpy as np

from bench.explain.readers.api_calls import Role
from bench.explain.readers.timeline import NONE, Timeline
from bench.explain.results import NvlinkRow, Scope
from bench.explain.savings import PROFILER_SHARE
from bench.formatting import listed


def lacks(timeline: Timeline, scope: Scope, nvlink: list[NvlinkRow]) -> Iterator[str]:
    is_nsys = timeline.profiler == "Nsight Systems"
    if not len(timeline.calls):
        yield "Host calls. No gap has a known cause, and no saving can be estimated."
    elif orphans := int(np.count_nonzero(timeline.launcher == NONE)):
        yield (
            f"The launch calls of {orphans:,} of {len(timeline.work):,} kernels, copies and "
            "memsets. Gaps before those have no known cause, and they count for no range."
        )
    replays = np.flatnonzero(timeline.roles == Role.GRAPH_LAUNCH)
    if unseen := len(np.setdiff1d(replays, timeline.launcher[timeline.work.in_graph])):
        yield f"The work of {unseen:,} graph launches. If it ran, it shows as idle time."
    if timeline.untimed:
        yield f"The times of {timeline.untimed:,} pieces of work, which count as taking no time."
    if not scope.kernel_count:
        yield "Kernels: the GPU ran only copies, memsets or whole graphs."
    if scope.graphs.tracing in ("graph-level", "both"):
        yield "The kernels inside graphs, which `nsys profile --cuda-graph-trace=node` records."
    if not len(timeline.ranges):
        how = "NVTX ranges and --trace=cuda,nvtx" if is_nsys else "torch.profiler.record_function"
        yield f"Named ranges, which would place findings in your code. Use {how}."
    if scope.nccl and not nvlink:
        yield (
            "NVLink counters for the GPUs that ran NCCL. `nsys profile --gpu-metrics-devices=all` "
            "records them, given permission to read the GPU's performance counters."
        )
    if scope.nccl and all(len(row.ranks) == 1 for row in scope.nccl):
        yield "The other ranks, so the slowest cannot be named. Compare their profiles."
    if unnamed := [row.device for row in scope.devices if row.name is None]:
        yield f"The name of GPU {listed(map(str, unnamed))}."


def definitions(timeline: Timeline) -> dict[str, str]:
    share = f"{PROFILER_SHARE[timeline.profiler]:.0%}"
    return {
        "window": "From a GPU's first work to its last. For several GPUs, the sum of theirs.",
        "at": "On the profile's own time axis."
        if timeline.origin == 0
        else "From the first GPU work.",
        "busy": "The union of kernels, copies, memsets and whole graphs. The rest is idle.",
        "queued": "A gap whose next work was launched before it began, or waited longer after "
        "its launch than for it, and over 20 µs.",
        "blocked": "Any other gap, if the launching thread sat in a sync or blocking copy for "
        "half of it. Or if it left one during the gap and launched within 50 µs, or within as "
        "long as it had waited, up to 1 ms.",
        "late": "Any other gap whose launch is known.",
        "share": "Of the sum of all kernel durations, which counts overlapping kernels in full.",
        "launch rate": "Kernels outside graphs, over the time from the first to the last.",
        "launch storm": "50,000 a second with a median up to 10 µs, or 100,000 with up to 20 µs, "
        "and at least 50 kernels. The rate may leave out the first and last 5% of them.",
        "barriers": "Syncs and frees; copies that are synchronous or use pageable memory; and a "
        "process's pauses of over 50 µs between launches, not counting time blocked.",
        "NCCL": "Operations go by PyTorch's name for them, or else their kernel's. Overlap is "
        "their time during which another kernel ran on that GPU. "
        "The slowest rank has the longest mean time in them.",
        "ranges": "A kernel counts for each range around its launch call on that thread. "
        "Start/end ranges and ProfilerStep hold the launches of all threads.",
        "sequence": "Kernel names that a process launches on a GPU in the same order, more often "
        "than by chance and 12 kernels in all. Their arguments may differ.",
        "saving": "Idle time before late launches that graphs would remove, with a graph for "
        "each part that can be captured. The high end takes the host as profiled. The low end "
        f"gives each launch call its cost without a profiler, blames the profiler for {share} of "
        "the time between calls, and keeps pauses beyond 50 µs. Likely lies between. The time to "
        "capture is not counted.",
        "severity": "High from 20% of the window at stake, medium from 5% and low from 1%. "
        "For a sequence, of the time in which sequences repeat or a GPU's busy time, whichever is "
        "longer. Findings can claim the same time, so stakes do not add up.",
    }
