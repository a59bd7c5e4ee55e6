"""The unrolled graph of a program, which holds many of its calls, and how many those are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil, isnan
from typing import Any

from cuda.bindings import driver as cu

from bench.devices.base import Program
from bench.devices.cuda.device import CudaDevice
from bench.devices.cuda.driver import DriverError, checked, native_calls
from bench.devices.cuda.graphs import Graph
from bench.devices.cuda.launching import Row
from bench.errors import UnsupportedError
from bench.measure.batches import FULL_BATCH
from bench.measure.timed_loop import time_gated
from bench.model.modes import GRAPH
from bench.model.plan import Array
from bench.records.summary import MAX_GATED_LAUNCHES, Unrolling, calls_that_fit

# The calls share the few microseconds of one graph launch and two events. In a graph that lasts
# this long, those are under 1% of the figure.
ENOUGH_US = 1000
# The time to instantiate a graph grows with its nodes.
MAX_NODES = MAX_GATED_LAUNCHES


@dataclass(frozen=True)
class UnrolledGraph:
    shape: Unrolling
    # Returns the launch of a further instance.
    instantiate: Callable[[], Array]
    # A rough figure for the whole graph.
    microseconds: float


class Unroller:
    """Making one raises UnsupportedError if the program's graph cannot be repeated in another."""

    def __init__(
        self, device: CudaDevice, program: Program, batch: int | None, most_calls: int = MAX_NODES
    ) -> None:
        """`batch` fixes the number of calls, as far as there is room for them."""
        if not program.graph:
            raise UnsupportedError("a call of it is not one fixed graph, and so cannot be copied")
        self._device, self._launch = device, program.calls[GRAPH.name]
        self._graph = Graph(program.graph)
        if self._graph.allocates:
            raise UnsupportedError("its graph allocates memory, and so cannot be copied")
        if self._graph.has_conditions:
            raise UnsupportedError("its graph has conditional nodes, and so cannot be copied")
        room = max(1, min(most_calls, calls_that_fit(self._graph.node_count)))
        self._call_us = self._gpu_us(min(room, batch or room))
        self.calls = min(room, batch or ceil(ENOUGH_US / self._call_us))

    def of_rows(self, copies: Sequence[Sequence[Row]]) -> UnrolledGraph:
        """Each of `copies` submits one call, on buffers of its own. They take turns."""
        if self.calls == 1:
            return self.of_graph()
        turns = [at % len(copies) for at in range(self.calls)]
        whole = self._captured_in_a_row([copies[at] for at in turns])
        if whole is not None:
            return self._made(whole, Unrolling(self.calls, len(copies)))
        graphs = [self._captured(rows) for rows in copies]
        whole = self._nested([graphs[at] for at in turns])
        return self._made(whole, Unrolling(self.calls, len(copies), nested=True))

    def of_graph(self) -> UnrolledGraph:
        """Unroll work that has no calls that could be captured again."""
        if self.calls == 1:
            return UnrolledGraph(Unrolling(calls=1), lambda: self._launch, self._call_us)
        whole = self._nested(self.calls * [self._graph.handle])
        return self._made(whole, Unrolling(self.calls, nested=True))

    def _made(self, graph: int, shape: Unrolling) -> UnrolledGraph:
        instantiate = partial(self._device.instance_of, graph)
        return UnrolledGraph(shape, instantiate, self.calls * self._call_us)

    def _gpu_us(self, most_calls: int) -> float:
        """Time one call on the GPU, so that a slow host cannot change the number of calls."""
        instruments = self._device.instruments
        with native_calls():
            taken = time_gated(instruments, self._launch, 1)
            if taken < ENOUGH_US:
                # The events are most of a short call's time, until a batch shares them.
                batch = min(most_calls, FULL_BATCH, ceil(ENOUGH_US / max(taken, 1)))
                taken = time_gated(instruments, self._launch, batch)
        if isnan(taken):
            raise UnsupportedError("the gate expired, because the host was held up")
        return max(taken, 1)

    def _captured_in_a_row(self, calls: Sequence[Sequence[Row]]) -> int | None:
        """Capture all the calls at once. Return None unless that gives copies of one call's graph.

        If a call begins with a dependent launch, the capture gives it a programmatic edge from the
        call before, and the two would overlap.
        """
        try:
            whole = Graph(self._captured([row for rows in calls for row in rows]))
        except DriverError:
            # The driver may refuse such an edge outright. Nothing has run, so the GPU is still fit.
            return None
        one_call = self._graph
        found = whole.node_count, whole.programmatic_edges
        expected = len(calls) * one_call.node_count, len(calls) * one_call.programmatic_edges
        return whole.handle if found == expected else None

    def _nested(self, graphs: Sequence[int]) -> int:
        """Return a chain of child graphs. Each starts only when all of the one before has ended."""
        parent = self._device.own_graph(int(checked(cu.cuGraphCreate(0))))
        before: list[Any] = []
        try:
            for graph in graphs:
                before = [checked(cu.cuGraphAddChildGraphNode(parent, before, len(before), graph))]
            with self._device.briefly():
                self._device.instance_of(parent)
        except DriverError as refusal:
            # Nothing has run, so the GPU is still fit for the other metrics.
            raise UnsupportedError("the driver would not put its graph into another") from refusal
        return parent

    def _captured(self, rows: Sequence[Row]) -> int:
        return self._device.own_graph(self._device.stream.capture(rows)[0])
