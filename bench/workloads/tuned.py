"""The plan for `tuned`: how many threads hold a row, and how many vectors each."""

from dataclasses import dataclass

import numpy as np

from bench.plan import Capacity, Kernel, Launch, Module, Plan
from bench.workloads.cases import ceil_div
from bench.workloads.dataflow import dataflow
from bench.workloads.layout import Layout

_WIDEST_IN_A_BLOCK = 32768


@dataclass(frozen=True)
class TunedConfig:
    lanes: int
    threads: int
    stream_loads: int = 0
    stream_stores: int = 0


def tuned(layout: Layout, capacity: Capacity, config: TunedConfig | None = None) -> Plan:
    cols = int(layout.row_lengths[0])
    if cols > _WIDEST_IN_A_BLOCK:
        return dataflow(layout, capacity)
    config = config or _default_config(layout.rows, cols, capacity)
    module = Module.of(
        "tuned.cu",
        COLS=cols,
        LANES=config.lanes,
        VECTORS=max(1, ceil_div(cols // 4, config.lanes)),
        THREADS=config.threads,
        STREAM_LOADS=config.stream_loads,
        STREAM_STORES=config.stream_stores,
    )
    blocks = ceil_div(layout.rows, config.threads // config.lanes)
    arguments = (layout.input, layout.output, np.int32(layout.rows))
    return Plan((Launch(Kernel(module, "tuned", config.threads), blocks, arguments),))


def _default_config(rows: int, cols: int, capacity: Capacity) -> TunedConfig:
    lanes = min(1024, 1 << (max(1, ceil_div(cols // 4, 4)) - 1).bit_length())
    return TunedConfig(lanes, lanes if lanes > 32 else 128)
