"""The stand-in driver's WHILE nodes and launches from the device.

It refuses what cuda.h and the programming guide forbid. What they leave undefined, and a loop that
does not end, is an error of the next sync.
"""

import ctypes
from ctypes import c_int, c_uint, c_uint64, c_void_p
from dataclasses import dataclass

from standin import (
    INVALID_VALUE,
    KERNEL_NODE,
    MEMCPY_NODE,
    NOT_SUPPORTED,
    Driver,
    Node,
    put,
)

from bench.devices.emulator.native import RunSettings
from bench.model.plan import Buffer, Kernel, Module
from bench.model.repeat import LOOP_KERNELS

CONDITIONAL_NODE, WHILE, ASSIGN_DEFAULT = 13, 1, 1
AUTO_FREE, DEVICE_LAUNCH = 1, 4
LAUNCH_FAILED, CONTEXT = 719, 1
MOST_PASSES = 2000
CONDITIONAL = Kernel(Module("conditional"), "conditional", 1)


@dataclass
class Condition:
    graph: list
    # None: the value is undefined until a kernel sets it.
    default: int | None
    value: int | None = None
    node: Node | None = None


def nodes_within(graph):
    for node in graph:
        yield node
        yield from nodes_within(getattr(node, "body", ()))


class DecidingDriver(Driver):
    def start(self, *given):
        super().start(*given)
        self.conditions, self.host_words = {}, []
        # By their handles, the instances that were made for launch from the device.
        self.device_graphs = {}
        self.capturing_into = self.violation = None
        self.current_graph = self.launched_graph = 0

    def launches_graphs(self, node):
        path = self.kernels / node.kernel.module.file
        return path.is_file() and "tail_launch(" in path.read_text()

    def refusal(self, name):
        return self.script.refuses.get(name, 0)

    # Building.

    def cuCtxGetCurrent(self, out):
        put(out, c_void_p, CONTEXT)

    def cuGraphConditionalHandleCreate(self, out, graph, context, default, flags):
        if context != CONTEXT or flags not in (0, ASSIGN_DEFAULT):
            return INVALID_VALUE
        handle = 2**40 + len(self.conditions)
        self.conditions[handle] = Condition(self.graphs[graph - 1], default if flags else None)
        put(out, c_uint64, handle)
        return self.refusal("cuGraphConditionalHandleCreate")

    def cuGraphAddNode(self, out, graph, before, edge_data, count, address):
        """The bindings read the parameters, so that our own layout is held to CUDA's."""
        from cuda.bindings import driver as cu

        parameters, nodes = cu.CUgraphNodeParams(_ptr=address), self.graphs[graph - 1]
        given, words = parameters.conditional, (c_uint64 * 32).from_address(address)
        condition = self.conditions.get(int(given.handle))
        after = [self.nodes[each - 1] for each in (c_uint64 * count).from_address(before)]
        if (
            (words[0], int(given.type), given.size) != (CONDITIONAL_NODE, WHILE, 1)
            or any([words[1], *words[6:]])
            or int(given.ctx) != CONTEXT
            or not (condition and condition.graph is nodes and condition.node is None)
            or not set(after) <= set(nodes)
        ):
            return INVALID_VALUE
        node = condition.node = Node(CONDITIONAL, kind=CONDITIONAL_NODE, after=after)
        node.condition, node.body = condition, []
        nodes.append(node)
        self.graphs.append(node.body)
        node.bodies = c_uint64(len(self.graphs))
        words[4] = ctypes.addressof(node.bodies)
        put(out, c_void_p, self.handle_of(node))
        return self.refusal("cuGraphAddNode")

    def cuStreamBeginCaptureToGraph(self, stream, graph, before, edge_data, count, mode):
        after = [self.nodes[each - 1] for each in (c_uint64 * count).from_address(before)]
        if edge_data or not set(after) <= set(self.graphs[graph - 1]):
            return INVALID_VALUE
        if status := self.cuStreamBeginCapture(stream, mode):
            return status
        self.capture.tails[stream] = after
        self.capturing_into = graph
        return 0

    def cuStreamEndCapture(self, stream, out):
        into, self.capturing_into = self.capturing_into, None
        status = super().cuStreamEndCapture(stream, out)
        if into and not status:
            self.graphs[into - 1] += self.graphs.pop()
            put(out, c_void_p, into)
        return status

    def cuGraphInstantiateWithFlags(self, out, graph, flags):
        nodes = self.graphs[graph - 1]
        in_bodies = set(nodes_within(nodes)) - set(nodes)
        kinds = {node.kind for node in nodes}
        if CONDITIONAL_NODE in kinds and any(each.graph is nodes for each in self.instances):
            return NOT_SUPPORTED
        if (
            any(each.graph is nodes and not each.node for each in self.conditions.values())
            or {node.kind for node in in_bodies} - {KERNEL_NODE, MEMCPY_NODE, CONDITIONAL_NODE}
            or any(map(self.launches_graphs, in_bodies))
        ):
            return INVALID_VALUE
        if not flags & DEVICE_LAUNCH:
            return super().cuGraphInstantiateWithFlags(out, graph, flags)
        if flags & AUTO_FREE or not nodes or kinds - {KERNEL_NODE, MEMCPY_NODE}:
            return INVALID_VALUE
        super().cuGraphInstantiateWithFlags(out, graph, 0)
        self.device_graphs[len(self.instances)] = self.instances[-1]
        return self.refusal("device launch")

    def cuGraphDebugDotPrint(self, graph, path, flags):
        self.graphs.append(list(nodes_within(self.graphs[graph - 1])))
        super().cuGraphDebugDotPrint(len(self.graphs), path, flags)
        self.graphs.pop()

    def cuMemHostAlloc(self, out, nbytes, flags):
        """The first is the gate's."""
        # Kernels can reach only the memory that the emulator knows of.
        word = c_uint.from_address(self.memory.add_array(Buffer.empty("u4", 1)))
        self.host_words.append(word if self.host_words else self.host_flags)
        put(out, c_void_p, ctypes.addressof(self.host_words[-1]))
        return 0 if c_int(flags).value == 2 else INVALID_VALUE  # mapped for the device

    def cuMemFreeHost(self, address):
        return 0

    # Running.

    def submit(self, stream, node):
        if not self.is_capturing(stream) and self.launches_graphs(node):
            return NOT_SUPPORTED
        return super().submit(stream, node)

    def cuGraphLaunch(self, executable, stream):
        queued = [getattr(work, "graph", None) for *_, work in self.queue]
        instance = self.device_graphs.get(executable)
        if instance and any(instance.graph is each for each in queued):
            self.violation = "the host launched a graph that the device may be launching"
        return super().cuGraphLaunch(executable, stream)

    def cuStreamQuery(self, stream):
        """Kernels run only when the host waits, so a host that polls is answered from here."""
        return self.cuStreamSynchronize(stream)

    def cuStreamSynchronize(self, stream):
        return super().cuStreamSynchronize(stream) or (LAUNCH_FAILED if self.violation else 0)

    def _run_graph(self, instance, start, is_batch):
        for condition in self.conditions.values():
            if condition.graph is instance.graph:
                condition.value = condition.default
        # Only a graph for launch from the device knows its own handle.
        own = (
            handle for handle, each in self.device_graphs.items() if each.graph is instance.graph
        )
        self.current_graph = next(own, 0)
        for _ in range(MOST_PASSES):
            self.launched_graph = 0
            start = super()._run_graph(instance, start, is_batch)
            self.current_graph = self.launched_graph
            if not self.launched_graph:
                return start
            instance = self.device_graphs[self.launched_graph]
            start += self.script.tail_launch_ns
        self.violation = "the tail launches do not end"
        return start

    def _run(self, node, is_batch):
        if node.kind == CONDITIONAL_NODE:
            return self._run_while(node)
        if not (node.kernel.module.file.startswith("loop/") or self._is_in_users_loop(node)):
            return super()._run(node, is_batch)
        calls = self.graph_calls = RunSettings(
            current_graph=self.current_graph, uploaded_graph=self._uploaded_target(node)
        )
        # How much more will run depends on what this computes, so it runs in a batch too.
        nanoseconds = super()._run(node, is_batch=False)
        self.launched_graph = calls.launched_graph or self.launched_graph
        if calls.condition in self.conditions:
            self.conditions[calls.condition].value = calls.condition_value
        elif calls.condition:
            self.violation = "a kernel set a condition that does not exist"
        return nanoseconds

    def _is_in_users_loop(self, node):
        """Any of a user's kernels may be, once such a loop has been loaded."""
        module = node.kernel.module
        has_loop = any(each.module.file == LOOP_KERNELS for each in self.functions)
        return has_loop and (module.is_users or module.file.startswith("own/"))

    def _uploaded_target(self, node):
        """The graph that the kernel would launch, if the device may launch it."""
        if not self.launches_graphs(node):
            return 0
        last_argument = c_uint64.from_address(node.arguments + 16).value
        handle = c_uint64.from_address(last_argument).value or self.current_graph
        instance = self.device_graphs.get(handle)
        is_ready = instance and instance.is_uploaded and not self.refusal("tail launch")
        return handle if is_ready else 0

    def _run_while(self, node):
        nanoseconds = 0
        for _ in range(MOST_PASSES):
            if node.condition.value is None:
                self.violation = "a WHILE node read a condition that nothing has set"
            if not node.condition.value:
                return nanoseconds
            nanoseconds += self.script.while_ns + sum(self._run(each, False) for each in node.body)
        self.violation = "the WHILE node does not end"
        return nanoseconds
