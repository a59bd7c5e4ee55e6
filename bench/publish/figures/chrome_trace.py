"""A task trace in Chrome's trace event format, which Perfetto opens."""

from heapq import heappop, heappush

import msgspec
import numpy as np

from bench.model.plan import Array
from bench.publish.cases.run_view import origin
from bench.publish.figures.timelines import Launch
from bench.records.summary import Summary
from bench.records.traces import NO_ITEM

# Viewers take ids of 0 for the system's own, and expect a thread's id to be unique in the trace.
_THREADS_AN_SM = 10_000


def chrome_trace(launch: Launch, summary: Summary) -> bytes:
    """Each SM is a process. Slices of a thread must not overlap, so it has as many as needed."""
    tasks, graph = launch.trace.columns(), launch.trace.graph
    slots = _slots(tasks)
    label = " (emulated: ordering only)" if summary.emulated else ""
    events: list[dict[str, object]] = [
        {"ph": "M", "name": "process_name", "pid": sm + 1, "args": {"name": f"SM {sm:03}{label}"}}
        for sm in np.unique(tasks["sm"]).tolist()
    ]
    sms = tasks["sm"].tolist()
    events += [
        {"ph": "M", "name": "thread_name", **_track(sm, slot), "args": {"name": f"slot {slot:02}"}}
        for sm, slot in sorted(set(zip(sms, slots, strict=True)))
    ]
    lines = zip(*(column.tolist() for column in tasks.values()), slots, strict=True)
    events += [
        {
            "ph": "X",
            "name": kind,
            **_track(sm, slot),
            "ts": start / 1000,
            "dur": (end - start) / 1000,
            "args": {graph.group: group, "worker": worker, "visits": visits}
            | ({} if item == NO_ITEM else {graph.item: item}),
        }
        for kind, group, item, start, end, sm, worker, visits, slot in lines
    ]
    about = {"run": origin(summary) + label, "case": launch.record.case, "file": launch.record.file}
    return msgspec.json.encode({"traceEvents": events, "displayTimeUnit": "ns", "otherData": about})


def _track(sm: int, slot: int) -> dict[str, int]:
    return {"pid": sm + 1, "tid": (sm + 1) * _THREADS_AN_SM + slot}


def _slots(tasks: dict[str, Array]) -> list[int]:
    """For each task, the first slot of its SM that is free when it starts."""
    slots = [0] * len(tasks["sm"])
    order = np.lexsort((tasks["start_ns"], tasks["sm"]))
    busy: list[tuple[int, int]] = []
    free: list[int] = []
    current = None
    columns = (tasks[name][order].tolist() for name in ("sm", "start_ns", "end_ns"))
    for task, sm, start, end in zip(order.tolist(), *columns, strict=True):
        if sm != current:
            busy, free, current = [], [], sm
        # Not at a shared instant: a viewer that rounds its microseconds would see an overlap.
        while busy and busy[0][0] < start:
            heappush(free, heappop(busy)[1])
        slots[task] = heappop(free) if free else len(busy)
        heappush(busy, (end, slots[task]))
    return slots
