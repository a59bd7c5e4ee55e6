"""Measures the device memory that stays set aside for as long as a graph lives."""

import sys
from collections.abc import Callable

from cuda.bindings import driver as cu

from bench.comparison.user_stream import Capture
from bench.devices.cuda.driver import checked

_PEAK_OF_GRAPHS = cu.CUgraphMem_attribute.CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH


def bytes_in_pools(capture: Capture) -> int:
    """Count whole segments, since nothing outside the graph can use their free parts."""
    in_cupy = sum(int(block.size) for block in capture.cupy_blocks)
    # PyTorch's other backend has no pools, and allocates with nodes of the graph.
    if not capture.torch_graph or sys.modules["torch"].cuda.get_allocator_backend() != "native":
        return in_cupy
    pool, segments = tuple(capture.torch_graph.pool()), sys.modules["torch"].cuda.memory_snapshot()
    own = (each for each in segments if tuple(each["segment_pool_id"]) == pool)
    return in_cupy + sum(int(each["total_size"]) for each in own)


def bytes_in_nodes(replay: Callable[[], object]) -> int | None:
    """Return what the graph's own nodes allocate, or None if the driver will not say.

    The driver keeps one high-water mark for all graphs, so that is set back first.
    """
    gpu = checked(cu.cuCtxGetDevice())
    (cannot_trim,) = cu.cuDeviceGraphMemTrim(gpu)
    if cannot_trim:
        return None
    checked(cu.cuDeviceSetGraphMemAttribute(gpu, _PEAK_OF_GRAPHS, cu.cuuint64_t(0)))
    replay()
    return int(checked(cu.cuDeviceGetGraphMemAttribute(gpu, _PEAK_OF_GRAPHS)))
