"""Streams, and the events that order a plan's steps across them."""

from collections.abc import Callable, Sequence

from cuda.bindings import driver as cu

from bench.devices.cuda.driver import checked, entry_point
from bench.devices.cuda.launching import Row
from bench.model.plan import Plan


def new_stream() -> int:
    return int(checked(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)))


class Streams:
    """Streams by number, from the origin on. They and their events serve every plan."""

    def __init__(self, origin: int) -> None:
        self._streams = [origin]
        self._events: list[int] = []

    def __getitem__(self, number: int) -> int:
        while len(self._streams) <= number:
            self._streams.append(new_stream())
        return self._streams[number]

    def in_order(self, plan: Plan, row_of: Callable[[int], Row]) -> list[Row]:
        """Return each step's call, after waits for the other streams' steps that it depends on."""
        awaited = sorted({number for step in plan.steps for number in step.after})
        # The events before these fork and join the streams.
        events = {number: at for at, number in enumerate(awaited, start=_stream_count(plan))}
        rows: list[Row] = []
        for number, step in enumerate(plan.steps):
            rows += (self._wait(step.stream, events[earlier]) for earlier in step.after)
            rows.append(row_of(number))
            if number in events:
                rows.append(self._record(step.stream, events[number]))
        return rows

    def forked(self, plan: Plan, rows: Sequence[Row]) -> list[Row]:
        """No stream starts before the origin's earlier work ends, and the origin waits for all."""
        if not (others := range(1, _stream_count(plan))):
            return list(rows)
        return [
            self._record(0, 0),
            *(self._wait(other, 0) for other in others),
            *rows,
            *(self._record(other, other) for other in others),
            *(self._wait(0, other) for other in others),
        ]

    def _record(self, stream: int, event: int) -> Row:
        return entry_point("cuEventRecord"), self._event(event), self[stream]

    def _wait(self, stream: int, event: int) -> Row:
        return entry_point("cuStreamWaitEvent"), self[stream], self._event(event)

    def _event(self, number: int) -> int:
        while len(self._events) <= number:
            untimed = cu.CUevent_flags.CU_EVENT_DISABLE_TIMING
            self._events.append(int(checked(cu.cuEventCreate(untimed))))
        return self._events[number]


def _stream_count(plan: Plan) -> int:
    return 1 + max((step.stream for step in plan.steps), default=0)
