"""The figures of a whole profile, or of one process in it."""

from collections.abc import Iterator

import numpy as np

from bench.explain.analysis.collectives import nccl_rows
from bench.explain.analysis.gaps import HOST_WORK_NS, LAUNCHER_GAP_NS, Gaps, find_gaps
from bench.explain.analysis.ranges import attribute, ranges_during
from bench.explain.readers.api_calls import Role
from bench.explain.readers.arrays import Intervals, groups, largest
from bench.explain.readers.collective_names import is_collective
from bench.explain.readers.launch_calls import LaunchCalls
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
_OTHER_WORK = {Kind.COPY: "a copy", Kind.MEMSET: "a memset", Kind.GRAPH: "a graph"}


def measure_scope(
    timeline: Timeline, top: int, launches: LaunchCalls
) -> tuple[Scope, dict[int, Gaps]]:
    work = timeline.work
    kernels, on_device = np.flatnonzero(work.kind == Kind.KERNEL), dict(groups(work.device))
    gaps = {device: find_gaps(timeline, each, launches) for device, each in on_device.items()}
    devices = [_device_row(timeline, device, on_device[device], gaps[device]) for device in gaps]
    rows, distinct = _kernel_rows(timeline, kernels, top)
    range_rows, distinct_ranges, coverage = attribute(timeline, kernels, top)
    roles = np.bincount(timeline.roles, minlength=len(Role))
    scope = Scope(
        kernel_count=len(kernels),
        total_kernel_ns=int(work.duration[kernels].sum()),
        sync_call_count=int(roles[Role.SYNC]),
        graph_launch_calls=int(roles[Role.GRAPH_LAUNCH]),
        busy_ns={row.device: row.busy_ns for row in devices},
        devices=devices,
        longest_gaps=sorted(_longest(timeline, gaps, top), key=lambda gap: -gap.duration_ns)[:top],
        gap_lengths=_gap_lengths(gaps),
        host_work_ranges=_host_work_ranges(timeline, gaps),
        slow_operators=_slow_operators(timeline, gaps),
        launches=_launches(timeline, kernels[~work.in_graph[kernels]]),
        distinct_kernels=distinct,
        top_kernels=rows,
        top_kernel_overlap_ns=_top_kernel_overlap(timeline, rows, devices),
        barriers=[*_blocking_calls(timeline, gaps), *_launcher_gaps(timeline)],
        graphs=_graphs(work[work.in_graph]),
        nccl=nccl_rows(timeline, kernels),
        distinct_ranges=distinct_ranges,
        ranges=range_rows,
        range_coverage=coverage,
    )
    return scope, gaps


def work_name(timeline: Timeline, index: int) -> str:
    work = timeline.work
    return _OTHER_WORK.get(Kind(work.kind[index])) or timeline.kernel_names[work.name[index]]


def _device_row(timeline: Timeline, device: int, ran: Array, gaps: Gaps) -> DeviceRow:
    work = timeline.work
    copies = ran[work.kind[ran] == Kind.COPY]
    of_cause = {cause: gaps.duration[gaps.cause == at] for at, cause in enumerate(CAUSES)}
    return DeviceRow(
        device=device,
        name=timeline.device_names.get(device),
        file=timeline.files.get(device),
        window_ns=gaps.busy.total + int(gaps.duration.sum()),
        busy_ns=gaps.busy.total,
        idle_ns=int(gaps.duration.sum()),
        copy_ns=Intervals(work.start[copies], work.end[copies]).total,
        idle_ns_by_cause={cause: int(each.sum()) for cause, each in of_cause.items()},
        gaps_by_cause={cause: len(each) for cause, each in of_cause.items()},
        host_work_ns=int(gaps.duration[gaps.is_host_work].sum()),
        long_queued_ns=int(gaps.duration[gaps.is_queue_wait].sum()),
    )


def _of_all(gaps: dict[int, Gaps], column: str) -> Array:
    return np.concatenate([getattr(each, column) for each in gaps.values()])


def _gap_lengths(gaps: dict[int, Gaps]) -> GapLengths:
    lengths = _of_all(gaps, "duration")
    long = lengths[lengths > HOST_WORK_NS]
    median = float(np.median(lengths)) if len(lengths) else 0
    return GapLengths(len(lengths), median, len(long), int(long.sum()))


def _host_work_ranges(timeline: Timeline, gaps: dict[int, Gaps]) -> list[NamedTime]:
    chosen, columns = _of_all(gaps, "is_host_work"), ("start", "duration", "next_work")
    start, length, following = (_of_all(gaps, column)[chosen] for column in columns)
    idle = {
        process: Intervals(start[at], start[at] + length[at])
        for process, at in groups(timeline.work.process[following])
    }
    return ranges_during(timeline, idle) if idle and len(timeline.ranges) else []


def _slow_operators(timeline: Timeline, gaps: dict[int, Gaps]) -> list[NamedTime]:
    name, length = _of_all(gaps, "operator"), _of_all(gaps, "duration")
    rows = [
        NamedTime(timeline.operator_names[operator], len(at), int(length[name != NONE][at].sum()))
        for operator, at in groups(name[name != NONE])
    ]
    return sorted(rows, key=lambda row: -row.total_ns)


