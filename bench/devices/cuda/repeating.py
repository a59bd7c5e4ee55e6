"""Loads a plan that repeats until its kernels stop it: by the host, a WHILE node or tail launches.

Both graphs that decide for themselves start with one ordinary pass, whose kernel starts the rest.
So if its handle does not work, the work ends early and fails its check, and never runs for ever.
"""

import ctypes
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, Protocol

from cuda.bindings import driver as cu

from bench.devices.base import Device, Program
from bench.devices.cuda.calls import call_table
from bench.devices.cuda.driver import DriverError, checked, entry_point
from bench.devices.cuda.graphs import EDGE_DATA_SINCE, Graph
from bench.devices.cuda.host_polling import polling_call
from bench.devices.cuda.launching import Call, Row
from bench.devices.cuda.timed_stream import TimedStream
from bench.errors import CheckError, MachineError, UnsupportedError
from bench.model.modes import GRAPH, STREAM
from bench.model.plan import Array, Kernel, Plan
from bench.records.files import count_drawn_nodes
from bench.records.summary import Setup

# CUDA 12.3 has the calls, but frameworks that use them ask for this version.
WHILE_NODES_SINCE = 12040
_CONDITIONAL_NODE, _WHILE, _ASSIGN_DEFAULT, _DEVICE_LAUNCH = 13, 1, 1, 4


class ConditionalNodeParameters(ctypes.Structure):
    """CUgraphNodeParams for a conditional node. The bindings for CUDA 12 and 13 differ here."""

    _fields_ = (
        ("node_type", ctypes.c_int),
        ("reserved", ctypes.c_int * 3),
        ("handle", ctypes.c_uint64),
        ("condition_type", ctypes.c_int),
        ("body_count", ctypes.c_uint),
        ("bodies", ctypes.POINTER(ctypes.c_uint64)),
        ("context", ctypes.c_uint64),
        ("unused", ctypes.c_uint64 * 26),
    )


class Launcher(Device, Protocol):
    """What this file needs of the CUDA device."""

    stream: TimedStream

    def function_of(self, kernel: Kernel) -> int: ...

    def rows_of(self, plan: Plan) -> list[Row]: ...

    def keep(self, call: Call) -> Row: ...


class _Instance(NamedTuple):
    calls: Array
    # The graphs that the host launches.
    graphs: list[int]


def load_repeating(device: Launcher, plan: Plan, loaded: ExitStack) -> Program:
    """Load the plan. Its graphs and its memory last until `loaded` is closed."""
    assert plan.repeat
    stream = device.stream
    with _failing_alone(stream.handle, "run its graph"):
        builder = _BUILDERS[plan.repeat.by](device, plan, loaded)
        first = builder.instance()
        first_launch_us = stream.time(first.calls, then_sync=True)
        dot = "".join(Graph(each).dot() for each in first.graphs)
    calls = builder.stream_calls() | {GRAPH.name: first.calls}

    def run(mode: str) -> None:
        stream.time(calls[mode], then_sync=True)

    instances = deque([first.calls])

    def instantiate() -> Array:
        try:
            instances.append(builder.instance().calls)
        except (CheckError, MachineError, UnsupportedError):
            # The driver has run out of such graphs, or of memory for them. Those that exist are as
            # right, and take turns.
            instances.rotate(-1)
        return instances[-1]

    return Program(
        plan,
        run,
        # The driver's own count would leave out the body of a WHILE node.
        graph_nodes=count_drawn_nodes(dot),
        graph_dot=dot,
        calls=calls,
        instantiate={GRAPH.name: instantiate},
        setup=Setup(builder.capture_us, builder.instantiate_us, first_launch_us),
    )


@contextmanager
def _failing_alone(stream: int, step: str) -> Iterator[None]:
    """A call that the driver refuses costs only this variant, unless the GPU itself has faulted."""
    try:
        yield
    except DriverError as error:
        (has_faulted,) = cu.cuStreamSynchronize(stream)
        if has_faulted:
            raise
        if error.status == cu.CUresult.CUDA_ERROR_NOT_SUPPORTED:
            raise UnsupportedError(f"this GPU or its driver cannot {step}") from error
        raise CheckError(f"the driver refused to {step}, with {error.status_name}") from error


class _Builder(ABC):
    """Makes instances of a plan's graph, and adds up the host's time for that."""

    def __init__(self, device: Launcher, plan: Plan, loaded: ExitStack) -> None:
        self._device, self._stream, self._plan, self._loaded = device, device.stream, plan, loaded
        self._before, self._after = map(device.rows_of, plan.around_loop())
        self.capture_us = self.instantiate_us = 0.0

    @abstractmethod
    def instance(self) -> _Instance: ...

    def stream_calls(self) -> dict[str, Array]:
        return {}

    def _require_loadable(self, feature: str) -> None:
        """A driver that lacks the feature cannot link the kernel that uses it."""
        kernel = self._plan.one_pass(0).launches[-1].kernel
        self._device.prebuild(kernel.module)
        try:
            self._device.function_of(kernel)
        except MachineError as error:
            reason = f"the driver cannot load a kernel that {feature} ({error.__cause__})"
            raise UnsupportedError(reason) from error

    def _call(self, step: str, *row: int) -> float:
        with _failing_alone(self._stream.handle, step):
            return self._stream.time(call_table([row]), then_sync=False)

    def _pass(self, handle: int) -> list[Row]:
        return self._device.rows_of(self._plan.one_pass(handle))

    def _capture(self, rows: list[Row], into: int = 0, behind: int = 0) -> int:
        with _failing_alone(self._stream.handle, "capture a pass"):
            graph, microseconds = self._stream.capture(rows, into, behind)
        if not into:
            self._loaded.callback(cu.cuGraphDestroy, graph)
        self.capture_us += microseconds
        return graph

    def _instantiate(self, graph: int, what: str, flags: int = 0) -> int:
        with _failing_alone(self._stream.handle, f"instantiate {what}"):
            executable, microseconds = self._stream.instantiate(graph, flags)
        self._loaded.callback(cu.cuGraphExecDestroy, executable)
        self.instantiate_us += microseconds
        return executable


