"""The plan for `dataflow`: its list of jobs, in the order that the GPU should start them."""

import numpy as np

from bench.families.cache_hints import fits_in_l2, hint_defines, with_hints
from bench.families.sizes import ceil_div
from bench.families.softmax.cases import TILE
from bench.families.softmax.layout import REPEATABLE, starts_of
from bench.families.softmax.problem import SoftmaxProblem
from bench.model.plan import Array, Buffer, Capacity, Intermediate, Kernel, Launch, Plan
from bench.model.variant import Config

# The most words that a warp merges for its B: two a lane, which it can poll at once.
_FAN_IN = 64

# Mirrors `Job` in job.cuh.
_JOB = np.dtype(
    [
        ("row_start", "i8"),
        ("row_length", "i4"),
        ("row", "i4"),
        ("first_tile", "i4"),
        ("tile", "i4"),
        ("reduces", "?"),
        ("writes", "?"),
        ("row_is_in_block", "?"),
        ("group_shift", "u1"),
        ("merging_warp", "u1"),
        ("last_parity", "u1"),
    ],
    align=True,
)


# Polls before a warp stands in: tens of microseconds, far longer than a resident producer takes.
PATIENCE = 100


def dataflow(
    layout: SoftmaxProblem,
    capacity: Capacity,
    config: Config,
    traced: bool = False,
    patience: int = PATIENCE,
) -> Plan:
    warps, blocks_per_sm = config["warps"], config["blocks_per_sm"]
    # The launch bounds make room for that many blocks. A row need not start where a block does,
    # which can cost it all but one warp of a block.
    jobs = _schedule(layout, (blocks_per_sm * capacity.sms - 1) * warps + 1, warps)
    module = layout.module(
        "dataflow.cu",
        TILE=TILE,
        THREADS=32 * warps,
        BLOCKS_PER_SM=blocks_per_sm,
        PATIENCE=patience,
        ALIGNED=layout.is_aligned,
        WHOLE_TILES=layout.has_whole_tiles and len(jobs) == layout.tiles,
        TRACED=traced,
        **hint_defines(config),
    )
    kernel = Kernel(module, "dataflow", 32 * warps)
    tile_words, group_words = (Buffer.holding(np.zeros(layout.tiles, np.uint64)) for _ in range(2))
    tasks = layout.tasks(REPEATABLE, traced)
    stamps = tasks.stamps if tasks else None
    arguments = (layout.input, layout.output, Buffer.holding(jobs), np.int32(len(jobs)))
    launch = Launch(
        kernel, ceil_div(len(jobs), warps), (*arguments, tile_words, group_words, stamps)
    )
    intermediates = (
        Intermediate("tile_max", tile_words, lambda words: words.view(np.float32)[0::2]),
        Intermediate("tile_sum", tile_words, lambda words: np.abs(words.view(np.float32)[1::2])),
    )
    return Plan((launch,), intermediates, tasks)


def dataflow_configs(layout: SoftmaxProblem, capacity: Capacity) -> list[Config]:
    return with_hints(dataflow_shapes(layout, capacity), layout, capacity)


def dataflow_shapes(layout: SoftmaxProblem, capacity: Capacity) -> list[Config]:
    """Large blocks poll less and hold more rows whole; small ones spread short work better.

    32 warps an SM fit every GPU, and leave a thread 64 registers, half of them for its tile.
    """
    suits_eight = 4 < layout.row_tiles.max() <= 8 and layout.tiles > 4 * capacity.sms
    is_large = suits_eight or not fits_in_l2(layout, capacity)
    usual = [(8, 4), (4, 8)] if is_large else [(4, 8), (8, 4)]
    blocks = (*usual, (8, 3), (4, 6), (2, 16), (16, 2))
    return [{"warps": warps, "blocks_per_sm": count} for warps, count in blocks]


def _schedule(layout: SoftmaxProblem, holdable: int, warps: int) -> Array:
    """A row's last `holdable` tiles wait in registers; any before them get a second job.

    Those second jobs go backwards, to start with the tiles likeliest to be still in L2.
    """
    surplus_of_row = np.maximum(layout.row_tiles - holdable, 0)
    jobs_of_row = layout.row_tiles + surplus_of_row
    rows = np.repeat(np.arange(layout.rows), jobs_of_row)
    numbers, first_jobs = np.arange(len(rows)), starts_of(jobs_of_row)
    turn = numbers - first_jobs[rows]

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
    jobs["row_is_in_block"] = (first_jobs % warps + jobs_of_row <= warps)[rows]
    first_writers = (first_jobs + surplus_of_row)[rows]
    jobs["merging_warp"] = np.clip(first_writers - numbers // warps * warps, 0, warps - 1)
    return jobs