def _longest(timeline: Timeline, gaps: dict[int, Gaps], top: int) -> Iterator[Gap]:
    calls = timeline.calls
    for device, each in gaps.items():
        for at in largest(each.duration, top):
            following, blocker = each.next_work[at], each.blocker[at]
            yield Gap(
                device,
                start_ns=int(each.start[at]) - timeline.origin,
                duration_ns=int(each.duration[at]),
                cause=CAUSES[each.cause[at]],
                next_work=work_name(timeline, following),
                blocked_in=None if blocker == NONE else timeline.call_names[calls.name[blocker]],
            )


def _kernel_rows(timeline: Timeline, kernels: Array, top: int) -> tuple[list[KernelRow], int]:
    names, durations = timeline.work.name[kernels], timeline.work.duration[kernels]
    present = np.flatnonzero(np.bincount(names))
    leading = present[largest(np.bincount(names, durations)[present], top)]
    is_leading = np.isin(names, leading, kind="table") if len(leading) else np.zeros(0, bool)
    chosen = durations[is_leading]
    by_name = {name: chosen[at] for name, at in groups(names[is_leading])}
    total, rows = max(1, int(durations.sum())), []
    for name in leading.tolist():
        own = by_name[name]
        spread = int(own.min()), *np.percentile(own, [50, 90]).tolist(), int(own.max())
        time = int(own.sum())
        rows.append(KernelRow(timeline.kernel_names[name], len(own), time, time / total, *spread))
    return rows, len(present)


def _top_kernel_overlap(timeline: Timeline, rows: list[KernelRow], gpus: list[DeviceRow]) -> int:
    work, names = timeline.work, [row.name for row in rows if not is_collective(row.name)]
    if not names or work.duration.sum() == sum(gpu.busy_ns for gpu in gpus):
        return 0
    is_top, overlap = work.name == timeline.kernel_names.index(names[0]), 0
    for gpu in gpus:
        is_here = (work.device == gpu.device) & (work.kind == Kind.KERNEL)
        top = work[is_here & is_top]
        overlap += int(work[is_here & ~is_top].union.covered(top.start, top.end).sum())
    return overlap


def _launches(timeline: Timeline, kernels: Array) -> Launches:
    if not len(kernels):
        return Launches(0, None, None, None, None, None, None, is_storm=False)
    work, durations = timeline.work, timeline.work.duration[kernels]

    def rate_of(some: Array) -> float | None:
        window = int(work.end[some].max() - work.start[some[0]])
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


def _blocking_calls(timeline: Timeline, gaps: dict[int, Gaps]) -> list[BarrierRow]:
    calls, blocking = timeline.calls, np.flatnonzero(timeline.blocks)
    idle = np.zeros(len(calls), np.int64)
    for each in gaps.values():
        blamed = each.blocker != NONE
        np.add.at(idle, each.blocker[blamed], each.duration[blamed])
    rows = []
    for number, at in groups(calls.name[blocking]):
        name, durations = timeline.call_names[number], calls.duration[blocking[at]]
        is_sync = timeline.roles[blocking[at[0]]] != Role.BLOCKING_COPY
        label = f"{name}, pageable" if "Async" in name else name
        figures = len(at), int(durations.sum()), int(durations.max()), int(idle[blocking[at]].sum())
        rows.append(BarrierRow("sync" if is_sync else "copy", label, *figures))
    return sorted(rows, key=lambda row: -row.total_ns)


def _launcher_gaps(timeline: Timeline) -> Iterator[BarrierRow]:
    """The pauses between a process's launches, less the time that its threads were blocked."""
    calls, launches = timeline.calls, np.flatnonzero(timeline.launches)
    found = [np.zeros(0, np.int64)]
    waiting = calls[timeline.blocks]
    waits_of = dict(groups(waiting.process))
    for process, at in groups(calls.process[launches]):
        own = launches[at]
        since, until = np.maximum.accumulate(calls.end[own])[:-1], calls.start[own[1:]]
        long = np.flatnonzero(until - since > LAUNCHER_GAP_NS)
        threads = np.unique(calls.thread[own[np.append(long, long + 1)]])
        own_waits = waiting[waits_of.get(process, at[:0])]
        waits = own_waits[np.isin(own_waits.thread, threads)].union
        lengths = (until - since)[long] - waits.covered(since[long], until[long])
        found.append(lengths[lengths > LAUNCHER_GAP_NS])
    if len(pauses := np.concatenate(found)):
        name = f"over {LAUNCHER_GAP_NS // 1000} µs between launches"
        yield BarrierRow(
            "launcher gap", name, len(pauses), int(pauses.sum()), int(pauses.max()), None
        )


def _graphs(work: Work) -> Graphs:
    whole = int(np.count_nonzero(work.kind == Kind.GRAPH))
    return Graphs(
        tracing=_TRACING.get((whole > 0, whole < len(work))),
        kernels=int(np.count_nonzero(work.kind == Kind.KERNEL)),
        busy_ns=sum(work[at].union.total for _, at in groups(work.device)),
    )
