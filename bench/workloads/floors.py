"""Plans for the floors that every case is timed beside."""

import numpy as np

from bench.plan import Capacity, Kernel, Launch, Module, Plan
from bench.workloads.cases import ceil_div
from bench.workloads.layout import Layout


def empty(layout: Layout, capacity: Capacity) -> Plan:
    return Plan((Launch(Kernel(Module.of("empty.cu"), "empty", 32), 1),))


def copy(layout: Layout, capacity: Capacity, threads=256, vectors=2, loads=0, stores=0) -> Plan:
    module = Module.of(
        "copy.cu", THREADS=threads, VECTORS=vectors, STREAM_LOADS=loads, STREAM_STORES=stores
    )
    blocks = ceil_div(layout.elements, 4 * threads * vectors)
    arguments = (layout.input, layout.output, np.int64(layout.elements))
    return Plan((Launch(Kernel(module, "copy", threads), blocks, arguments),))
