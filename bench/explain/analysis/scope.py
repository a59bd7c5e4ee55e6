"""The figures of a whole profile, or of one process in it."""

from collections.abc import Iterator

import numpy as np

from bench.explain.analysis.collectives import nccl_rows
from bench.explain.analysis.gaps import HOST_WORK_NS, LAUNCHER_GAP_NS, Gaps
from bench.explain.analysis.ranges import attribute, ranges_during
from bench.explain.readers.api_calls import Role
from bench.explain.readers.arrays import groups, largest
from bench.explain.readers.kernel_kinds import is_collective
from bench.explain.readers.timeline import NONE, Kind, Timeline, Work
from bench.explain.results import (
    CAUSES,
    BarrierRow,
    DeviceRow,
    Gap,
    GapLengths,
    Graphs,
    KernelRow,
    Launches,
    NamedTime,
    Scope,
    Tracing,
)
from bench.model.plan import Array

# Launches a second, and the median kernel's most in ns.
STORMS = ((50_000, 10_000), (100_000, 20_000))
STORM_KERNELS = 50
# By whether there are whole graphs, and whether there are nodes.
_TRACING: dict[tuple[bool, bool], Tracing] = {
    (True, False): "graph-level",
    (False, True): "node-level",
    (True, True): "both",
}


def measure_scope(timeline: Timeline, gaps: Gaps, top: int) -> Scope:
    work = timeline.work
    kernels = work[work.kind == Kind.KERNEL]
    devices = [_device_row(timeline, gaps, device, at) for device, at in groups(work.device)]
    by_name = {kernels.names[name]: kernels.duration[at] for name, at in groups(kernels.name)}
    ranked = sorted(by_name, key=lambda name: -by_name[name].sum())
    total = int(kernels.duration.sum())
    leading = next((name for name in ranked if not is_collective(name)), None)
    range_rows, distinct_ranges, coverage = attribute(timeline, top)
    roles = np.bincount(timeline.roles, minlength=len(Role))
    return Scope(
        kernel_count=len(kernels),
        total_kernel_ns=total,
        sync_call_count=int(roles[Role.SYNC]),
        graph_launch_calls=int(roles[Role.GRAPH_LAUNCH]),
        busy_ns={row.device: row.busy_ns for row in devices},
        devices=devices,
        longest_gaps=list(_longest(timeline, gaps, top)),
        gap_lengths=_gap_lengths(gaps.duration[gaps.duration > 0]),
        host_work_ranges=ranges_during(timeline, gaps),
        slow_operators=_slow_operators(timeline, gaps),
        launches=_launches(kernels[~kernels.in_graph]),
        distinct_kernels=len(ranked),
        top_kernels=[_kernel_row(name, by_name[name], total) for name in ranked[:top]],
        top_kernel=None if leading is None else _kernel_row(leading, by_name[leading], total),
        top_kernel_overlap_ns=_overlap_with_others(kernels, leading),
        barriers=[*_blocking_calls(timeline, gaps), *_launcher_gaps(timeline)],
        graphs=_graphs(work[work.in_graph]),
        nccl=nccl_rows(timeline, kernels),
        distinct_ranges=distinct_ranges,
        ranges=range_rows,
        range_coverage=coverage,
    )


def _device_row(timeline: Timeline, gaps: Gaps, device: int, ran: Array) -> DeviceRow:
    work, busy, idle = timeline.work, gaps.busy[device].total, gaps.duration[ran]
    by_cause = np.bincount(gaps.cause[ran], idle, len(CAUSES))
    return DeviceRow(
        device=device,
        name=timeline.gpus[device].name,
        file=timeline.gpus[device].file,
        window_ns=busy + int(idle.sum()),
        busy_ns=busy,
        idle_ns=int(idle.sum()),
        copy_ns=work[ran[work.kind[ran] == Kind.COPY]].union.total,
        idle_ns_by_cause=dict(zip(CAUSES, map(int, by_cause), strict=True)),
        host_work_ns=int(idle[gaps.is_host_work[ran]].sum()),
        long_queued_ns=int(idle[gaps.is_queue_wait[ran]].sum()),
    )


def _gap_lengths(lengths: Array) -> GapLengths:
    long = lengths[lengths > HOST_WORK_NS]
    median = float(np.median(lengths)) if len(lengths) else 0
    return GapLengths(len(lengths), median, len(long), int(long.sum()))


def _slow_operators(timeline: Timeline, gaps: Gaps) -> list[NamedTime]:
    names, lengths = timeline.operators.names, gaps.duration[gaps.in_operator]
    rows = [NamedTime(names[x], len(at), int(lengths[at].sum())) for x, at in groups(gaps.operator)]
    return sorted(rows, key=lambda row: -row.total_ns)


