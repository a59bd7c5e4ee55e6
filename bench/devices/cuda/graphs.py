"""What is in a captured graph."""

import ctypes
import os
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from bench.devices.cuda.calls import call_table, submit
from bench.devices.cuda.driver import checked, entry_point, native_calls
from bench.devices.cuda.launching import Call, Geometry, launch_call
from bench.errors import UnsupportedError
from bench.model.plan import Start

EDGE_DATA_SINCE = 12030
# The third byte of CUgraphEdgeData, for a programmatic dependent launch.
_EDGE_TYPE, _PROGRAMMATIC = 2, 1
_IDLE_KINDS = {"EMPTY", "WAIT_EVENT", "EVENT_RECORD", "MEM_ALLOC", "MEM_FREE"}


class Graph:
    """A view of a graph, which does not own the graph's handle."""

    def __init__(self, handle: int) -> None:
        self.handle = handle
        self.node_count: int = checked(cu.cuGraphGetNodes(handle))[1]

    @cached_property
    def nodes(self) -> list[int]:
        """The nodes come in no particular order."""
        if not self.node_count:
            return []
        return list(map(int, checked(cu.cuGraphGetNodes(self.handle, self.node_count))[0]))

    @property
    def does_work(self) -> bool:
        return not _IDLE_KINDS.issuperset(self._kinds.values())

    @property
    def allocates(self) -> bool:
        """A graph that allocates memory can have only one instance at a time."""
        return not {"MEM_ALLOC", "MEM_FREE"}.isdisjoint(self._kinds.values())

    @property
    def has_conditions(self) -> bool:
        return "CONDITIONAL" in self._kinds.values()

    @property
    def programmatic_edges(self) -> int:
        """An older driver cannot put them into a graph."""
        has_edge_data = checked(cu.cuDriverGetVersion()) >= EDGE_DATA_SINCE
        return sum(self._edges()[2]) if has_edge_data else 0

    def dot(self) -> str:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "graph.dot")
            checked(cu.cuGraphDebugDotPrint(self.handle, bytes(path), 0))
            return path.read_text("utf-8")

    def pageable_copy(self) -> str | None:
        """Return "to" or "from" if the graph copies with host memory that CUDA does not know."""
        for node in (node for node, kind in self._kinds.items() if kind == "MEMCPY"):
            copy = checked(cu.cuGraphMemcpyNodeGetParams(node))
            if _is_pageable(copy.dstMemoryType, copy.dstHost, copy.dstDevice):
                return "to"
            if _is_pageable(copy.srcMemoryType, copy.srcHost, copy.srcDevice):
                return "from"
        return None

    def host_function_libraries(self) -> list[str]:
        """Return the file that holds the function of each host node."""
        nodes = (node for node, kind in self._kinds.items() if kind == "HOST")
        return [_library_of(int(checked(cu.cuGraphHostNodeGetParams(each)).fn)) for each in nodes]

    def as_launches(self, stream: int) -> list[Call]:
        """Return a chain of kernels as stream launches, which are valid while the graph is."""
        if set(self._kinds.values()) != {"KERNEL"}:
            raise UnsupportedError("the graph holds more than kernels")
        sources, targets, is_dependent = self._edges()
        following = dict(zip(sources, targets, strict=True))
        if not len(following) == len(set(targets)) == len(sources) == self.node_count - 1:
            raise UnsupportedError("the graph forks")
        chain = [*set(self.nodes) - set(targets)]
        while chain[-1] in following:
            chain.append(following[chain[-1]])
        dependents = {node for node, is_one in zip(targets, is_dependent, strict=True) if is_one}
        return [_relaunch(node, stream, node in dependents) for node in chain]

    @cached_property
    def _kinds(self) -> dict[int, str]:
        return {
            node: checked(cu.cuGraphNodeGetType(node)).name.removeprefix("CU_GRAPH_NODE_TYPE_")
            for node in self.nodes
        }

    def _edges(self, room: int = 0) -> tuple[list[int], list[int], list[bool]]:
        """Call the driver directly, since CUDA 12's and 13's bindings name the call differently."""
        if checked(cu.cuDriverGetVersion()) < EDGE_DATA_SINCE:
            raise UnsupportedError("reading a graph's edges needs a driver for CUDA 12.3")
        # There is room for one more edge than a chain has. If that fills, there may be more.
        room = room or max(1, self.node_count)
        ends, data = np.zeros((2, room), np.uint64), np.zeros((room, 8), np.uint8)
        count = np.array([room], np.uint64)
        pointers = (each.ctypes.data for each in (*ends, data, count))
        with native_calls():
            get_edges = entry_point("cuGraphGetEdges", EDGE_DATA_SINCE)
            submit(call_table([(get_edges, self.handle, *pointers)]), 1)
        if count[0] >= room:
            return self._edges(8 * room)
        sources, targets = ends[:, : int(count[0])].tolist()
        return sources, targets, (data[: len(sources), _EDGE_TYPE] == _PROGRAMMATIC).tolist()


def _library_of(address: int) -> str:
    found = (ctypes.c_char_p * 4)()  # a Dl_info, whose first member is the file's name
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), found)
    return os.fsdecode(found[0] or b"")


def _is_pageable(kind: Any, on_host: Any, on_device: Any) -> bool:
    types = cu.CUmemorytype
    if kind not in (types.CU_MEMORYTYPE_HOST, types.CU_MEMORYTYPE_UNIFIED):
        return False
    address = int(on_host if kind == types.CU_MEMORYTYPE_HOST else on_device)
    attribute = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
    status, found = cu.cuPointerGetAttribute(attribute, address)
    return bool(status or not found)


def _relaunch(node: int, stream: int, is_dependent: bool) -> Call:
    def attribute(name: str) -> Any:
        """Return None if this GPU has no such attribute."""
        key = getattr(cu.CUkernelNodeAttrID, f"CU_LAUNCH_ATTRIBUTE_{name}")
        status, value = cu.cuGraphKernelNodeGetAttribute(node, key)
        return None if status else value

    kernel = checked(cu.cuGraphKernelNodeGetParams(node))
    cooperation, clustering = attribute("COOPERATIVE"), attribute("CLUSTER_DIMENSION")
    size = clustering and clustering.clusterDim
    geometry = Geometry(
        (kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ),
        (kernel.blockDimX, kernel.blockDimY, kernel.blockDimZ),
        kernel.sharedMemBytes,
        # A plain kernel's cluster may be reported as zeros or as one block. Neither needs a size.
        cluster=(size.x, size.y, size.z) if size and size.x * size.y * size.z > 1 else None,
    )
    starts: list[Start] = ["dependent"] if is_dependent else []
    if cooperation and cooperation.cooperative:
        starts.append("cooperative")
    # A launch takes a CUkernel in place of a CUfunction.
    function = int(kernel.func) or int(kernel.kern)
    return launch_call(
        function, geometry, stream, starts, int(kernel.kernelParams), int(kernel.extra)
    )
