"""The stream that all work runs on, with the instruments that time it and its graphs."""

import ctypes
import gc
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from bench.devices.cuda.calls import (
    GATE_PATIENCE_NS,
    Instruments,
    call_table,
    function_address,
    time_calls,
)
from bench.devices.cuda.driver import checked, entry_point, native_calls
from bench.devices.cuda.graphs import EDGE_DATA_SINCE
from bench.devices.cuda.launching import Call, Row
from bench.model.plan import Array, Kernel, Launch, Module

GATE = Kernel(Module.of("harness/gate.cu"), "gate", 1)


class TimedStream:
    def __init__(self, handle: int, launch_call: Callable[[Launch], Call], clock: Any) -> None:
        """`clock` is a C function like clock_gettime."""
        self.handle = handle
        start, stop = (int(checked(cu.cuEventCreate(0))) for _ in range(2))
        timespec, elapsed_ms = np.zeros(2, np.int64), np.zeros(1, np.float32)
        flags = int(checked(cu.cuMemHostAlloc(8, cu.CU_MEMHOSTALLOC_DEVICEMAP)))
        self._gate = launch_call(gate_launch(int(checked(cu.cuMemHostGetDevicePointer(flags, 0)))))
        self.sync: Row = (entry_point("cuStreamSynchronize"), handle)
        calls = [
            (function_address(clock), time.CLOCK_MONOTONIC, timespec.ctypes.data),
            self.sync,
            (entry_point("cuEventRecord"), start, handle),
            (entry_point("cuEventRecord"), stop, handle),
            (entry_point("cuEventElapsedTime"), elapsed_ms.ctypes.data, start, stop),
            self._gate.row,
        ]
        gate = np.ctypeslib.as_array((ctypes.c_uint32 * 2).from_address(flags))
        self.instruments = Instruments(call_table(calls), timespec, elapsed_ms, gate)

    def time(self, calls: Array, *, then_sync: bool, expected_us: float = 0) -> float:
        """Return the host's microseconds. The watchdog allows for calls that should take long."""
        with native_calls(expected_us / 1e6):
            return time_calls(self.instruments, calls, then_sync)

    def capture(self, rows: Sequence[Row], into: int = 0, behind: int = 0) -> tuple[int, float]:
        """Return the graph, which the caller destroys, and how long capturing took.

        It is a new graph, unless `into` gives one that exists. There the calls follow the node
        `behind`, if that is given.
        """
        graph, node = ctypes.c_void_p(), ctypes.c_uint64(behind)
        mode = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        begin: Row = (entry_point("cuStreamBeginCapture"), self.handle, int(mode))
        if into:
            begin_into = entry_point("cuStreamBeginCaptureToGraph", EDGE_DATA_SINCE)
            dependencies = (ctypes.addressof(node), 0, 1) if behind else (0, 0, 0)
            begin = (begin_into, self.handle, into, *dependencies, int(mode))
        end = (entry_point("cuStreamEndCapture"), self.handle, ctypes.addressof(graph))
        try:
            with no_collection():
                microseconds = self.time(call_table([begin, *rows, end]), then_sync=False)
        except BaseException:
            # A capture that stayed open would fail every later variant, and every free.
            status, partial = cu.cuStreamEndCapture(self.handle)
            if not (status or into):
                cu.cuGraphDestroy(partial)
            raise
        return graph.value or 0, microseconds

    def instantiate(self, graph: int, flags: int = 0) -> tuple[int, float]:
        """Return the executable graph, which the caller destroys, and how long that took."""
        executable = ctypes.c_void_p()
        instantiate = entry_point("cuGraphInstantiateWithFlags")
        calls = call_table([(instantiate, ctypes.addressof(executable), graph, flags)])
        microseconds = self.time(calls, then_sync=False)
        return executable.value or 0, microseconds

    def graph_launch(self, executable: int) -> Array:
        return call_table([(entry_point("cuGraphLaunch"), executable, self.handle)])


def gate_launch(flags_on_device: int) -> Launch:
    return Launch(GATE, 1, (np.uint64(flags_on_device), np.uint64(GATE_PATIENCE_NS)))


@contextmanager
def no_collection() -> Iterator[None]:
    """A collection inside a Python call could free GPU memory, which would end a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