def _longest(timeline: Timeline, gaps: Gaps, top: int) -> Iterator[Gap]:
    longest = largest(gaps.duration, top)
    for at in longest[gaps.duration[longest] > 0]:
        yield Gap(
            device=int(timeline.work.device[at]),
            start_ns=int(gaps.start[at]) - timeline.origin,
            duration_ns=int(gaps.duration[at]),
            cause=CAUSES[gaps.cause[at]],
            next_work=timeline.work.name_of(at),
            blocked_in=None
            if gaps.blocker[at] == NONE
            else timeline.calls.name_of(gaps.blocker[at]),
        )


def _kernel_row(name: str, durations: Array, all_kernels_ns: int) -> KernelRow:
    time, middle = int(durations.sum()), np.percentile(durations, [50, 90]).tolist()
    spread = int(durations.min()), *middle, int(durations.max())
    return KernelRow(name, len(durations), time, time / max(1, all_kernels_ns), *spread)


def _overlap_with_others(kernels: Work, top: str | None) -> int:
    if (kernels.start[1:] >= kernels.end[:-1]).all():
        return 0
    is_top = kernels.is_named(lambda name: name == top)
    return int(kernels[is_top].overlap(kernels[~is_top], "device").sum())


def _launches(kernels: Work) -> Launches:
    if not len(kernels):
        return Launches(0, None, None, None, None, None, None, is_storm=False)
    durations = kernels.duration

    def rate_of(some: Work) -> float | None:
        window = int(some.end.max() - some.start[0])
        return len(some) * 1e9 / window if window else None

    # A few kernels at start-up, and then seconds of loading, must not hide a storm.
    trimmed = len(kernels) // 20
    rate, steady = rate_of(kernels), rate_of(kernels[trimmed : len(kernels) - trimmed])
    median = float(np.median(durations))
    under_5, under_10, under_20 = (float(np.mean(durations < us * 1000)) for us in (5, 10, 20))
    is_storm = len(kernels) >= STORM_KERNELS and any(
        max(rate or 0, steady or 0) >= least_rate and median <= longest
        for least_rate, longest in STORMS
    )
    return Launches(len(kernels), rate, steady, median, under_5, under_10, under_20, is_storm)


def _blocking_calls(timeline: Timeline, gaps: Gaps) -> list[BarrierRow]:
    calls, blocking, rows = timeline.calls, np.flatnonzero(timeline.blocks), []
    idle = np.bincount(gaps.blocker + 1, gaps.duration, len(calls) + 1)[1:]
    for number, at in groups(calls.name[blocking]):
        name, own = calls.names[number], blocking[at]
        is_sync, durations = timeline.roles[own[0]] != Role.BLOCKING_COPY, calls.duration[own]
        label = f"{name}, pageable" if "Async" in name else name
        figures = len(own), int(durations.sum()), int(durations.max()), int(idle[own].sum())
        rows.append(BarrierRow("sync" if is_sync else "copy", label, *figures))
    return sorted(rows, key=lambda row: -row.total_ns)


def _launcher_gaps(timeline: Timeline) -> Iterator[BarrierRow]:
    """The pauses between a process's launches, less the time that its threads were blocked."""
    calls, launches = timeline.calls, np.flatnonzero(timeline.launches)
    found = [np.zeros(0, np.int64)]
    waiting = calls[timeline.blocks]
    for _, at in groups(calls.process[launches]):
        own = launches[at]
        since, until = np.maximum.accumulate(calls.end[own])[:-1], calls.start[own[1:]]
        long = np.flatnonzero(until - since > LAUNCHER_GAP_NS)
        threads = np.unique(calls.thread[own[np.append(long, long + 1)]])
        waits = waiting[np.isin(waiting.thread, threads)].union
        lengths = (until - since)[long] - waits.covered(since[long], until[long])
        found.append(lengths[lengths > LAUNCHER_GAP_NS])
    if len(pauses := np.concatenate(found)):
        name = f"over {LAUNCHER_GAP_NS // 1000} µs between launches"
        figures = len(pauses), int(pauses.sum()), int(pauses.max())
        yield BarrierRow("launcher gap", name, *figures, idle_ns=None)


def _graphs(work: Work) -> Graphs:
    whole = int(np.count_nonzero(work.kind == Kind.GRAPH))
    return Graphs(
        tracing=_TRACING.get((whole > 0, whole < len(work))),
        busy_ns=sum(work[at].union.total for _, at in groups(work.device)),
    )
