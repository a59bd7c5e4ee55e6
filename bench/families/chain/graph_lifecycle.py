"""Times a chain's graph from its capture to its end, and proves that its updates took."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import numpy as np
from cuda.bindings import driver as cu

from bench.devices.cuda.calls import call_table, now_ns
from bench.devices.cuda.device import CudaDevice
from bench.devices.cuda.driver import checked, entry_point, native_calls
from bench.devices.cuda.graphs import Graph
from bench.devices.cuda.launching import Row
from bench.errors import CheckError
from bench.families.chain import plans
from bench.families.chain.lifecycle_samples import STAGES, LifecycleSamples
from bench.measure.schedule import BUDGET_NS, MIN_ROUNDS
from bench.measure.timed_loop import time_call_and_sync, time_gated
from bench.model.plan import Array
from bench.records.family_keys import ChainShape
from bench.records.statistics import MIN_ROUNDS_FOR_INTERVAL


def time_lifecycle(device: CudaDevice, shape: ChainShape, count: int | None) -> LifecycleSamples:
    lives: list[Array] = []
    with native_calls():
        life = _Lifecycle(device, shape)
        life.live(proving=True)  # the checks would disturb the timings, so these are dropped
        deadline = now_ns(device.instruments) + BUDGET_NS
        while len(lives) < (count or MIN_ROUNDS):
            lives.append(life.live(proving=False))
            is_late = not count and now_ns(device.instruments) > deadline
            if is_late and len(lives) >= MIN_ROUNDS_FOR_INTERVAL:
                break
    return LifecycleSamples(np.array(lives).round(4))


class _Lifecycle:
    """An update moves kernels from the old links' buffer to the new links', where it shows."""

    def __init__(self, device: CudaDevice, shape: ChainShape) -> None:
        self._memory, self._stream = device.memory, device.stream
        self._old, self._new = plans.Links(shape), plans.Links(shape)
        self._old_rows, self._new_rows = (
            device.rows_of(plans.native(links, device)) for links in (self._old, self._new)
        )
        self._times = dict.fromkeys(STAGES, 0.0)

    def live(self, *, proving: bool) -> Array:
        stream, times = self._stream, self._times
        with ExitStack() as cleanup:
            with ExitStack() as first:
                graph, times["capture_us"] = stream.capture(self._old_rows)
                first.callback(cu.cuGraphDestroy, graph)
                executable, times["instantiate_us"] = stream.instantiate(graph)
                first.callback(cu.cuGraphExecDestroy, executable)
                launch = stream.graph_launch(executable)
                self._on_host("first_launch", launch)
                self._on_host("replay", launch)
                self._on_gpu("replay", launch)
                self._update(graph, executable, cleanup, proving)
                first.pop_all()
            times["destroy_us"] = self._call(
                (entry_point("cuGraphExecDestroy"), executable),
                (entry_point("cuGraphDestroy"), graph),
            )
            graph, capture_us = stream.capture(self._new_rows)
            cleanup.callback(cu.cuGraphDestroy, graph)

            def fresh_instance() -> tuple[int, float]:
                executable, microseconds = stream.instantiate(graph)
                cleanup.callback(cu.cuGraphExecDestroy, executable)
                return executable, microseconds

            executable, instantiate_us = fresh_instance()
            times["rebuild_us"] = times["destroy_us"] + capture_us + instantiate_us
            self._on_gpu("first_launch", stream.graph_launch(executable))
            self._upload(lambda: fresh_instance()[0])
        return np.array(list(times.values()))

    def _update(self, graph: int, executable: int, cleanup: ExitStack, proving: bool) -> None:
        stream, times = self._stream, self._times
        changed, _ = stream.capture(self._new_rows)
        cleanup.callback(cu.cuGraphDestroy, changed)
        launch = partial(self._launch, executable, proving)

        parameters = checked(cu.cuGraphKernelNodeGetParams(Graph(changed).nodes[0]))
        set_parameters = entry_point("cuGraphExecKernelNodeSetParams")
        node = Graph(graph).nodes[0]
        times["update_node_us"] = self._call(
            (set_parameters, executable, node, parameters.getPtr())
        )
        times["launch_after_node_update_us"] = launch(moved=1)

        outcome = cu.CUgraphExecUpdateResultInfo()
        update = entry_point("cuGraphExecUpdate")
        times["update_graph_us"] = self._call((update, executable, changed, outcome.getPtr()))
        times["launch_after_graph_update_us"] = launch(moved=self._new.shape.nodes)
        if proving:
            self._new.check(self._memory.read(self._new.spans))

    def _launch(self, executable: int, proving: bool, moved: int) -> float:
        both = (self._old.spans, self._new.spans) if proving else ()
        for spans in both:
            self._memory.reset(spans)
        microseconds = self._stream.time(self._stream.graph_launch(executable), then_sync=True)
        absent = [len(plans.unwritten(self._memory.read(spans))) for spans in both]
        if proving and absent != [moved, self._new.shape.nodes - moved]:
            raise CheckError(f"an update of {moved:,} of the graph's kernels did not take")
        return microseconds

    def _upload(self, fresh_instance: Callable[[], int]) -> None:
        def upload(executable: int) -> Array:
            return call_table([(entry_point("cuGraphUpload"), executable, self._stream.handle)])

        executable = fresh_instance()
        self._on_host("upload", upload(executable))
        launch = self._stream.graph_launch(executable)
        self._times["launch_after_upload_us"] = self._stream.time(launch, then_sync=True)
        self._on_gpu("upload", upload(fresh_instance()))

    def _on_host(self, stage: str, calls: Array) -> None:
        taken = time_call_and_sync(self._stream.instruments, calls)
        self._times[f"{stage}_call_us"], self._times[f"{stage}_us"] = taken

    def _on_gpu(self, stage: str, calls: Array) -> None:
        """A call that has once waited for the gate would do so each time."""
        if not np.isnan(self._times[key := f"{stage}_gated_us"]):
            self._times[key] = time_gated(self._stream.instruments, calls, 1)

    def _call(self, *rows: Row) -> float:
        return self._stream.time(call_table(rows), then_sync=False)
