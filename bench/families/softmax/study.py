"""Plans for the study's variants: staged and fused on rows; separate, phased and dag on tiles."""

import numpy as np

from bench.errors import UnsupportedError
from bench.families.sizes import ceil_div
from bench.families.softmax.cases import TILE
from bench.families.softmax.layout import AFTER_PRODUCERS, IN_PHASES, Layout
from bench.model.plan import Argument, Buffer, Capacity, Intermediate, Kernel, Launch, Plan
from bench.model.tasks import TaskGraph

_THREADS = 256
_FUSED_SLOTS = 16
_QUEUE_CURSORS = 3


def staged(layout: Layout, capacity: Capacity) -> Plan:
    module = layout.module("staged.cu", THREADS=_THREADS)
    row_max, row_sum = (Buffer.empty(np.float32, layout.rows) for _ in range(2))
    exponentials = Buffer.empty(np.float32, layout.elements)

    def stage(name: str, *buffers: Buffer) -> Launch:
        cols = np.int32(layout.cols)
        return Launch(Kernel(module, name, _THREADS), layout.rows, (*buffers, cols))

    return Plan(
        steps=(
            stage("staged_max", layout.input, row_max),
            stage("staged_exp", layout.input, row_max, exponentials),
            stage("staged_sum", exponentials, row_sum),
            stage("staged_divide", exponentials, row_sum, layout.output),
        ),
        intermediates=(
            Intermediate("row_max", row_max),
            Intermediate("exponentials", exponentials),
            Intermediate("row_sum", row_sum),
        ),
    )


def fused(layout: Layout, capacity: Capacity) -> Plan:
    cols = np.int32(layout.cols)
    if cols > _THREADS * _FUSED_SLOTS:
        raise UnsupportedError(f"it holds at most {_THREADS * _FUSED_SLOTS:,} columns")
    module = layout.module("fused.cu", THREADS=_THREADS, SLOTS=_FUSED_SLOTS)
    kernel = Kernel(module, "fused", _THREADS)
    return Plan((Launch(kernel, layout.rows, (layout.input, layout.output, cols)),))


class _TiledSoftmax:
    """What the three variants share: a build of their file, and its `TiledSoftmax` argument."""

    def __init__(self, file: str, layout: Layout, graph: TaskGraph, traced: bool) -> None:
        self._layout = layout
        self._module = layout.module(file, THREADS=_THREADS, TILE=TILE, TRACED=traced)
        self._tasks = layout.tasks(graph, traced)
        self._intermediates = (
            Intermediate("tile_max", Buffer.empty(np.float32, layout.tiles)),
            Intermediate("tile_sum", Buffer.empty(np.float32, layout.tiles)),
            Intermediate("row_max", Buffer.empty(np.float32, layout.rows)),
            Intermediate("row_sum", Buffer.empty(np.float32, layout.rows)),
        )
        self.counts = (np.int32(layout.rows), np.int32(layout.tiles))
        self.argument: Argument = (
            layout.input,
            layout.output,
            layout.tile_table,
            layout.first_tile_table,
            *(intermediate.buffer for intermediate in self._intermediates),
            self._tasks.stamps if self._tasks else None,
        )

    def kernel(self, name: str) -> Kernel:
        return Kernel(self._module, name, _THREADS)

    def workers(self, kernel: Kernel, capacity: Capacity) -> int:
        return min(capacity.blocks_per_sm(kernel) * capacity.sms, self._layout.tiles)

    def plan(self, *steps: Launch) -> Plan:
        return Plan(steps, self._intermediates, self._tasks)


def separate(layout: Layout, capacity: Capacity, traced: bool = False) -> Plan:
    work = _TiledSoftmax("separate.cu", layout, IN_PHASES, traced)
    return work.plan(
        Launch(work.kernel("separate_a"), layout.tiles, (work.argument,)),
        Launch(work.kernel("separate_b"), layout.rows, (work.argument,)),
        Launch(work.kernel("separate_c"), layout.tiles, (work.argument,)),
    )


def phased(layout: Layout, capacity: Capacity, traced: bool = False) -> Plan:
    work = _TiledSoftmax("phased.cu", layout, IN_PHASES, traced)
    kernel = work.kernel("phased")
    arguments = (work.argument, Buffer.holding(np.zeros(1, np.uint32)), *work.counts)
    return work.plan(Launch(kernel, work.workers(kernel, capacity), arguments, "cooperative"))


def dag(layout: Layout, capacity: Capacity, traced: bool = False) -> Plan:
    work = _TiledSoftmax("dag.cu", layout, AFTER_PRODUCERS, traced)
    kernel = work.kernel("dag")
    slots = layout.rows + layout.tiles
    queue = tuple(Buffer.empty(np.uint32, size) for size in (_QUEUE_CURSORS, slots, layout.rows))
    return work.plan(
        Launch(work.kernel("dag_reset"), ceil_div(slots, _THREADS), (queue, *work.counts)),
        Launch(kernel, work.workers(kernel, capacity), (work.argument, queue, *work.counts)),
    )
