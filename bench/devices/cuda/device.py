"""Runs plans on a GPU. Graph mode captures the very calls that stream mode makes."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from cuda.bindings import driver as cu

from bench.devices.base import PackedArguments, Program, cpu_model, place_variables
from bench.devices.cuda import nvml
from bench.devices.cuda.build import Build
from bench.devices.cuda.calls import PythonCall, call_table
from bench.devices.cuda.compilers import cached_compile
from bench.devices.cuda.driver import checked
from bench.devices.cuda.graphs import EDGE_DATA_SINCE, Graph
from bench.devices.cuda.launching import (
    Call,
    Geometry,
    Row,
    allow_large_cluster,
    allow_shared_memory,
    launch_call,
    prefer_carveout,
)
from bench.devices.cuda.streams import Streams, new_stream
from bench.devices.cuda.timed_stream import TimedStream
from bench.errors import UnsupportedError
from bench.model.modes import GRAPH, STREAM
from bench.model.plan import (
    EMPTY_PLAN,
    HOPPER,
    PORTABLE_CLUSTER,
    Array,
    Buffer,
    Kernel,
    Launch,
    Module,
    Parameter,
    Plan,
    Step,
    dimensions,
)
from bench.records.summary import Environment, GpuState, KernelResources, Setup

if TYPE_CHECKING:
    from bench.devices.cuda.cupy_backend import CupyBackend

_FLUSH_THREADS = 256
# Replacement is not strictly by age, so reading L2's size once would leave old lines behind.
_FLUSH_TIMES_L2 = 4


class Gpu:
    """A GPU's identity. Making one makes its primary context current."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.handle = checked(cu.cuDeviceGet(ordinal))
        self._context = checked(cu.cuDevicePrimaryCtxRetain(self.handle))
        self.make_current()
        self.name: str = checked(cu.cuDeviceGetName(256, self.handle)).split(b"\0")[0].decode()
        self.major = self.attribute("COMPUTE_CAPABILITY_MAJOR")
        self.minor = self.attribute("COMPUTE_CAPABILITY_MINOR")
        self.architecture = 10 * self.major + self.minor

    def make_current(self) -> None:
        checked(cu.cuCtxSetCurrent(self._context))

    def attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(cu.cuDeviceGetAttribute(attribute, self.handle)))


