"""Runs plans on a GPU. Graph mode captures the very calls that stream mode makes."""

import ctypes
import gc
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from cuda.bindings import driver as cu

from bench.devices import cudnn, nvml, peers
from bench.devices.base import Memory, PackedArguments, Program
from bench.devices.calls import (
    GATE_PATIENCE_NS,
    Instruments,
    PythonCall,
    call_table,
    function_address,
    time_calls,
)
from bench.devices.driver import checked, entry_point, native_errors
from bench.plan import Array, Kernel, Launch, Mode, Module, Plan, Step
from bench.records.summary import Environment, GpuState, KernelResources, Setup

GATE = Kernel(Module.of("gate.cu"), "gate", 1)
_EMPTY = Kernel(Module.of("empty.cu"), "empty", 32)
_START_ATTRIBUTES = {
    "cooperative": ("COOPERATIVE", "cooperative"),
    "dependent": ("PROGRAMMATIC_STREAM_SERIALIZATION", "programmaticStreamSerializationAllowed"),
}


class Backend(Protocol):
    """The memory and loaded kernels of the current context."""

    memory: Memory

    def build(self, module: Module) -> object: ...

    def function(self, kernel: Kernel) -> int: ...

    def versions(self) -> dict[str, str]: ...

    def kernel_hash(self) -> str: ...


class Gpu:
    """A GPU's identity. Making one makes its primary context current."""

    def __init__(self, ordinal: int) -> None:
        self.handle = checked(cu.cuDeviceGet(ordinal))
        checked(cu.cuCtxSetCurrent(checked(cu.cuDevicePrimaryCtxRetain(self.handle))))
        self.name: str = checked(cu.cuDeviceGetName(256, self.handle)).split(b"\0")[0].decode()
        self.major = self.attribute("COMPUTE_CAPABILITY_MAJOR")
        self.minor = self.attribute("COMPUTE_CAPABILITY_MINOR")
        self.architecture = 10 * self.major + self.minor

    def attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(cu.cuDeviceGetAttribute(attribute, self.handle)))