class _HostPoll(_Builder):
    def __init__(self, device: Launcher, plan: Plan, loaded: ExitStack) -> None:
        super().__init__(device, plan, loaded)
        self._answer = int(checked(cu.cuMemHostAlloc(4, cu.CU_MEMHOSTALLOC_DEVICEMAP)))
        loaded.callback(cu.cuMemFreeHost, self._answer)
        on_device = int(checked(cu.cuMemHostGetDevicePointer(self._answer, 0)))
        parts = self._before, self._pass(on_device), self._after
        self._launches = self._polling(*parts)
        # Whatever loads or allocates on first use must do so before capture.
        self._stream.time(self._launches, then_sync=True)
        self._graphs = [self._capture(rows) if rows else 0 for rows in parts]

    def stream_calls(self) -> dict[str, Array]:
        return {STREAM.name: self._launches}

    def instance(self) -> _Instance:
        launches = [self._launch_of(graph) if graph else [] for graph in self._graphs]
        return _Instance(self._polling(*launches), [graph for graph in self._graphs if graph])

    def _launch_of(self, graph: int) -> list[Row]:
        return list(self._stream.graph_launch(self._instantiate(graph, "a graph")).tolist())

    def _polling(self, before: list[Row], one_pass: list[Row], after: list[Row]) -> Array:
        assert self._plan.repeat
        call = polling_call(self._stream, one_pass, self._answer, self._plan.repeat.most_passes)
        return call_table([*before, self._device.keep(call), *after])


class _WhileNode(_Builder):
    def __init__(self, device: Launcher, plan: Plan, loaded: ExitStack) -> None:
        super().__init__(device, plan, loaded)
        if checked(cu.cuDriverGetVersion()) < WHILE_NODES_SINCE:
            raise UnsupportedError("a WHILE node needs a driver for CUDA 12.4")
        self._require_loadable("sets a graph's condition")

    def instance(self) -> _Instance:
        """A graph with a conditional node can have only one instance, so each is built anew."""
        graph, context = int(checked(cu.cuGraphCreate(0))), int(checked(cu.cuCtxGetCurrent()))
        self._loaded.callback(cu.cuGraphDestroy, graph)
        condition, node = ctypes.c_uint64(), ctypes.c_uint64()
        self.capture_us += self._call(
            "create a graph's condition",
            entry_point("cuGraphConditionalHandleCreate", EDGE_DATA_SINCE),
            *(ctypes.addressof(condition), graph, context, 0, _ASSIGN_DEFAULT),
        )
        self._capture([*self._before, *self._pass(condition.value)], into=graph)
        first_pass = Graph(graph).nodes
        before = (ctypes.c_uint64 * len(first_pass))(*first_pass)
        parameters = ConditionalNodeParameters(
            _CONDITIONAL_NODE,
            handle=condition.value,
            condition_type=_WHILE,
            body_count=1,
            context=context,
        )
        self.capture_us += self._call(
            "add a WHILE node",
            entry_point("cuGraphAddNode", EDGE_DATA_SINCE),
            *(ctypes.addressof(node), graph, ctypes.addressof(before), 0, len(before)),
            ctypes.addressof(parameters),
        )
        self._capture(self._pass(condition.value), into=parameters.bodies[0])
        if self._after:
            self._capture(self._after, into=graph, behind=node.value)
        executable = self._instantiate(graph, "a graph with a WHILE node")
        return _Instance(self._stream.graph_launch(executable), [graph])


class _TailLaunch(_Builder):
    def __init__(self, device: Launcher, plan: Plan, loaded: ExitStack) -> None:
        super().__init__(device, plan, loaded)
        self._require_loadable("launches a graph")
        self._relaunching = self._capture(self._pass(0))

    def instance(self) -> _Instance:
        """The host never launches the graph that launches itself. It could otherwise do so while
        the device does, which CUDA leaves undefined.
        """
        what = "a graph for launch from the device"
        relaunching = self._instantiate(self._relaunching, what, _DEVICE_LAUNCH)
        self.instantiate_us += self._call(
            f"upload {what}", entry_point("cuGraphUpload"), relaunching, self._stream.handle
        )
        self._call(f"upload {what}", *self._stream.sync)
        first = self._capture(self._pass(relaunching))
        executable = self._instantiate(first, "a graph that launches another")
        return _Instance(self._stream.graph_launch(executable), [first])


_BUILDERS: dict[str, Callable[[Launcher, Plan, ExitStack], _Builder]] = {
    "host_poll": _HostPoll,
    "while_node": _WhileNode,
    "tail_launch": _TailLaunch,
}
