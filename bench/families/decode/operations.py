"""The operations of a step, in the order in which the kernels count them, and their task graph."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bench.families.decode.kernel_geometry import Geometry
from bench.families.sizes import ceil_div
from bench.model.plan import Tasks
from bench.model.tasks import WAITING, TaskGraph, TaskKind, Wait
from bench.records.traces import stamp_buffer

# Few enough to tell apart in a timeline. Any other kind is a small kernel of `separate`.
_LABELS = {
    "qkv": "q, k and v",
    "attention": "attention",
    "merge": "attention",
    "output": "output",
    "gate_up": "gate and up",
    "down": "down",
    "head": "head",
    "candidates": "head",
    "argmax": "head",
}
_SMALL_LABEL = "norms and elementwise"
_STREAMING = ("qkv", "attention", "output", "gate_up", "down", "head")
# Kinds that run the same kernel.
_KERNELS = {"attention_add": "add_residual", "mlp_add": "add_residual"}


class Operation(NamedTuple):
    kind: str
    # The head's operations count as one more layer.
    layer: int
    # How many tasks it has. An ordinary kernel has a block for each.
    items: int

    @property
    def kernel(self) -> str:
        return _KERNELS.get(self.kind, self.kind)

    @property
    def streams(self) -> bool:
        """Whether it reads weights or the cache in rounds."""
        return self.kind in _STREAMING


def fused_operations(geometry: Geometry) -> list[Operation]:
    shape, blocks = geometry.shape, geometry.blocks
    layer = {
        "qkv": min(blocks, shape.qkv_width),
        "attention": geometry.attention_tasks,
        "merge": shape.heads if geometry.config["splits"] > 1 else 0,
        "output": min(blocks, shape.hidden),
        "gate_up": min(blocks, shape.mlp),
        "down": min(blocks, shape.hidden),
    }
    return _in_order(shape.layers, layer, {"head": min(blocks, shape.vocabulary), "argmax": 1})


def separate_operations(geometry: Geometry) -> list[Operation]:
    shape = geometry.shape
    fused = defaultdict(int, {each.kind: each.items for each in fused_operations(geometry)})

    def elementwise(count: int) -> int:
        return ceil_div(count, 4 * geometry.threads)

    layer = {
        "attention_norm": 1,
        "qkv": fused["qkv"],
        "qk_norm": elementwise(shape.q_width + shape.kv_width) if shape.has_qk_norm else 0,
        "rope": elementwise(shape.qkv_width),
        **{kind: fused[kind] for kind in ("attention", "merge", "output")},
        "attention_add": elementwise(shape.hidden),
        "mlp_norm": 1,
        "gate_up": fused["gate_up"],
        "activate": elementwise(shape.mlp),
        "down": fused["down"],
        "mlp_add": elementwise(shape.hidden),
    }
    last = {"final_norm": 1, "head": fused["head"], "candidates": geometry.blocks, "argmax": 1}
    return [Operation("embed", 0, elementwise(shape.hidden)), *_in_order(shape.layers, layer, last)]


def _in_order(layers: int, layer: dict[str, int], last: dict[str, int]) -> list[Operation]:
    return [
        Operation(kind, number, items)
        for number, kinds in enumerate([*layers * [layer], last])
        for kind, items in kinds.items()
        if items
    ]


def most_items(operations: Sequence[Operation]) -> int:
    return max(operation.items for operation in operations)


def tasks_of(operations: Sequence[Operation], stamps_waits: bool, is_persistent: bool) -> Tasks:
    """Each item has two stamps: one for the wait for its input, and one for its work."""
    waits, most = _waits(operations, is_persistent), most_items(operations)
    groups, slots = defaultdict(list), defaultdict(list)
    kinds = {}
    for number, (kind, layer, items) in enumerate(operations):
        stamped = [(TaskKind(f"{kind}_wait", WAITING), 0)] if stamps_waits else []
        stamped.append((TaskKind(kind, _LABELS.get(kind, _SMALL_LABEL), tuple(waits[kind])), 1))
        for task_kind, place in stamped:
            kinds[task_kind.name] = task_kind
            groups[task_kind.name].append(np.full(items, layer))
            slots[task_kind.name].append(2 * (number * most + np.arange(items)) + place)
    return Tasks(
        TaskGraph(tuple(kinds.values()), "layer", "task"),
        stamp_buffer(2 * len(operations) * most),
        {kind: np.concatenate(parts) for kind, parts in groups.items()},
        {kind: np.concatenate(parts) for kind, parts in slots.items()},
    )


def _waits(operations: Sequence[Operation], is_persistent: bool) -> dict[str, dict[Wait, None]]:
    """An operation waits for the whole of the one before it.

    In the megakernel, attention and its merge wait only for their own heads. The output projection
    is then the first to need all of them, and all of the projection before.
    """
    waits = defaultdict[str, dict[Wait, None]](dict)
    awaited: list[Operation] = []
    pending: list[Operation] = []
    for before, operation in pairwise(operations):
        pending.append(before)
        if not (is_persistent and operation.kind in ("attention", "merge")):
            awaited, pending = pending, []
        for each in awaited:
            waits[operation.kind][Wait(each.kind, each.layer - operation.layer)] = None
    return waits
