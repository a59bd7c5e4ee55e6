"""Plans for chains, whose kernels do no work so that only launching is timed, and their check."""

import numpy as np

from bench.errors import CheckError, UnsupportedError
from bench.model.plan import HOPPER, Array, Buffer, Capacity, Kernel, Launch, Module, Plan
from bench.records.family_keys import ChainShape

_UNWRITTEN = np.iinfo(np.uint64).max  # the poison


class Links:
    """A chain, and the buffer in which its kernels leave their start and end."""

    def __init__(self, shape: ChainShape) -> None:
        self.shape = shape
        self.spans = Buffer.empty(np.uint64, 2 * shape.nodes)

    def check(self, spans: Array) -> None:
        if len(missing := unwritten(spans)):
            raise CheckError(f"kernel {missing[0]} (counting from 0) did not run")
        starts, ends, step = spans[0::2], spans[1::2], self.shape.streams
        if len(short := np.flatnonzero(ends < starts + np.uint64(self.shape.spin_ns))):
            raise CheckError(f"kernel {short[0]} spun for less than {self.shape.spin_ns:,} ns")
        if len(early := np.flatnonzero(starts[step:] < ends[:-step])):
            raise CheckError(f"kernel {early[0] + step} started before kernel {early[0]} ended")


def unwritten(spans: Array) -> Array:
    return np.flatnonzero(spans[1::2] == _UNWRITTEN)


def native(links: Links, capacity: Capacity, dependent: bool = False) -> Plan:
    shape = links.shape
    kernel = Kernel(Module.of("chain/chain.cu", DEPENDENT_LAUNCH=dependent), "chain", 1)
    launches = (
        Launch(
            kernel,
            1,
            (links.spans, np.int32(link), np.uint64(shape.spin_ns)),
            # Never a stream's first: a batch would overlap invocations, as graphs cannot.
            start="dependent" if dependent and link >= shape.streams else "ordinary",
            stream=link % shape.streams,
        )
        for link in range(shape.nodes)
    )
    return Plan(tuple(launches))


def native_pdl(links: Links, capacity: Capacity) -> Plan:
    if capacity.architecture < HOPPER:
        raise UnsupportedError(f"programmatic dependent launch needs sm_{HOPPER} or later")
    return native(links, capacity, dependent=True)


def cupy(links: Links, capacity: Capacity) -> Plan:
    return Plan(native(links, capacity).steps, through_cupy=True)
