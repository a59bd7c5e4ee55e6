"""The plans for `tuned`, whose configuration chooses a kernel and the threads that hold a row."""

from collections.abc import Iterator

import numpy as np

from bench.families.cache_hints import fits_in_l2, hint_defines, with_hints
from bench.families.sizes import ceil_div
from bench.families.softmax.cases import TILE
from bench.families.softmax.dataflow import PATIENCE, dataflow, dataflow_shapes
from bench.families.softmax.layout import Layout
from bench.families.softmax.problem import SoftmaxProblem
from bench.model.plan import HOPPER, PORTABLE_CLUSTER, Buffer, Capacity, Kernel, Launch, Plan
from bench.model.variant import Config

_REGISTERS_AN_SM = 65536
# A thread needs about this many registers beside the values that it holds.
_OTHER_REGISTERS = 24
# Half of the registers that a block can have.
_VALUES_IN_A_BLOCK = 32768
# With more values than this, the compiler may give a block over half of an SM's registers.
_LARGE_BLOCK = 12288
_SHORTEST_SPLIT_ROW = 8192
# Parts start at multiples of this many elements, so that few cache lines belong to two.
_PART_STEP = 64
# A thread holds at most this many. At 256 threads, that keeps a block within the 48 KiB of static
# shared memory.
_MOST_SHARED_VALUES = 40


def tuned(layout: SoftmaxProblem, capacity: Capacity, config: Config) -> Plan:
    """A configuration's parameters say which of four kernels it is for."""
    if "warps" in config:
        return dataflow(layout, capacity, config)
    if "part" in config:
        return split_rows(layout, capacity, config)
    if "shared_rows" in config:
        return shared_rows(layout, config)
    lanes, threads = config["lanes"], config["threads"]
    cap = {"BLOCKS_PER_SM": config["blocks_per_sm"]} if "blocks_per_sm" in config else {}
    kernel = layout.team_kernel(
        "tuned",
        lanes,
        threads,
        COLS=layout.cols,
        VECTORS=ceil_div(_vectors(layout), lanes),
        **cap,
        **hint_defines(config),
    )
    arguments = (layout.input, layout.output, np.int32(layout.rows))
    return Plan((Launch(kernel, ceil_div(layout.rows * lanes, threads), arguments),))


def tuned_configs(layout: SoftmaxProblem, capacity: Capacity) -> list[Config]:
    teams = [
        _team(layout, values, cluster, narrow_block)
        for cluster in (_clusters(capacity) if layout.cols >= 4096 else (1,))
        for values in (4, 8, 16, 32, 64)
        for narrow_block in (64, 128, 256, 512)
    ]
    tiles = dataflow_shapes(layout, capacity)
    default = next(filter(None, _preferred_teams(layout, capacity)), tiles[0])
    shapes = [default, *filter(None, teams), *(tiles[:2] if layout.cols > 8192 else [])]
    shapes += _large_clusters(layout, capacity)
    shapes += _teams_that_share_an_sm(layout, shapes)
    shapes += [*_split_shapes(layout, capacity), *_shared_shapes(layout)]
    return with_hints(shapes, layout, capacity)


def _preferred_teams(layout: SoftmaxProblem, capacity: Capacity) -> Iterator[Config | None]:
    """The default is the first of these that can hold a row. The rules fit an H100's rankings."""
    vectors, clusters = _vectors(layout), _clusters(capacity)
    if vectors <= 32:  # a vector a lane
        yield _team(layout, 4, 1, 256 if layout.rows * vectors > 256 * capacity.sms else 128)
    if vectors <= 256 or (layout.cols < 8192 and fits_in_l2(layout, capacity)):
        yield _team(layout, 8, 1, 256)
    # Several small blocks on an SM cover each other's waits. Few rows should reach many SMs.
    has_few_rows = layout.rows * PORTABLE_CLUSTER <= capacity.sms
    for cluster in clusters[-1:] if has_few_rows and layout.cols >= 8192 else clusters:
        for values in (8, 16, 32) if layout.rows * cluster <= capacity.sms else (32,):
            yield _team(layout, values, cluster, 256, max_threads=256)
    # Otherwise the largest teams, unless they would leave most SMs idle, which tiles do not.
    if 3 * layout.rows * clusters[-1] >= capacity.sms:
        yield _team(layout, 32, clusters[-1], 256, max_threads=512)
        yield _team(layout, 64, clusters[-1], 256)


