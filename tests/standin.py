"""A stand-in for libcuda with a scripted clock.

The real bindings, the real CUDA device and the real timed loop run against it. Kernels run on the
emulator, so the checks are real too; only time is made up.
"""

import ctypes
import re
import subprocess
import tempfile
import traceback
from ctypes import c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path

import numpy as np
from fakes.toy_state import hidden

from bench.devices.emulator.device import Emulator
from bench.devices.emulator.native import RunSettings
from bench.model.plan import Kernel, Launch, Module, dimensions
from bench.paths import KERNELS

# Stands for every kernel of an array library. Its "arguments" are a key to a Python function.
TOY = Kernel(Module("toy"), "toy", 1)

SHIM = Path(__file__).parent / "fakes/libcuda.c"
INVALID_VALUE, NOT_SUPPORTED, ILLEGAL_ADDRESS, COOPERATIVE_TOO_LARGE = 1, 801, 700, 720
CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED, CAPTURE_UNJOINED, ILLEGAL_STATE = 900, 901, 904, 401
INVALID_CLUSTER_SIZE, UNKNOWN = 912, 999
MAX_DYNAMIC_SHARED_BYTES, PREFERRED_CARVEOUT, NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 8, 9, 14
USUAL_SHARED_BYTES, MOST_SHARED_BYTES = 48 * 1024, 227 * 1024
KERNEL_NODE, MEMCPY_NODE, ALLOCATION_NODE = 0, 1, 10
COOPERATIVE, CLUSTER, DEPENDENT = 2, 4, 6
THREAD_LOCAL, RELAXED = 1, 2
SMS, BLOCKS_PER_SM = 4, 2
DEVICE_ATTRIBUTES = {16: SMS, 38: 2**20, 75: 9, 76: 0}  # SMs, L2, compute capability
FUNCTION_ATTRIBUTES = {4: 40, 1: 64}  # registers and shared bytes; 3 is local bytes


@dataclass
class Script:
    """Nanoseconds. A kernel not in `kernel_ns` takes 3,000."""

    kernel_ns: dict = field(default_factory=dict)
    launch_ns: float = 2000
    graph_launch_ns: float = 2000
    python_ns: float = 5000
    sync_ns: float = 1500
    capture_ns: float = 7000
    instantiate_ns: float = 50_000
    # Every cost swings by this share, with a period of many rounds.
    drift: float = 0.0
    noise: float = 0.0
    # Each instance of a graph keeps an extra cost of its own, up to this.
    instance_luck_ns: float = 0
    # What a kernel pays for following a different one.
    cold_ns: float = 0
    # What it pays for following a flush of L2.
    flushed_ns: float = 0
    node_gap_ns: float = 0
    upload_ns: float = 0
    update_ns: float = 1000
    # The host stops for this long at each launch behind a gate.
    stall_ns: float = 0
    drops_captured: str = ""
    reverses_graphs: bool = False
    ignores_updates: bool = False
    faults_in: str = ""
    driver_version: int = 13000
    init_status: int = 0
    largest_cluster: int = 16
    # Builds with these defines take the time given, or spill.
    build_ns: tuple = ()
    spills_with: dict | None = None
    # An SM holds one block fewer of builds with these defines.
    crowded_with: dict | None = None
    # What a pass of a WHILE node and a launch from the device add to their kernels.
    while_ns: float = 1000
    tail_launch_ns: float = 2500
    # The status with which each of these steps fails; see standin_graphs.py.
    refuses: dict = field(default_factory=dict)

    def duration_ns(self, kernel):
        matching = (ns for defines, ns in self.build_ns if is_built_with(kernel, defines))
        return next(matching, self.kernel_ns.get(kernel.name, 3000))


def is_decode_step(kernel):
    return kernel.module.file.startswith("decode/") and kernel.name != "read_all"


def is_built_with(kernel, defines):
    return defines is not None and defines.items() <= dict(kernel.module.defines).items()


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_uint),
    )


class NodeParameters(ctypes.Structure):
    _fields_ = (
        ("function", c_uint64),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("arguments", c_uint64),
        ("extra", c_uint64),
        ("kernel", c_uint64),
        ("context", c_uint64),
    )


@dataclass(eq=False)
class Node:
    kernel: Kernel
    blocks: int = 1
    arguments: int = 0
    # The first three words of each launch attribute's value, by its id.
    attributes: dict = field(default_factory=dict)
    kind: int = KERNEL_NODE
    after: list = field(default_factory=list)
    host_address: int = 0
    # All three dimensions, where `blocks` does not say them.
    grid: tuple | None = None


