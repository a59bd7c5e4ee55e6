"""Takes the samples of `unrolled_us`. The gate hides the host, so this needs no compiled loop."""

from collections.abc import Iterable, Mapping

import numpy as np

from bench.devices.cuda.calls import GATE_PATIENCE_NS, submit
from bench.devices.cuda.device import CudaDevice
from bench.devices.cuda.driver import native_calls, optional_work
from bench.errors import UnsupportedError
from bench.measure.schedule import MIN_ROUNDS
from bench.measure.timed_loop import Untimed, time_batch, time_gated
from bench.measure.unrolling import UnrolledGraph
from bench.model.plan import Array
from bench.records.summary import METRICS

# What ran before a graph can cost it the time to refill L2, which is under 1% of this.
_NEEDS_NO_SETTLING_US = 5000


class UnrolledRounds:
    """Instances are dear, so only the first rounds have a sample, unless the rounds are fixed."""

    def __init__(
        self,
        device: CudaDevice,
        graphs: Mapping[str, UnrolledGraph | str],
        untimed: Untimed,
        fixed_rounds: int | None,
    ) -> None:
        self._device, self._untimed = device, untimed
        # For each series that should have the metric, its graph or why there is none.
        self.graphs = dict(graphs)
        # The series whose graph failed during the rounds. Their earlier samples do not count.
        self.given_up: list[str] = []
        self._most_rounds = fixed_rounds or MIN_ROUNDS
        self.rounds = 0

    def take_round(self, order: Iterable[str]) -> dict[str, float]:
        if self.rounds == self._most_rounds:
            return {}
        taken = {}
        for name in order:
            if isinstance(graph := self.graphs.get(name), UnrolledGraph):
                try:
                    # Instances of one graph differ, so each sample has its own. None is kept, so
                    # that the other metrics never lack memory because of them.
                    with self._device.briefly(), optional_work():
                        taken[name] = self._time(graph)
                except UnsupportedError as reason:
                    self._give_up(graph, str(reason))
        self.rounds += 1
        return taken

    def why_missing(self, name: str, samples: Array) -> str | None:
        graph = self.graphs.get(name)
        if not isinstance(graph, UnrolledGraph):
            return graph
        if expired := int(np.isnan(samples[: self.rounds]).sum()):
            return (
                f"the gate expired in {expired} of {self.rounds} rounds, because the host took "
                f"over {GATE_PATIENCE_NS // 10**6} ms to launch the graph"
            )
        return None

    def _give_up(self, failed: UnrolledGraph, reason: str) -> None:
        """The A/A control shares its twin's graph, and so loses the metric with it."""
        for name, graph in self.graphs.items():
            if graph is failed:
                self.graphs[name] = reason
                self.given_up.append(name)

    def _time(self, graph: UnrolledGraph) -> float:
        launch, instruments = graph.instantiate(), self._device.instruments
        with native_calls(2 * graph.microseconds / 1e6):
            submit(self._untimed.before_turn, 1)
            # This launch uploads a new instance, and undoes what the last graph did to the caches.
            if graph.shape.calls > 1 or graph.microseconds < _NEEDS_NO_SETTLING_US:
                time_batch(instruments, launch, 1, np.empty(len(METRICS)))
            submit(self._untimed.before_span, 1)
            return time_gated(instruments, launch, 1) / graph.shape.calls