class CudaDevice:
    def __init__(self, gpu: Gpu, backend: "CupyBackend", clock: Any = None) -> None:
        """`clock` is a C function like clock_gettime, which is the default."""
        self._gpu = gpu
        self.backend = backend
        self._loaded = ExitStack()
        self._bus_id = checked(cu.cuDeviceGetPCIBusId(32, gpu.handle)).split(b"\0")[0].decode()
        self.memory, self.kernels = backend.memory, backend.kernels
        self.sms = gpu.attribute("MULTIPROCESSOR_COUNT")
        self.architecture = gpu.architecture
        self.l2_bytes = gpu.attribute("L2_CACHE_SIZE")
        origin = new_stream()
        self._streams = Streams(origin)
        clock = clock or ctypes.CDLL(None).clock_gettime
        self.stream = TimedStream(origin, partial(self._launch_call, stream=origin), clock)
        self.instruments = self.stream.instruments
        # A process's first graph pays one-off costs, which belong to no variant.
        self.load(EMPTY_PLAN)
        self.release()

    def environment(self) -> Environment:
        supported = checked(cu.cuDriverGetVersion())
        return Environment(
            gpu=self._gpu.name,
            compute_capability=f"{self._gpu.major}.{self._gpu.minor}",
            sms=self.sms,
            l2_bytes=self.l2_bytes,
            memory_bytes=checked(cu.cuDeviceTotalMem(self._gpu.handle)),
            driver=nvml.driver_version(),
            cpu=cpu_model(),
            versions={"cuda-driver": f"{supported // 1000}.{supported % 1000 // 10}"}
            | self.backend.versions(),
        )

    def state(self) -> GpuState:
        return nvml.gpu_state(self._bus_id)

    def throttle_reasons(self) -> list[str]:
        return nvml.throttle_reasons(self._bus_id) or []

    def blocks_per_sm(self, kernel: Kernel) -> int:
        # The tuner makes plans in new threads, and those have no context yet.
        self._gpu.make_current()
        function = self.function_of(kernel)
        occupancy = cu.cuOccupancyMaxActiveBlocksPerMultiprocessor
        return int(checked(occupancy(function, kernel.threads, kernel.shared_bytes)))

    def compiled(self, module: Module) -> Build:
        return cached_compile(module, self.architecture, self.kernels)

    def parameters(self, kernel: Kernel) -> list[Parameter]:
        return self.compiled(kernel.module).entries[kernel.name].parameters

    def prebuild(self, module: Module) -> None:
        self.backend.build(module)

    def load(self, plan: Plan) -> Program:
        self._require_supported(plan)
        place_variables(plan, self, self.backend.variable_address)
        if plan.repeat:
            from bench.devices.cuda.repeating import load_repeating

            return self._with_resources(load_repeating(self, plan, self._loaded))
        rows = self.rows_of(plan)
        # Whatever loads or allocates on first use must do so before capture.
        self.stream.time(call_table(rows), then_sync=True)
        graph, capture_us = self.stream.capture(rows)
        return self._with_resources(self.adopt(graph, capture_us, rows, plan))

    def _with_resources(self, program: Program) -> Program:
        distinct = {(launch.kernel, launch.blocks): launch for launch in program.plan.launches}
        program.resources = list(map(self._resources, distinct.values()))
        return program

    def adopt(
        self, handle: int, capture_us: float, rows: Sequence[Row], plan: Plan, flags: int = 0
    ) -> Program:
        """Takes over a graph that was captured from these calls, and launches it once."""
        graph = Graph(self.own_graph(handle))
        launch, instantiate_us = self._instantiate(handle, flags)
        calls = {STREAM.name: call_table(rows), GRAPH.name: launch}
        first_launch_us = self.stream.time(launch, then_sync=True)

        def run(mode: str) -> None:
            self.stream.time(calls[mode], then_sync=True)

        return Program(
            plan,
            run,
            graph_nodes=graph.node_count,
            graph_dot=graph.dot(),
            calls=calls,
            instantiate={GRAPH.name: lambda: self._instantiate(handle, flags)[0]},
            graph=handle,
            setup=Setup(capture_us, instantiate_us, first_launch_us),
        )

    def own_graph(self, handle: int) -> int:
        """Have `release` destroy the graph."""
        self._loaded.callback(cu.cuGraphDestroy, handle)
        return handle

    def instance_of(self, graph: int) -> Array:
        """Return the launch of a new instance, which lasts until `release`."""
        return self._instantiate(graph, 0)[0]

    @contextmanager
    def briefly(self) -> Iterator[None]:
        """The graphs and instances that are made meanwhile are destroyed at its end."""
        lasting = self._loaded
        try:
            with ExitStack() as self._loaded:
                yield
        finally:
            self._loaded = lasting

    def rows_of(self, plan: Plan) -> list[Row]:
        """Return the calls that submit a plan. They last until `release`."""
        if plan.through_cupy:
            placed = [(launch, self._streams[launch.stream]) for launch in plan.launches]
            rows = [self.row_calling(self.backend.python_launcher(placed))]
        else:
            rows = self._streams.in_order(plan, lambda number: self._row_for(plan.steps[number]))
        return self._streams.forked(plan, rows)

    def row_calling(self, function: Callable[[], object]) -> Row:
        python_call = PythonCall(function)
        return self.keep(Call(python_call.row, python_call))

    def keep(self, call: Call) -> Row:
        self._loaded.callback([call].clear)
        return call.row

    def flush_rows(self) -> list[Row]:
        """Return calls after which L2 holds nothing of any case, and the stream is idle."""
        return [*self.rows_of(Plan((flush_launch(self.l2_bytes),))), self.stream.sync]

    def release(self) -> None:
        self._loaded.close()
        self.memory.release()

    def _require_supported(self, plan: Plan) -> None:
        for launch in plan.launches:
            kernel = launch.kernel
            if launch.start == "dependent" and self.architecture < HOPPER:
                raise UnsupportedError(f"programmatic dependent launch needs sm_{HOPPER} or later")
            if launch.start == "dependent" and checked(cu.cuDriverGetVersion()) < EDGE_DATA_SINCE:
                raise UnsupportedError("a graph of dependent launches needs a driver for CUDA 12.3")
            if kernel.cluster_blocks > 1 and self.architecture < HOPPER:
                raise UnsupportedError(f"clusters need sm_{HOPPER} or later")
            if launch.start == "cooperative":
                resident = self.blocks_per_sm(kernel) * self.sms
                if launch.blocks > resident:
                    raise UnsupportedError(
                        f"a cooperative launch of {kernel.name} has {launch.blocks:,} blocks, and "
                        f"this GPU can hold {resident:,} at once"
                    )

    def _row_for(self, step: Step) -> Row:
        stream = self._streams[step.stream]
        if isinstance(step, Launch):
            return self.keep(self._launch_call(step, stream))
        call = step.bind(self.memory, stream, self._loaded)
        return call if isinstance(call, tuple) else self.row_calling(call)

    def function_of(self, kernel: Kernel) -> int:
        function = self.backend.function(kernel)
        allow_shared_memory(function, kernel.shared_bytes)
        if kernel.carveout is not None:
            prefer_carveout(function, kernel.carveout)
        return function

    def _launch_call(self, launch: Launch, stream: int) -> Call:
        kernel = launch.kernel
        function, arguments = self.function_of(kernel), PackedArguments(launch, self.memory)
        sets_cluster = kernel.cluster_blocks > 1 and not kernel.declares_cluster
        geometry = Geometry(
            dimensions(launch.grid),
            dimensions(kernel.block),
            kernel.shared_bytes,
            dimensions(kernel.cluster) if sets_cluster else None,
        )
        if kernel.cluster_blocks > PORTABLE_CLUSTER:
            allow_large_cluster(function, geometry, kernel.cluster_blocks)
        call = launch_call(function, geometry, stream, [launch.start], arguments.address)
        return Call(call.row, (call.pointed_to, arguments))

    def _instantiate(self, graph: int, flags: int) -> tuple[Array, float]:
        executable, microseconds = self.stream.instantiate(graph, flags)
        self._loaded.callback(cu.cuGraphExecDestroy, executable)
        return self.stream.graph_launch(executable), microseconds

    def _resources(self, launch: Launch) -> KernelResources:
        function = self.backend.function(launch.kernel)

        def attribute(name: str) -> int:
            key = getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
            return int(checked(cu.cuFuncGetAttribute(key, function)))

        return KernelResources(
            kernel=launch.kernel.name,
            blocks=launch.blocks,
            threads=launch.kernel.threads,
            registers=attribute("NUM_REGS"),
            local_bytes=attribute("LOCAL_SIZE_BYTES"),
            static_shared_bytes=attribute("SHARED_SIZE_BYTES"),
            active_blocks_per_sm=self.blocks_per_sm(launch.kernel),
        )


def flush_launch(l2_bytes: int) -> Launch:
    kernel = Kernel(Module.of("harness/flush.cu", THREADS=_FLUSH_THREADS), "flush", _FLUSH_THREADS)
    block_bytes = 16 * _FLUSH_THREADS
    blocks = _FLUSH_TIMES_L2 * l2_bytes // block_bytes
    return Launch(kernel, blocks, (Buffer.empty("u1", blocks * block_bytes),))