class CudaDevice:
    def __init__(self, gpu: Gpu, backend: Backend, clock: Any = None) -> None:
        """`clock` is a C function like clock_gettime, which is the default."""
        self._gpu = gpu
        self._backend = backend
        self._stream = int(checked(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)))
        self._loaded = ExitStack()
        self._bus_id = checked(cu.cuDeviceGetPCIBusId(32, gpu.handle)).split(b"\0")[0].decode()
        self.memory = backend.memory
        self.sms = gpu.attribute("MULTIPROCESSOR_COUNT")
        self.architecture = gpu.architecture
        self.l2_bytes = gpu.attribute("L2_CACHE_SIZE")
        self.instruments = self._make_instruments(clock or ctypes.CDLL(None).clock_gettime)
        # A process's first graph pays one-off costs, which belong to no variant.
        self.load(Plan((Launch(_EMPTY, 1),)))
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
            versions={"cuda-driver": f"{supported // 1000}.{supported % 1000 // 10}"}
            | self._backend.versions()
            | cudnn.versions()
            | peers.versions(),
            kernel_sha256=self._backend.kernel_hash(),
        )

    def state(self) -> GpuState:
        return nvml.gpu_state(self._bus_id)

    def blocks_per_sm(self, kernel: Kernel) -> int:
        function = self._backend.function(kernel)
        return int(
            checked(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, kernel.threads, 0))
        )

    def prebuild(self, module: Module) -> None:
        self._backend.build(module)

    def load(self, plan: Plan) -> Program:
        stream_calls = [self._call_for(step) for step in plan.steps]
        calls: dict[Mode, Array] = {"stream": call_table(stream_calls)}
        # Whatever loads or allocates on first use must do so before capture.
        self._time(calls["stream"], then_sync=True)

        graph, capture_us = self._capture(stream_calls)
        calls["graph"], instantiate_us = self._instantiate(graph)
        first_launch_us = self._time(calls["graph"], then_sync=True)

        def run(mode: Mode) -> None:
            self._time(calls[mode], then_sync=True)

        return Program(
            plan,
            run,
            graph_nodes=checked(cu.cuGraphGetNodes(graph))[1],
            graph_dot=_dot(graph),
            calls=calls,
            instantiate=lambda: self._instantiate(graph)[0],
            setup=Setup(capture_us, instantiate_us, first_launch_us),
            resources=[self._resources(launch) for launch in plan.launches],
        )

    def release(self) -> None:
        self._loaded.close()
        self.memory.release()

    def _time(self, calls: Array, then_sync: bool) -> float:
        with native_errors():
            return time_calls(self.instruments, calls, then_sync)

    def _call_for(self, step: Step) -> tuple[int, ...]:
        if isinstance(step, Launch):
            call, pointed_to = self._launch_call(step)
        elif step.library == "cudnn":
            return cudnn.softmax_call(step, self.memory, self._stream, self._loaded)
        else:
            python_call = PythonCall(peers.softmax_callable(step, self.memory, self._stream))
            call, pointed_to = python_call.row, [python_call]
        self._loaded.callback(pointed_to.clear)  # keeps them alive until then
        return call

    def _launch_call(self, launch: Launch) -> tuple[tuple[int, ...], list[object]]:
        config = cu.CUlaunchConfig()
        config.gridDimX, config.blockDimX = launch.blocks, launch.kernel.threads
        config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
        config.hStream = cu.CUstream(self._stream)
        if launch.start in _START_ATTRIBUTES:
            name, field = _START_ATTRIBUTES[launch.start]
            attribute = cu.CUlaunchAttribute()
            attribute.id = getattr(cu.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
            setattr(attribute.value, field, 1)
            config.attrs, config.numAttrs = [attribute], 1
        function = self._backend.function(launch.kernel)
        arguments = PackedArguments(launch, self.memory)
        call = (entry_point("cuLaunchKernelEx"), config.getPtr(), function, arguments.address)
        return call, [config, arguments]

    def _capture(self, stream_calls: list[tuple[int, ...]]) -> tuple[int, float]:
        graph = ctypes.c_void_p()
        mode = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        begin = (entry_point("cuStreamBeginCapture"), self._stream, int(mode))
        end = (entry_point("cuStreamEndCapture"), self._stream, ctypes.addressof(graph))
        # A collection inside a Python call could free GPU memory, which would end the capture.
        gc.disable()
        try:
            microseconds = self._time(call_table([begin, *stream_calls, end]), then_sync=False)
        finally:
            gc.enable()
        self._loaded.callback(cu.cuGraphDestroy, graph.value)
        return graph.value or 0, microseconds

    def _instantiate(self, graph: int) -> tuple[Array, float]:
        executable = ctypes.c_void_p()
        call = (entry_point("cuGraphInstantiateWithFlags"), ctypes.addressof(executable), graph)
        microseconds = self._time(call_table([call]), then_sync=False)
        self._loaded.callback(cu.cuGraphExecDestroy, executable.value)
        launch = (entry_point("cuGraphLaunch"), executable.value or 0, self._stream)
        return call_table([launch]), microseconds

    def _resources(self, launch: Launch) -> KernelResources:
        function = self._backend.function(launch.kernel)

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

    def _make_instruments(self, clock: Any) -> Instruments:
        start, stop = (int(checked(cu.cuEventCreate(0))) for _ in range(2))
        timespec, elapsed_ms = np.zeros(2, np.int64), np.zeros(1, np.float32)
        flags = int(checked(cu.cuMemHostAlloc(8, cu.CU_MEMHOSTALLOC_DEVICEMAP)))
        flags_on_device = int(checked(cu.cuMemHostGetDevicePointer(flags, 0)))
        launch_gate, self._gate_arguments = self._launch_call(gate_launch(flags_on_device))
        calls = [
            (function_address(clock), time.CLOCK_MONOTONIC, timespec.ctypes.data),
            (entry_point("cuStreamSynchronize"), self._stream),
            (entry_point("cuEventRecord"), start, self._stream),
            (entry_point("cuEventRecord"), stop, self._stream),
            (entry_point("cuEventElapsedTime"), elapsed_ms.ctypes.data, start, stop),
            launch_gate,
        ]
        gate = np.ctypeslib.as_array((ctypes.c_uint32 * 2).from_address(flags))
        return Instruments(call_table(calls), timespec, elapsed_ms, gate)


def gate_launch(flags_on_device: int) -> Launch:
    return Launch(GATE, 1, (np.uint64(flags_on_device), np.uint64(GATE_PATIENCE_NS)))


def _dot(graph: int) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "graph.dot")
        checked(cu.cuGraphDebugDotPrint(graph, bytes(path), 0))
        return path.read_text("utf-8")
