"""NCCL's kernels, their overlap with compute, and the NVLink counters while they ran."""

from bench.explain.readers.arrays import groups, subgroups
from bench.explain.readers.kernel_kinds import OPERATIONS
from bench.explain.readers.timeline import NONE, Timeline, Work
from bench.explain.results import NcclRow, NvlinkRow, RankTime


def nccl_rows(timeline: Timeline, kernels: Work) -> list[NcclRow]:
    collectives, rows = kernels[kernels.operation != NONE], []
    overlap = collectives.overlap(kernels[kernels.operation == NONE], "device")
    for place, at in groups(collectives.operation):
        by_rank = subgroups(at, collectives.process, collectives.device)
        ranks = [_rank_time(timeline, collectives[own]) for own in by_rank]
        ranks.sort(key=lambda rank: -rank.total_ns / rank.count)
        durations = collectives.duration[at]
        sums = int(durations.sum()), int(durations.max()), int(overlap[at].sum())
        rows.append(NcclRow(OPERATIONS[place], len(at), *sums, ranks))
    return sorted(rows, key=lambda row: -row.total_ns)


def _rank_time(timeline: Timeline, own: Work) -> RankTime:
    process, device = int(own.process[0]), int(own.device[0])
    known = None if process == NONE else process
    return RankTime(known, device, timeline.ranks.get(process), len(own), int(own.duration.sum()))


def nvlink_rows(timeline: Timeline) -> list[NvlinkRow]:
    collectives = timeline.work[timeline.work.operation != NONE]
    running = {device: collectives[at].union for device, at in groups(collectives.device)}
    rows = []
    for counter in timeline.counters:
        if counter.device in running:
            during = running[counter.device].contains(counter.times)
            inside, outside = counter.values[during], counter.values[~during]
            mean = float(inside.mean()) if len(inside) else None
            most = float(inside.max()) if len(inside) else None
            otherwise = float(outside.mean()) if len(outside) else None
            rows.append(NvlinkRow(counter.device, counter.name, len(inside), mean, most, otherwise))
    return rows