@dataclass
class Capture:
    origin: int
    # What the next node of each capturing stream will follow, and what each event stands for.
    tails: dict
    events: dict = field(default_factory=dict)
    nodes: list = field(default_factory=list)
    is_invalid: bool = False


@dataclass
class Instance:
    graph: list
    nodes: list
    luck: float
    is_uploaded: bool = False


def put(address, ctype, value):
    ctype.from_address(address).value = value


def put_text(address, text):
    ctypes.memmove(address, text + b"\0", len(text) + 1)


class Driver:
    """Each method named cu* is a driver function. All arguments arrive as 64-bit words."""

    def __init__(self):
        self._callbacks = {}
        self.host_flags = (c_uint * 2)()
        self.start(Script())

    def _filling(self, fill):
        def filled(*arguments):
            self.has_decoded = False
            fill(*arguments)

        return filled

    def start(self, script, kernels=KERNELS):
        self.script = script
        self.emulator = Emulator(kernels, sms=SMS, resident=3)
        self.memory, self.kernels = self.emulator.memory, kernels
        self.graph_calls = RunSettings()
        self.has_decoded, self.memory.fill = False, self._filling(self.memory.fill)
        self.functions = []
        self.large_clusters_allowed = set()
        self.shared_limits = {}
        self.carveouts = {}
        self.graphs = []
        self.instances = []
        self.last_kernel = None
        self.dependent_launches = set()
        self.destroyed = 0
        self.events = []
        self.untimed_events = set()
        self.streams = 0
        self.capture = None
        self.capture_mode = 0
        self.nodes = []
        self.toy_work = []
        self.pinned = set()
        self.is_flushed = self.is_gated = False
        self.flushes = 0
        self.profiled, self.is_profiling = [], False
        self.stream_launches = []
        self.queue = []
        self.most_behind_gate = 0
        self.now = 0.0
        self.random = np.random.default_rng(0)

    def callback(self, name):
        if name not in self._callbacks:
            method = getattr(self, name, lambda: NOT_SUPPORTED)
            count = method.__code__.co_argcount - hasattr(method, "__self__")
            signature = ctypes.CFUNCTYPE(c_int, *[c_uint64] * count)

            def answer(*words):
                try:
                    return (getattr(self, name, None) or method)(*words) or 0
                except Exception:  # ctypes would return any status at all
                    traceback.print_exc()
                    return UNKNOWN

            self._callbacks[name] = signature(answer)
        return self._callbacks[name]

    def cost(self, nanoseconds):
        swing = self.script.drift * np.sin(self.now / 20e6)
        return nanoseconds * (1 + swing) * (1 + self.script.noise * self.random.standard_normal())

    def clock_gettime(self, clock, timespec):
        seconds, nanoseconds = divmod(round(self.now), 10**9)
        put(timespec, c_uint64, seconds)
        put(timespec + 8, c_uint64, nanoseconds)

    # The backend that `CudaDevice` takes in place of CuPy's.

    def build(self, module):
        self.emulator.prebuild(module)

    def function(self, kernel):
        if kernel not in self.functions:
            self.functions.append(kernel)
        return 1 + self.functions.index(kernel)

    def variable_address(self, module, symbol):
        return self.emulator.variable_address(module, symbol)

    def python_launcher(self, launches):
        from bench.devices.base import PackedArguments

        packed = [PackedArguments(launch, self.memory) for launch, _ in launches]

        def launch_all():
            for (launch, stream), arguments in zip(launches, packed, strict=True):
                self.now += self.script.python_ns
                self.submit(stream, Node(launch.kernel, launch.blocks, arguments.address))

        return launch_all

    def stream_object(self, handle):
        from fakes.toy import Stream

        return Stream(ptr=handle)

    def private_pool(self, blocks):
        from fakes.toy import private_pool

        return private_pool(blocks)

    def versions(self):
        return {}

    # Launching and waiting.

    def cuLaunchKernelEx(self, address, function, arguments, extra):
        config, kernel = LaunchConfig.from_address(address), self.functions[function - 1]
        shape = (*config.block, config.shared_bytes)
        if shape != (*dimensions(kernel.block), kernel.shared_bytes) or not config.stream:
            return NOT_SUPPORTED
        if config.shared_bytes > self.shared_limits.get(function, USUAL_SHARED_BYTES):
            return INVALID_VALUE
        words = [
            (c_int * 5).from_address(config.attributes + 72 * at)
            for at in range(config.attribute_count)
        ]
        attributes, grid = {each[0]: each[2:] for each in words}, tuple(config.grid)
        node = Node(kernel, prod(grid), arguments, attributes, grid=grid)
        if node.attributes.get(DEPENDENT, [0])[0] == 1:
            self.dependent_launches.add(kernel.name)
        if COOPERATIVE in node.attributes and node.blocks > SMS * BLOCKS_PER_SM:
            return COOPERATIVE_TOO_LARGE
        if not self._takes_cluster(function):
            return INVALID_CLUSTER_SIZE
        self.stream_launches.append(node)
        return self.submit(config.stream, node)

    def submit(self, stream, node):
        if not self.is_capturing(stream):
            self.now += self.cost(self.script.launch_ns) + self.is_gated * self.script.stall_ns
            self.profiled += [node.kernel.name] * self.is_profiling
            self.is_gated |= node.kernel.module.file == "harness/gate.cu"
            self.queue.append((self.now, stream, node))
        elif self.capture.is_invalid:
            return CAPTURE_INVALIDATED
        elif node.kernel.name != self.script.drops_captured:
            node.after, self.capture.tails[stream] = self.capture.tails[stream], [node]
            self.capture.nodes.append(node)
        return 0

    def is_capturing(self, stream):
        return self.capture is not None and stream in self.capture.tails

    def forbid_in_capture(self):
        if self.capture is None or self.capture_mode == RELAXED:
            return 0
        self.capture.is_invalid = True
        return CAPTURE_UNSUPPORTED

    def cuGraphLaunch(self, executable, stream):
        self.now += self.cost(self.script.graph_launch_ns)
        instance = self._upload(executable, stream)
        self.queue.append((self.now, stream, replace(instance, nodes=list(instance.nodes))))

    def cuGraphUpload(self, executable, stream):
        self.now += 1000
        self._upload(executable, stream)

    def _upload(self, executable, stream):
        instance = self.instances[executable - 1]
        if not instance.is_uploaded:
            instance.is_uploaded = True
            self.queue.append((self.now, stream, ("busy", self.script.upload_ns)))
        return instance

    def cuEventRecord(self, event, stream):
        if self.is_capturing(stream):
            self.capture.events[event] = self.capture.tails[stream]
        else:
            self.queue.append((self.now, stream, ("record", event)))

    def cuStreamWaitEvent(self, stream, event, flags):
        if self.capture and event in self.capture.events:
            tails = [*self.capture.tails.get(stream, []), *self.capture.events[event]]
            self.capture.tails[stream] = list(dict.fromkeys(tails))
        else:
            self.queue.append((self.now, stream, ("wait", event)))

    def cuCtxSynchronize(self):
        return self.cuStreamSynchronize(None)

    def cuStreamSynchronize(self, stream):
        """Runs the work of every stream, and waits for this one's."""
        if status := self.forbid_in_capture():
            return status
        queue, self.queue, self.is_gated = self.queue, [], False
        # Batches repeat what single calls compute, so our kernels only take time in them.
        records = (work[1] for *_, work in queue if isinstance(work, tuple) and work[0] == "record")
        is_batch = not self.untimed_events.issuperset(records)
        # A decode step is slow to emulate and repeats its result, until the host poisons that.
        self.had_decoded = self.has_decoded
        clocks = {}
        for submitted, on, work in queue:
            clock = max(clocks.get(on, 0.0), submitted)
            match work:
                case ("record", event):
                    self.events[event - 1] = clock
                case ("wait", event):
                    clock = max(clock, self.events[event - 1])
                case ("busy", nanoseconds):
                    clock += nanoseconds
                case Instance():
                    clock = self._run_graph(work, clock + work.luck, is_batch)
                case Node(kernel=Kernel(module=Module(file="harness/gate.cu"))):
                    behind = sum(isinstance(each, Node) for *_, each in queue) - 1
                    self.most_behind_gate = max(self.most_behind_gate, behind)
                    clock = self._pass_gate(clock, work.arguments)
                case _:
                    clock += self._run(work, is_batch)
            clocks[on] = clock
        if self.last_kernel and self.last_kernel.name == self.script.faults_in:
            return ILLEGAL_ADDRESS
        waited_for = clocks.values() if stream is None else [clocks.get(stream, 0)]
        self.now = max([self.now, *waited_for]) + self.cost(self.script.sync_ns)
        return 0

    def _run_graph(self, instance, start, is_batch):
        ends = {}
        pairs = list(zip(instance.graph, instance.nodes, strict=True))
        for captured, node in reversed(pairs) if self.script.reverses_graphs else pairs:
            ready = max((ends.get(each, start) for each in captured.after), default=start)
            ends[captured] = ready + self.script.node_gap_ns + self._run(node, is_batch)
        return max(ends.values(), default=start)

    def _run(self, node, is_batch):
        """Returns how long it took."""
        kernel, script = node.kernel, self.script
        if self.last_kernel and self.last_kernel.name == script.faults_in:
            return 0
        nanoseconds = self.cost(script.duration_ns(kernel))
        nanoseconds += script.cold_ns * (kernel != self.last_kernel)
        nanoseconds += script.flushed_ns * self.is_flushed
        self.last_kernel, self.is_flushed = kernel, kernel.module.file == "harness/flush.cu"
        self.flushes += self.is_flushed
        if kernel.module == TOY.module:
            self.toy_work[node.arguments - 1]()
        elif not (is_batch or self.is_flushed or (is_decode_step(kernel) and self.had_decoded)):
            self.has_decoded |= is_decode_step(kernel)
            # Without the attribute, nothing promises that blocks are resident together.
            start = "cooperative" if COOPERATIVE in node.attributes else "ordinary"
            parameters = self.emulator.kernel(kernel).entry.parameters
            pointers = (c_void_p * len(parameters)).from_address(node.arguments or 0)
            arguments = map(ctypes.string_at, pointers, (size for _, size in parameters))
            launch = Launch(kernel, node.grid or node.blocks, start=start)
            request = self.emulator.request(launch, list(arguments))
            self.emulator.run_requests([request], self.graph_calls)
        return nanoseconds

    def _pass_gate(self, started, arguments):
        patience = c_uint64.from_address(c_uint64.from_address(arguments + 8).value).value
        if self.host_flags[0] and self.now - started <= patience:
            return self.now
        self.host_flags[1] = 1
        return started + patience

    def cuEventElapsedTime(self, out, start, stop):
        put(out, c_float, (self.events[stop - 1] - self.events[start - 1]) / 1e6)

    # Graphs.

    def cuStreamBeginCapture(self, stream, mode):
        if self.capture:
            return ILLEGAL_STATE
        self.capture = Capture(stream, {stream: []})
        return 0 if c_int(mode).value == THREAD_LOCAL else NOT_SUPPORTED

    def cuStreamEndCapture(self, stream, out):
        capture, self.capture = self.capture, None
        if capture is None or stream != capture.origin:
            return ILLEGAL_STATE
        self.now += self.cost(self.script.capture_ns)
        followed = {before for node in capture.nodes for before in node.after}
        if capture.is_invalid:
            return CAPTURE_INVALIDATED
        if set(capture.nodes) - followed - set(capture.tails[stream]):
            return CAPTURE_UNJOINED
        self.graphs.append(capture.nodes)
        put(out, c_void_p, len(self.graphs))
        return 0

    def cuGraphCreate(self, out, flags):
        self.graphs.append([])
        put(out, c_void_p, len(self.graphs))

    def cuGraphAddChildGraphNode(self, out, parent, dependencies, count, child):
        """The child's nodes are cloned into the parent, and the last stands for them all."""
        if any(node.kind not in (KERNEL_NODE, MEMCPY_NODE) for node in self.graphs[child - 1]):
            return NOT_SUPPORTED
        handles = (c_uint64 * count).from_address(dependencies) if count else ()
        before = [node for handle in handles for node in self.nodes[handle - 1].whole_child]
        clones = {}
        for node in self.graphs[child - 1]:
            clones[node] = last = replace(node, after=[clones[n] for n in node.after] or before)
        last.whole_child = list(clones.values())
        self.graphs[parent - 1] += last.whole_child
        put(out, c_void_p, self.handle_of(last))
        return 0

    def cuGraphInstantiateWithFlags(self, out, graph, flags):
        nodes = self.graphs[graph - 1]
        allocates = any(node.kind == ALLOCATION_NODE for node in nodes)
        if allocates and (flags != 1 or any(each.graph is nodes for each in self.instances)):
            return NOT_SUPPORTED
        self.now += self.cost(self.script.instantiate_ns)
        luck = self.script.instance_luck_ns * self.random.random()
        self.instances.append(Instance(nodes, list(nodes), luck))
        put(out, c_void_p, len(self.instances))
        return 0

    def cuGraphExecKernelNodeSetParams(self, executable, node, parameters):
        self.now += self.script.update_ns
        instance = self.instances[executable - 1]
        at = instance.graph.index(self.nodes[node - 1])
        if not self.script.ignores_updates:
            arguments = NodeParameters.from_address(parameters).arguments
            instance.nodes[at] = replace(instance.nodes[at], arguments=arguments)

    def cuGraphExecUpdate(self, executable, graph, outcome):
        self.instances[executable - 1].nodes = list(self.graphs[graph - 1])
        self.now += self.script.update_ns * len(self.graphs[graph - 1])

    def handle_of(self, node):
        if not hasattr(node, "handle"):
            self.nodes.append(node)
            node.handle = len(self.nodes)
        return node.handle

    def cuGraphGetNodes(self, graph, out, count):
        # The driver promises no order.
        nodes = self.graphs[graph - 1][::-1]
        for at, node in enumerate(nodes if out else ()):
            put(out + 8 * at, c_void_p, self.handle_of(node))
        put(count, c_size_t, len(nodes))

    def cuGraphGetEdges(self, graph, sources, targets, data, count):
        edges = [(before, node) for node in self.graphs[graph - 1] for before in node.after]
        edges = edges[::-1][: c_size_t.from_address(count).value]
        for at, (before, node) in enumerate(edges):
            put(sources + 8 * at, c_void_p, self.handle_of(before))
            put(targets + 8 * at, c_void_p, self.handle_of(node))
            put(data + 8 * at, c_uint64, 0x010001 * (DEPENDENT in node.attributes))
        put(count, c_size_t, len(edges))

    def cuGraphNodeGetType(self, node, out):
        put(out, c_int, self.nodes[node - 1].kind)

    def cuGraphKernelNodeGetParams(self, handle, out):
        node = self.nodes[handle - 1]
        shape = (node.blocks, 1, 1), (node.kernel.threads, 1, 1)
        parameters = NodeParameters(self.function(node.kernel), *shape, 0, node.arguments)
        ctypes.memmove(out, ctypes.addressof(parameters), ctypes.sizeof(parameters))

    def cuGraphKernelNodeGetAttribute(self, node, attribute, out):
        words = self.nodes[node - 1].attributes.get(c_int(attribute).value, [0, 0, 0])
        (c_int * 3).from_address(out)[:] = words

    def cuGraphMemcpyNodeGetParams(self, node, out):
        """From the device to the host."""
        from cuda.bindings import driver as cu

        copy = cu.CUDA_MEMCPY3D(_ptr=out)
        copy.srcMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE
        copy.dstMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_HOST
        copy.dstHost = self.nodes[node - 1].host_address

    def cuGraphHostNodeGetParams(self, node, out):
        put(out, c_void_p, self.nodes[node - 1].host_address)

    def cuPointerGetAttribute(self, out, attribute, address):
        put(out, c_uint, 1)
        return 0 if address in self.pinned else INVALID_VALUE

    def cuGraphDebugDotPrint(self, graph, path, flags):
        nodes = "".join(
            f'"graph_{graph}_node_{at}"[shape="octagon" label="{at}\n{node.kernel.name}\n"];\n'
            for at, node in enumerate(self.graphs[graph - 1])
        )
        Path(c_char_p(path).value.decode()).write_text(f"digraph dot {{\n{nodes}}}\n")

    def cuGraphDestroy(self, graph):
        self.destroyed += 1
        self.now += 300

    cuGraphExecDestroy = cuGraphDestroy

    # Set-up and queries.

    def cuInit(self, flags):
        return self.script.init_status

    def cuDriverGetVersion(self, out):
        put(out, c_int, self.script.driver_version)

    def cuDeviceGetCount(self, out):
        put(out, c_int, 1)

    def cuDeviceGet(self, out, ordinal):
        put(out, c_int, 0)

    def cuDevicePrimaryCtxRetain(self, out, device):
        put(out, c_void_p, 1)

    def cuProfilerStart(self):
        self.is_profiling = True

    def cuProfilerStop(self):
        self.is_profiling = False

    def cuCtxGetDevice(self, out):
        put(out, c_int, 0)

    def cuCtxSetCurrent(self, context):
        return 0

    def cuDeviceGetName(self, out, length, device):
        put_text(out, b"Scripted GPU")

    def cuDeviceGetPCIBusId(self, out, length, device):
        put_text(out, b"0000:00:00.0")

    def cuDeviceTotalMem(self, out, device):
        put(out, c_size_t, 2**30)

    def cuDeviceGetAttribute(self, out, attribute, device):
        put(out, c_int, DEVICE_ATTRIBUTES[c_int(attribute).value])

    def cuFuncGetAttribute(self, out, attribute, function):
        spills = is_built_with(self.functions[function - 1], self.script.spills_with)
        limit = self.shared_limits.get(function, USUAL_SHARED_BYTES)
        attributes = FUNCTION_ATTRIBUTES | {3: 16 * spills, MAX_DYNAMIC_SHARED_BYTES: limit}
        put(out, c_int, attributes[c_int(attribute).value])

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, out, function, threads, shared):
        is_crowded = is_built_with(self.functions[function - 1], self.script.crowded_with)
        put(out, c_int, BLOCKS_PER_SM - is_crowded)

    def cuFuncSetAttribute(self, function, attribute, value):
        attribute, value = c_int(attribute).value, c_int(value).value
        if attribute == MAX_DYNAMIC_SHARED_BYTES and value <= MOST_SHARED_BYTES:
            self.shared_limits[function] = value
        elif attribute == PREFERRED_CARVEOUT and -1 <= value <= 100:
            self.carveouts[self.functions[function - 1].name] = value
        elif (attribute, value) == (NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1):
            self.large_clusters_allowed.add(function)
        else:
            return INVALID_VALUE
        return 0

    def cuOccupancyMaxActiveClusters(self, out, function, address):
        config, kernel = LaunchConfig.from_address(address), self.functions[function - 1]
        if config.block[0] != kernel.threads or config.grid[0] % kernel.cluster_blocks:
            return INVALID_VALUE
        put(out, c_int, 1)
        return 0 if self._takes_cluster(function) else INVALID_CLUSTER_SIZE

    def _takes_cluster(self, function):
        largest = self.script.largest_cluster if function in self.large_clusters_allowed else 8
        return self.functions[function - 1].cluster_blocks <= largest

    def cuStreamCreate(self, out, flags):
        self.streams += 1
        put(out, c_void_p, 0x100 + self.streams)
        return 0 if c_uint(flags).value == 1 else NOT_SUPPORTED  # non-blocking

    def cuEventCreate(self, out, flags):
        self.events.append(0.0)
        if c_uint(flags).value == 2:
            self.untimed_events.add(len(self.events))
        put(out, c_void_p, len(self.events))

    def cuMemHostAlloc(self, out, nbytes, flags):
        put(out, c_void_p, ctypes.addressof(self.host_flags))

    def cuMemHostGetDevicePointer(self, out, host, flags):
        put(out, c_void_p, host)


