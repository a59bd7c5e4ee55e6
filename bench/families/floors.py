"""Plans for the floors that every case is timed beside."""

import numpy as np

from bench.families.softmax.cases import ceil_div
from bench.families.softmax.configs import fits_in_l2, hint_defines, with_hints
from bench.families.softmax.layout import Layout
from bench.model.plan import Capacity, Kernel, Launch, Module, Plan
from bench.records.summary import Config


def empty(layout: object, capacity: Capacity) -> Plan:
    return Plan((Launch(Kernel(Module.of("empty.cu"), "empty", 32), 1),))


def copy(layout: Layout, capacity: Capacity, config: Config) -> Plan:
    threads, vectors, nbytes = config["threads"], config["vectors"], layout.input.nbytes
    module = Module.of("copy.cu", THREADS=threads, VECTORS=vectors, **hint_defines(config))
    arguments = (layout.input, layout.output, np.int64(nbytes))
    blocks = ceil_div(nbytes, 16 * threads * vectors)
    return Plan((Launch(Kernel(module, "copy", threads), blocks, arguments),))


def copy_configs(layout: Layout, capacity: Capacity) -> list[Config]:
    # Within one wave of blocks, spreading the data matters most; beyond L2, short-lived blocks do.
    if layout.input.nbytes <= 6 * 16 * 256 * capacity.sms:
        default = (256, 1)
    else:
        default = (512, 2 if fits_in_l2(layout, capacity) else 1)
    others = [(threads, vectors) for threads in (128, 256, 512) for vectors in (1, 2, 4)]
    shapes = ({"threads": threads, "vectors": vectors} for threads, vectors in (default, *others))
    return with_hints(shapes, layout, capacity)
