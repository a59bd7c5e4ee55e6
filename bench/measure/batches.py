"""Warm-ups, and the batch sizes that follow from them."""

from typing import NamedTuple

import numpy as np

from bench.devices.cuda.calls import GATE_PATIENCE_NS, Instruments
from bench.measure.timed_loop import time_call_and_sync
from bench.model.plan import Array
from bench.records.summary import MAX_GATED_LAUNCHES, Batches, calls_that_fit

WARM_UPS = 10
_WARM_UP_BUDGET_US = 1_000_000
FULL_BATCH = 32
# A variant too slow for a full batch in this time gets a shorter one.
BATCH_BUDGET_US = 6400
# Queuing may use this much of the gate's patience. The rest is for a host that stalls.
_QUEUING_US = GATE_PATIENCE_NS / 1000 / 2


class Pace(NamedTuple):
    """The quickest of the warm-ups."""

    enqueue_us: float
    single_us: float


def warm_up(instruments: Instruments, calls: Array) -> Pace:
    taken = [time_call_and_sync(instruments, calls)]
    while len(taken) < WARM_UPS and sum(single for _, single in taken) < _WARM_UP_BUDGET_US:
        taken.append(time_call_and_sync(instruments, calls))
    return Pace(*np.min(taken, axis=0).tolist())


def choose_batches(
    stream: Pace, graph: Pace, launches: int, given: int | None, fullest: int
) -> Batches:
    """The gated batch goes by the graph's pace, so that a slow host cannot change GPU time."""

    def fitting(single_us: float) -> int:
        return given or int(np.clip(BATCH_BUDGET_US // single_us, 1, fullest))

    room = MAX_GATED_LAUNCHES // max(1, launches)
    gated = min(fitting(graph.single_us), calls_that_fit(launches))
    queued = min(room, int(_QUEUING_US // max(stream.enqueue_us, 1)))
    plain = fitting(max(stream.single_us, graph.single_us))
    return Batches(plain, gated, queued if queued < gated else None)
