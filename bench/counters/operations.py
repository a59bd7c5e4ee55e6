"""Which metrics count floating-point operations, and how many each count stands for."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

# A fused multiply-add is two. Half-precision instructions, and those that end in 2, work on pairs.
_INSTRUCTION = re.compile(
    r"sm(?:sp)?__sass_thread_inst_executed_op_([fdh](?:add|mul|fma)2?)_pred_on"
)
_TENSOR = re.compile(r"sm__ops_path_tensor_src_((?:(?:fp|bf|tf)\d+_?)+(?:dst_fp\d+)?)")
_ROLL_UPS = (".sum", ".sum.per_cycle_elapsed", ".sum.per_second")
_EVERY_GPU_HAS = {f"{width}{kind}" for width in "fdh" for kind in ("add", "mul", "fma")}


class Counter(NamedTuple):
    metric: str
    roll_up: str
    operations: int


class Counters(NamedTuple):
    each: list[Counter]
    has_all_instructions: bool
    has_tensor: bool


def counts_operations(base_name: str) -> bool:
    """Take a name without its roll-up. Only the SMs' own count, so nothing is collected twice."""
    is_known = _INSTRUCTION.fullmatch(base_name) or _TENSOR.fullmatch(base_name)
    return bool(is_known) and base_name.startswith("sm__")


@lru_cache(maxsize=256)
def operation_counters(names: Collection[str]) -> Counters:
    """Choose one metric for each kind of operation, however many ways the file has it."""
    instructions: dict[str, Counter] = {}
    tensors: dict[str, Counter] = {}
    for roll_up in _ROLL_UPS:
        for name in (name for name in names if name.endswith(roll_up)):
            if found := _INSTRUCTION.fullmatch(name.removesuffix(roll_up)):
                kind = found[1]
                lanes = 2 if kind[0] == "h" or kind[-1] == "2" else 1
                each = 2 * lanes if "fma" in kind else lanes
                instructions.setdefault(kind, Counter(name, roll_up, each))
            elif found := _TENSOR.fullmatch(name.removesuffix(roll_up)):
                tensors.setdefault(found[1], Counter(name, roll_up, 1))
    # A source type's total holds its counts by destination type.
    leaves = [
        counter
        for kind, counter in tensors.items()
        if kind.partition("_dst_")[0] == kind or kind.partition("_dst_")[0] not in tensors
    ]
    return Counters(
        [*instructions.values(), *leaves], set(instructions) >= _EVERY_GPU_HAS, bool(leaves)
    )
