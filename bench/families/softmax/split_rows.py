"""Candidates for `tuned` that split each of a few long rows over many SMs: see split_rows.cu."""

from collections.abc import Iterator

import numpy as np

from bench.families.cache_hints import hint_defines
from bench.families.sizes import ceil_div
from bench.families.softmax.cases import TILE
from bench.families.softmax.configs import fits_in_registers
from bench.families.softmax.dataflow import PATIENCE
from bench.families.softmax.layout import Layout
from bench.model.plan import Buffer, Capacity, Kernel, Launch, Plan
from bench.model.variant import Config

_SHORTEST_ROW = 8192
# Parts start at multiples of this many elements, so that few cache lines belong to two.
_PART_STEP = 64


def split_rows(
    layout: Layout, capacity: Capacity, config: Config, patience: int = PATIENCE
) -> Plan:
    threads, part = config["threads"], config["part"]
    blocks = layout.rows * ceil_div(layout.cols, part)
    module = layout.module(
        "split_rows.cu",
        COLS=layout.cols,
        PART=part,
        THREADS=threads,
        LANES=threads,
        VECTORS=ceil_div(part, threads * layout.element.per_vector),
        BLOCKS_PER_SM=ceil_div(blocks, capacity.sms),
        PATIENCE=patience,
        **hint_defines(config),
    )
    words, parities = (Buffer.holding(np.zeros(blocks, dtype)) for dtype in (np.uint64, np.uint32))
    arguments = (layout.input, layout.output, words, parities)
    return Plan((Launch(Kernel(module, "split_rows", threads), blocks, arguments),))


def split_shapes(layout: Layout, capacity: Capacity) -> Iterator[Config]:
    """Every block must be resident at once, or its row would wait and then be read again."""
    for blocks in (capacity.sms, capacity.sms // 2, 2 * capacity.sms, 4 * capacity.sms):
        parts = min(blocks // layout.rows, layout.cols // TILE)
        if layout.cols < _SHORTEST_ROW or parts < 2:
            continue
        part = _PART_STEP * ceil_div(layout.cols, _PART_STEP * parts)
        blocks_per_sm = ceil_div(layout.rows * ceil_div(layout.cols, part), capacity.sms)
        for values in (16, 8, 40):
            # A warp polls up to 64 parts, so there must be a thread for every two.
            threads = 32 * max(2, ceil_div(part, 32 * values), ceil_div(parts, 64))
            if fits_in_registers(ceil_div(part, threads), threads, blocks_per_sm):
                yield {"part": part, "threads": threads}
