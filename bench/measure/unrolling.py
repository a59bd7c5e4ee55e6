"""The unrolled graph of a program, which holds many of its calls, and how many those are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil, isnan

from bench.devices.base import Program
from bench.devices.cuda.device import CudaDevice
from bench.devices.cuda.driver import native_calls
from bench.devices.cuda.graphs import Graph
from bench.devices.cuda.launching import Row
from bench.devices.cuda.unrolled_graphs import captured, captured_in_a_row, nested
from bench.errors import UnsupportedError
from bench.measure.batches import FULL_BATCH, MAX_GATED_LAUNCHES
from bench.measure.timed_loop import time_gated
from bench.model.modes import GRAPH
from bench.model.plan import Array
from bench.records.summary import Unrolling, calls_that_fit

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
        device, turns = self._device, [at % len(copies) for at in range(self.calls)]
        whole = captured_in_a_row(device, [copies[at] for at in turns], self._graph)
        if whole is not None:
            return self._made(whole, Unrolling(self.calls, len(copies)))
        graphs = [captured(device, rows) for rows in copies]
        whole = nested(device, [graphs[at] for at in turns])
        return self._made(whole, Unrolling(self.calls, len(copies), nested=True))

    def of_graph(self) -> UnrolledGraph:
        """For work that has no calls that could be captured again."""
        if self.calls == 1:
            return UnrolledGraph(Unrolling(calls=1), lambda: self._launch, self._call_us)
        whole = nested(self._device, self.calls * [self._graph.handle])
        return self._made(whole, Unrolling(self.calls, nested=True))

    def _made(self, graph: int, shape: Unrolling) -> UnrolledGraph:
        instantiate = partial(self._device.instance_of, graph)
        return UnrolledGraph(shape, instantiate, self.calls * self._call_us)

    def _gpu_us(self, most_calls: int) -> float:
        """Of one call. The host's clock would let a slow host change the number of calls."""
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
