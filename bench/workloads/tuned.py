"""The plan for `tuned`: how many threads hold a row, and how many vectors each."""

import numpy as np

from bench.plan import Capacity, Kernel, Launch, Module, Plan
from bench.workloads.cases import ceil_div
from bench.workloads.dataflow import dataflow
from bench.workloads.hints import cache_hints, fits_in_l2
from bench.workloads.layout import Layout

_WIDEST_IN_A_BLOCK = 32768
# Past this, a few rows are faster in tiles, which spread over more SMs.
_WIDEST_OF_FEW_ROWS = 8192


def tuned(layout: Layout, capacity: Capacity) -> Plan:
    cols = int(layout.row_lengths[0])
    if cols > (_WIDEST_IN_A_BLOCK if layout.rows >= capacity.sms else _WIDEST_OF_FEW_ROWS):
        return dataflow(layout, capacity)
    vectors = max(1, cols // 4)
    lanes = _lanes(vectors, 2 if vectors <= 256 or fits_in_l2(layout, capacity) else 8)
    threads = lanes if lanes > 32 else 256 if layout.rows * lanes > 256 * capacity.sms else 64
    module = Module.of(
        "tuned.cu",
        COLS=cols,
        LANES=lanes,
        VECTORS=ceil_div(vectors, lanes),
        THREADS=threads,
        **cache_hints(layout, capacity),
    )
    blocks = ceil_div(layout.rows, threads // lanes)
    arguments = (layout.input, layout.output, np.int32(layout.rows))
    return Plan((Launch(Kernel(module, "tuned", threads), blocks, arguments),))


def _lanes(vectors: int, vectors_a_lane: int) -> int:
    """A power of two within a warp, or whole warps. Two lanes fill a 32-byte memory sector."""
    lanes = max(ceil_div(vectors, vectors_a_lane), min(vectors, 2))
    return 1 << (lanes - 1).bit_length() if lanes <= 32 else min(1024, 32 * ceil_div(lanes, 32))
