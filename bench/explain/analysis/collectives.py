"""NCCL's kernels, their overlap with compute, and the NVLink counters while they ran."""

from collections.abc import Iterator

import numpy as np

from bench.explain.readers.arrays import Intervals, groups
from bench.explain.readers.collective_names import OPERATIONS
from bench.explain.readers.timeline import NONE, Timeline
from bench.explain.results import NcclRow, NvlinkRow, RankTime
from bench.model.plan import Array


def nccl_rows(timeline: Timeline, kernels: Array) -> list[NcclRow]:
    work, operation = timeline.work, timeline.work.operation
    collectives, compute = kernels[operation[kernels] != NONE], kernels[operation[kernels] == NONE]
    overlap = np.zeros(len(collectives), np.int64)
    for device, at in groups(work.device[collectives]):
        beside = compute[work.device[compute] == device]
        computing = Intervals(work.start[beside], work.end[beside])
        overlap[at] = computing.covered(work.start[collectives[at]], work.end[collectives[at]])
    rows = []
    for place, at in groups(operation[collectives]):
        durations = work.duration[collectives[at]]
        ranks = sorted(_ranks(timeline, collectives[at]), key=lambda r: -r.total_ns / r.count)
        sums = int(durations.sum()), int(durations.max()), int(overlap[at].sum())
        rows.append(NcclRow(OPERATIONS[place], len(at), *sums, ranks))
    return sorted(rows, key=lambda row: -row.total_ns)


def _ranks(timeline: Timeline, kernels: Array) -> Iterator[RankTime]:
    work = timeline.work
    for process, own in groups(work.process[kernels]):
        for device, at in groups(work.device[kernels[own]]):
            total = int(work.duration[kernels[own[at]]].sum())
            known = None if process == NONE else process
            yield RankTime(known, device, timeline.ranks.get(process), len(at), total)


def nvlink_rows(timeline: Timeline) -> list[NvlinkRow]:
    collectives = timeline.work[timeline.work.operation != NONE]
    running = {device: collectives[at].union for device, at in groups(collectives.device)}
    rows = []
    for counter in timeline.counters:
        if counter.device in running:
            during = running[counter.device].contains(counter.times)
            inside, outside = counter.values[during], counter.values[~during]
            mean, most = (
                (float(inside.mean()), float(inside.max())) if len(inside) else (None, None)
            )
            otherwise = float(outside.mean()) if len(outside) else None
            rows.append(NvlinkRow(counter.device, counter.name, len(inside), mean, most, otherwise))
    return rows
