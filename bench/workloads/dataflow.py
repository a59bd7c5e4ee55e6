"""The plan for `dataflow`: its list of jobs, in the order that the GPU should start them."""

from dataclasses import dataclass

import numpy as np

from bench.plan import Array, Buffer, Capacity, Intermediate, Kernel, Launch, Module, Plan
from bench.records.traces import empty_stamps
from bench.workloads.cases import TILE, ceil_div
from bench.workloads.layout import Layout, starts_of

# The most words that a warp merges for its B: two a lane, which it can poll at once.
_FAN_IN = 64

# Mirrors `Job` in dataflow.cu.
_JOB = np.dtype(
    [
        ("row_start", "i8"),
        ("row_length", "i4"),
        ("row", "i4"),
        ("first_tile", "i4"),
        ("tile", "i4"),
        ("reduces", "?"),
        ("writes", "?"),
        ("group_shift", "u1"),
        ("last_parity", "u4"),
    ],
    align=True,
)


@dataclass(frozen=True)
class DataflowConfig:
    warps: int = 4
    blocks_per_sm: int = 8
    patience: int = 100
    stream_loads: int = 0
    stream_stores: int = 0
    whole: bool = True
    extra: tuple = ()


def dataflow(
    layout: Layout, capacity: Capacity, traced: bool = False, config: DataflowConfig | None = None
) -> Plan:
    config = config or DataflowConfig()

    def kernel_for(whole_tiles: bool) -> Kernel:
        module = Module.of(
            "dataflow.cu",
            TILE=TILE,
            THREADS=32 * config.warps,
            BLOCKS_PER_SM=config.blocks_per_sm,
            PATIENCE=config.patience,
            STREAM_LOADS=config.stream_loads,
            STREAM_STORES=config.stream_stores,
            ALIGNED=not np.any(layout.row_lengths % 4),
            WHOLE_TILES=whole_tiles,
            TRACED=traced,
            **dict(config.extra),
        )
        return Kernel(module, "dataflow", 32 * config.warps)

    kernel = kernel_for(whole_tiles=config.whole and layout.elements == layout.tiles * TILE)
    # A row need not start where a block does, which can cost it all but one warp of a block.
    holdable = (capacity.blocks_per_sm(kernel) * capacity.sms - 1) * config.warps + 1
    jobs = _schedule(layout, holdable)
    if len(jobs) > layout.tiles:
        kernel = kernel_for(whole_tiles=False)

    tile_words, group_words = (Buffer.holding(np.zeros(layout.tiles, np.uint64)) for _ in range(2))
    stamps = Buffer.holding(empty_stamps(layout.tiles)) if traced else None
    arguments = (layout.input, layout.output, Buffer.holding(jobs), np.int32(len(jobs)))
    launch = Launch(
        kernel, ceil_div(len(jobs), config.warps), (*arguments, tile_words, group_words, stamps)
    )
    intermediates = (
        Intermediate("tile_max", tile_words, lambda words: words.view(np.float32)[0::2]),
        Intermediate("tile_sum", tile_words, lambda words: np.abs(words.view(np.float32)[1::2])),
    )
    return Plan((launch,), intermediates, stamps)


def _schedule(layout: Layout, holdable: int) -> Array:
    """A row's last `holdable` tiles wait in registers; any before them get a second job.

    Those second jobs go backwards, to start with the tiles likeliest to be still in L2.
    """
    surplus_of_row = np.maximum(layout.row_tiles - holdable, 0)
    jobs_of_row = layout.row_tiles + surplus_of_row
    rows = np.repeat(np.arange(layout.rows), jobs_of_row)
    turn = np.arange(len(rows)) - starts_of(jobs_of_row)[rows]

    jobs = np.zeros(len(rows), _JOB)
    jobs["row"] = rows
    jobs["row_start"] = layout.row_starts[rows]
    jobs["row_length"] = layout.row_lengths[rows]
    jobs["first_tile"] = layout.first_tiles[rows]
    jobs["reduces"] = turn < layout.row_tiles[rows]
    jobs["writes"] = turn >= surplus_of_row[rows]
    _, group_shifts = np.frexp((layout.row_tiles - 1) // _FAN_IN)  # the bit length
    jobs["group_shift"] = group_shifts[rows]
    jobs["tile"] = np.where(jobs["reduces"], turn, jobs_of_row[rows] - 1 - turn)
    return jobs
