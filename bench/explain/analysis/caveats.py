"""What a profile lacks, and how each figure is defined."""

from collections.abc import Iterator

import numpy as np

from bench.explain.readers.launch_calls import LaunchCalls
from bench.explain.readers.timeline import NONE, Timeline
from bench.explain.results import NvlinkRow, Scope
from bench.formatting import counted, duration, listed


def record_faults(timeline: Timeline, launches: LaunchCalls) -> Iterator[str]:
    if timeline.untimed:
        pieces = counted(timeline.untimed, "piece")
        yield f"The times of {pieces} of work are missing or impossible, and count as zero."
    if len(launches.lost):
        lost = counted(len(launches.lost), "launch", "launches")
        yield f"The work of {lost} is missing. If it ran, it shows as idle time of unknown cause."
    if waited := launches.cut_short.total:
        yield (
            f"The records of {counted(len(launches.cut_short.starts), 'replay')} seem cut short: "
            f"the host waits {duration(waited)} longer than the recorded work runs."
        )


def lacks(timeline: Timeline, scope: Scope, nvlink: list[NvlinkRow]) -> Iterator[str]:
    is_nsys = timeline.profiler == "Nsight Systems"
    if not len(timeline.calls):
        yield "Host calls. No gap has a known cause, and no saving can be estimated."
    elif orphans := int(np.count_nonzero(timeline.launcher == NONE)):
        yield (
            f"The launch calls of {orphans:,} of {len(timeline.work):,} kernels, copies and "
            "memsets. Gaps before those have no known cause, and they count for no range."
        )
    if lead := timeline.clock_lead_ns:
        yield (
            f"Clocks that agree. The GPU's is about {duration(abs(lead))} "
            f"{'ahead of' if lead > 0 else 'behind'} the host's, so the host's times were moved."
        )
    if timeline.skipped_files:
        yield f"A profile in {listed(timeline.skipped_files)}, which is left out."
    if not scope.kernel_count:
        yield "Kernels: the GPU ran only copies, memsets or whole graphs."
    if scope.graphs.tracing in ("graph-level", "both"):
        yield "The kernels inside graphs, which `nsys profile --cuda-graph-trace=node` records."
    if not len(timeline.ranges):
        how = "NVTX ranges and --trace=cuda,nvtx" if is_nsys else "torch.profiler.record_function"
        yield f"Named ranges, which would place findings in your code. Use {how}."
    if scope.nccl and not nvlink:
        yield (
            "NVLink counters for the GPUs that communicate. "
            "`nsys profile --gpu-metrics-devices=all` records them, given permission to read "
            "the GPU's performance counters."
        )
    if scope.nccl and all(len(row.ranks) == 1 for row in scope.nccl):
        yield "The other ranks, so the slowest cannot be named. Compare their profiles."
    if unnamed := [row.device for row in scope.devices if row.name is None]:
        yield f"The name of GPU {listed(map(str, unnamed))}."


def definitions(timeline: Timeline) -> dict[str, str]:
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
        "capture": "A gap of which the host spent half in capturing or instantiating a graph.",
        "first load": "A gap that was mostly spent in a kernel's first launch, of over 250 µs.",
        "late": "Any other gap whose launch is known.",
        "share": "Of the sum of all kernel durations, which counts overlapping kernels in full.",
        "launch rate": "Kernels outside graphs, over the time from the first to the last.",
        "launch storm": "50,000 a second with a median up to 10 µs, or 100,000 with up to 20 µs, "
        "and at least 50 kernels. The rate may leave out the first and last 5% of them.",
        "barriers": "Syncs and frees; copies that are synchronous or use pageable memory; and a "
        "process's pauses of over 50 µs between launches, not counting time blocked.",
        "communication": "The kernels of NCCL and RCCL, and others that are named after a "
        "collective. Operations go by PyTorch's name for them, or else their kernel's. Overlap is "
        "their time during which another kernel ran on that GPU. "
        "The slowest rank has the longest mean time in them.",
        "ranges": "A kernel counts for each range around its launch call on that thread. "
        "Start/end ranges and ProfilerStep hold the launches of all threads.",
        "step": "A range that the program names as one. Otherwise launches that come in the same "
        "order, more often than by chance and 12 in all; or a graph. Their arguments may differ.",
        "a step's time": "From the end of one step on the GPU to the end of the next, as a mean "
        "over the middle half of the steps. A step that follows no other is timed from its start.",
        "saving": "The step's time without a profiler, less its time as a graph. The time to "
        "capture is not counted.",
        "severity": "High from 20% of the window at stake, medium from 5% and low from 1%. "
        "For a step, of the time in which steps repeat or a GPU's busy time, whichever is "
        "longer. Findings can claim the same time, so stakes do not add up.",
    }
