"""Plans for the controls that `dataflow` is judged against: pipelined, pipelined_pdl, rowwise."""

import numpy as np

from bench.errors import UnsupportedError
from bench.families.cache_hints import hint_defines, with_hints
from bench.families.sizes import ceil_div
from bench.families.softmax.cases import TILE
from bench.families.softmax.layout import IN_PHASES
from bench.families.softmax.problem import SoftmaxProblem
from bench.model.plan import HOPPER, Buffer, Capacity, Intermediate, Kernel, Launch, Plan, Start
from bench.model.variant import Config

# Past this many tiles in a row, a whole block merges it.
_TILES_FOR_A_WARP = 256


def pipelined(
    layout: SoftmaxProblem,
    capacity: Capacity,
    config: Config,
    traced: bool = False,
    dependent: bool = False,
) -> Plan:
    threads = config["threads"]
    lanes = 32 if layout.row_tiles.max() <= _TILES_FOR_A_WARP else threads

    def kernel(name: str, **hints: int) -> Kernel:
        module = layout.module(
            "pipelined.cu",
            TILE=TILE,
            THREADS=threads,
            LANES=lanes,
            ALIGNED=layout.is_aligned,
            WHOLE_TILES=layout.has_whole_tiles,
            DEPENDENT_LAUNCH=dependent,
            TRACED=traced,
            **hints,
        )
        return Kernel(module, name, threads)

    # C reads again what A has read, so only C may stream.
    a, b, c = (
        kernel("pipelined_a"),
        kernel("pipelined_b"),
        kernel("pipelined_c", **hint_defines(config)),
    )
    of_tile, of_row = (Buffer.empty(np.float32, 2 * count) for count in (layout.tiles, layout.rows))
    x, y, table = layout.input, layout.output, layout.tile_table
    tasks = layout.tasks(IN_PHASES, traced)
    stamps = tasks.stamps if tasks else None
    tiles, rows = np.int32(layout.tiles), np.int32(layout.rows)
    tile_blocks = ceil_div(32 * layout.tiles, threads)
    row_blocks = ceil_div(lanes * layout.rows, threads)
    # Never on the first kernel: a stream batch would overlap invocations, as graphs cannot.
    start: Start = "dependent" if dependent else "ordinary"
    return Plan(
        steps=(
            Launch(a, tile_blocks, (x, table, of_tile, tiles, stamps)),
            Launch(b, row_blocks, (layout.first_tile_table, of_tile, of_row, rows, stamps), start),
            Launch(c, tile_blocks, (x, y, table, of_row, tiles, stamps), start),
        ),
        intermediates=(
            Intermediate("tile_max", of_tile, lambda pairs: pairs[0::2]),
            Intermediate("tile_sum", of_tile, lambda pairs: pairs[1::2]),
            Intermediate("row_max", of_row, lambda pairs: pairs[0::2]),
            Intermediate("row_sum", of_row, lambda pairs: pairs[1::2]),
        ),
        tasks=tasks,
    )


def pipelined_pdl(
    layout: SoftmaxProblem, capacity: Capacity, config: Config, traced: bool = False
) -> Plan:
    if capacity.architecture < HOPPER:
        raise UnsupportedError(f"programmatic dependent launch needs sm_{HOPPER} or later")
    return pipelined(layout, capacity, config, traced, dependent=True)


def pipelined_configs(layout: SoftmaxProblem, capacity: Capacity) -> list[Config]:
    # B is the slow one where it has very long rows to merge, or very many.
    has_much_to_merge = layout.row_tiles.max() > _TILES_FOR_A_WARP or layout.rows > 8192
    default = 256 if has_much_to_merge else 128
    shapes = ({"threads": threads} for threads in (default, 64, 128, 256))
    return with_hints(shapes, layout, capacity, rereads=True)


pipelined_pdl_configs = pipelined_configs


def rowwise(layout: SoftmaxProblem, capacity: Capacity, config: Config) -> Plan:
    kernel = layout.team_kernel(
        "rowwise",
        config["lanes"],
        config["threads"],
        VECTORS=config["values"] // layout.element.per_vector,
        ALIGNED=layout.is_aligned,
        **hint_defines(config),
    )
    row_starts = Buffer.holding(np.append(layout.row_starts, layout.elements))
    arguments = (layout.input, layout.output, row_starts)
    return Plan((Launch(kernel, layout.rows * kernel.cluster_blocks, arguments),))


def rowwise_configs(layout: SoftmaxProblem, capacity: Capacity) -> list[Config]:
    # Blocks in a cluster, threads in a block, values in a thread.
    teams = [(1, 256, 32), (1, 128, 32), (1, 512, 16), (1, 512, 32), (1, 1024, 32)]
    longest = layout.row_lengths.max()
    if longest <= 4096:
        teams.insert(0, (1, 128, 32))
    elif capacity.architecture >= HOPPER:
        teams += [(2, 256, 16), (4, 128, 32), (4, 288, 32), (8, 160, 32), (8, 256, 32)]
        if longest <= 8192:
            teams.insert(0, (2, 256, 16))
        elif longest <= 40960:  # with few rows the longest sets the pace; with many, the short do
            many = (4, 128, 32) if layout.case.dtype == "fp32" else (1, 512, 16)
            teams.insert(0, (8, 160, 32) if layout.rows <= capacity.sms else many)
        else:
            teams.insert(0, (8, 256, 32))
    shapes = (
        {"lanes": cluster * threads, "threads": threads, "values": values}
        for cluster, threads, values in teams
    )
    return with_hints(shapes, layout, capacity)