# Hidden, or `compare` would take the driver for the state of a callable that mentions it.
_installed = hidden()


def installed_driver():
    """The bindings look functions up once, so a process has one."""
    if not _installed():
        from standin_graphs import DecidingDriver

        with tempfile.TemporaryDirectory() as folder:
            install(DecidingDriver(), Path(folder))
    return _installed()[0]


def unversioned(name):
    return re.sub(r"_v\d$", "", name)


def install(driver, folder):
    """Builds the shim in the folder, and loads it as libcuda.so.1."""
    path = folder / "libcuda.so.1"
    command = ["g++", "-xc", SHIM, "-I", folder, "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    subprocess.run([*command, "-o", path], check=True)
    driver.shim = shim = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)

    @ctypes.CFUNCTYPE(c_int, c_char_p, c_void_p)
    def resolve(name, out):
        name = unversioned(name.decode())
        function = shim.cuGetProcAddress_v2 if name == "cuGetProcAddress" else driver.callback(name)
        put(out, c_void_p, ctypes.cast(function, c_void_p).value)
        return 0

    driver.resolve = resolve  # keeps the callback alive
    c_void_p.in_dll(shim, "resolve").value = ctypes.cast(resolve, c_void_p).value
    _installed().append(driver)
    return driver


def scripted_device(script, kernels=KERNELS):
    from bench.devices.cuda.device import CudaDevice
    from bench.devices.selection import open_gpu

    driver = installed_driver()
    driver.start(script, kernels)
    return CudaDevice(open_gpu(0), driver, driver.callback("clock_gettime"))
