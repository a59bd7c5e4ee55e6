"""Plans for the floors that every case is timed beside."""

import numpy as np

from bench.plan import Capacity, Kernel, Launch, Module, Plan
from bench.workloads.cases import ceil_div
from bench.workloads.hints import cache_hints, fits_in_l2
from bench.workloads.layout import Layout


def empty(layout: Layout, capacity: Capacity) -> Plan:
    return Plan((Launch(Kernel(Module.of("empty.cu"), "empty", 32), 1),))


def copy(layout: Layout, capacity: Capacity) -> Plan:
    # Up to a block an SM, spreading the data matters most; beyond L2, short-lived blocks do.
    is_tiny = layout.elements <= 4 * 256 * capacity.sms
    threads = 256 if is_tiny else 512
    vectors = 2 if fits_in_l2(layout, capacity) and not is_tiny else 1
    module = Module.of("copy.cu", THREADS=threads, VECTORS=vectors, **cache_hints(layout, capacity))
    blocks = ceil_div(layout.elements, 4 * threads * vectors)
    arguments = (layout.input, layout.output, np.int64(layout.elements))
    return Plan((Launch(Kernel(module, "copy", threads), blocks, arguments),))