def _large_clusters(layout: SoftmaxProblem, capacity: Capacity) -> list[Config]:
    """Large clusters take a long row to twice as many SMs, and halve what each block must hold."""
    cluster = 2 * PORTABLE_CLUSTER
    shortest = 8192 if layout.rows * cluster <= 2 * capacity.sms else _VALUES_IN_A_BLOCK
    if capacity.architecture < HOPPER or layout.cols < shortest:
        return []
    teams = (_team(layout, values, cluster, 0) for values in (8, 16, 32, 64))
    return list(filter(None, teams))


def _teams_that_share_an_sm(layout: SoftmaxProblem, shapes: list[Config]) -> list[Config]:
    """Repeat the largest blocks with registers capped, so that one can cover another's wait."""
    return [
        shape | {"blocks_per_sm": 2}
        for shape in shapes
        if shape.get("lanes", 0) > 32
        and (values := ceil_div(layout.cols, shape["lanes"])) * shape["threads"] > _LARGE_BLOCK
        and _fits_in_registers(values, shape["threads"], 2)
    ]


def _clusters(capacity: Capacity) -> tuple[int, ...]:
    return (1, 2, 4, PORTABLE_CLUSTER) if capacity.architecture >= HOPPER else (1,)


def _vectors(layout: SoftmaxProblem) -> int:
    return max(1, layout.cols // layout.element.per_vector)


def _team(
    layout: SoftmaxProblem, values: int, cluster: int, narrow_block: int, max_threads: int = 1024
) -> Config | None:
    """Return a team whose threads hold about `values` values each, if it can hold a row."""
    vectors_a_lane = max(1, values // layout.element.per_vector)
    lanes = ceil_div(_vectors(layout), vectors_a_lane)
    if lanes <= 32 and cluster == 1:
        return {"lanes": 1 << (lanes - 1).bit_length(), "threads": narrow_block}
    threads = 32 * ceil_div(lanes, 32 * cluster)
    if not 32 < threads <= max_threads or threads * values > _VALUES_IN_A_BLOCK:
        return None
    return {"lanes": threads * cluster, "threads": threads}


def split_rows(
    layout: Layout, capacity: Capacity, config: Config, patience: int = PATIENCE
) -> Plan:
    """Split each of a few long rows over many SMs."""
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


def _split_shapes(layout: Layout, capacity: Capacity) -> Iterator[Config]:
    """Every block must be resident at once, or its row would wait and then be read again."""
    for blocks in (capacity.sms, capacity.sms // 2, 2 * capacity.sms, 4 * capacity.sms):
        parts = min(blocks // layout.rows, layout.cols // TILE)
        if layout.cols < _SHORTEST_SPLIT_ROW or parts < 2:
            continue
        part = _PART_STEP * ceil_div(layout.cols, _PART_STEP * parts)
        blocks_per_sm = ceil_div(layout.rows * ceil_div(layout.cols, part), capacity.sms)
        for values in (16, 8, 40):
            # A warp polls up to 64 parts, so there must be a thread for every two.
            threads = 32 * max(2, ceil_div(part, 32 * values), ceil_div(parts, 64))
            if _fits_in_registers(ceil_div(part, threads), threads, blocks_per_sm):
                yield {"part": part, "threads": threads}


def shared_rows(layout: Layout, config: Config) -> Plan:
    """Stage narrow, unaligned rows in shared memory."""
    rows, threads = config["shared_rows"], config["threads"]
    module = layout.module(
        "shared_rows.cu",
        COLS=layout.cols,
        LANES=threads // rows,
        THREADS=threads,
        **hint_defines(config),
    )
    arguments = (layout.input, layout.output, np.int32(layout.rows))
    kernel = Kernel(module, "shared_rows", threads)
    return Plan((Launch(kernel, ceil_div(layout.rows, rows), arguments),))


def _shared_shapes(layout: Layout) -> Iterator[Config]:
    """Yield the three narrowest teams that hold a row. Wider ones would spend more on shuffles."""
    if layout.is_aligned:
        return
    teams = [1 << shift for shift in range(6) if layout.cols <= _MOST_SHARED_VALUES << shift]
    for lanes in teams[:3]:
        for threads in (128, 256):
            if lanes <= layout.cols and threads // lanes % layout.element.per_vector == 0:
                yield {"shared_rows": threads // lanes, "threads": threads}


def _fits_in_registers(values: int, threads: int, blocks_per_sm: int) -> bool:
    """Return whether an SM holds that many blocks. Every GPU since sm_75 holds 1,024 threads."""
    resident = threads * blocks_per_sm
    return resident <= 1024 and resident * (values + _OTHER_REGISTERS) <= _REGISTERS_AN_SM
