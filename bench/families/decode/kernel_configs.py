"""The configurations worth trying for each variant, the default first.

docs/decode-kernels.md says what each parameter does, and gives the reasons for the defaults.
"""

from collections.abc import Iterable

from bench.families.decode.kernel_geometry import MOST_THREADS, ROUND_VALUES_A_THREAD, row_widths
from bench.families.decode.problem import DecodeProblem
from bench.families.sizes import ceil_div
from bench.model.family import Config
from bench.model.plan import HOPPER, Capacity

_USUAL_THREADS = 256
# One block attends to this many bytes of cache in less time than merging splits would take.
_UNSPLIT_BYTES = 96 * 1024
# Past these, a thread runs out of registers, or the merge takes longer than more blocks save.
_MOST_TASK_HEADS, _MOST_SPLITS = 4, 32
_FEWEST_POSITIONS_A_SPLIT = 32
# More than any GPU has room for, so the ring takes all the shared memory that it can.
_ALL_STAGES = 14


def separate_configs(problem: DecodeProblem, capacity: Capacity) -> list[Config]:
    """Without a wait to fill, a ring only adds its set-up to each kernel, so it is no default."""
    default = _registers(problem) | {"blocks_per_sm": 1} | _attention(problem, capacity)[0]
    changes = [{"blocks_per_sm": 2}, {"blocks_per_sm": 2, "depth": 2}, {"depth": 2}, {"ld_cs": 0}]
    changes += [_WIDE_REGISTERS, *_attention(problem, capacity)[1:]]
    if capacity.architecture >= HOPPER:
        changes.append({"stages": _ALL_STAGES})
    return _distinct(default | change for change in ({}, *changes))


fused_configs = separate_configs


def fused_pdl_configs(problem: DecodeProblem, capacity: Capacity) -> list[Config]:
    attention, *other_attention = _attention(problem, capacity)
    ring = _ring(problem) | {"early_trigger": 0} | attention
    registers = _registers(problem) | {"early_trigger": 0} | attention
    early = {"early_trigger": 1}
    ring_changes = [early, {"depth": 2}, {"depth": 4}, {"stages": 3}, {"ld_cs": 0}]
    register_changes = [{}, early, {"depth": 2}, {"prefetch": 0}]
    return _distinct(
        [ring, *(registers | change for change in register_changes)]
        + [ring | change for change in (*ring_changes, *other_attention)]
    )


def megakernel_configs(problem: DecodeProblem, capacity: Capacity) -> list[Config]:
    attention, *other_attention = _attention(problem, capacity)
    registers = _registers(problem) | {"poll_pause_ns": 0} | attention
    register_changes = [{}, {"prefetch": 2}, {"prefetch": 0}, _WIDE_REGISTERS]
    in_registers = [registers | change for change in register_changes]
    default, in_ring = registers, []
    if capacity.architecture >= HOPPER:
        default = _ring(problem) | {"poll_pause_ns": 0} | attention
        ring_changes = [{"depth": 2}, {"depth": 4}, {"depth": 6}, {"stages": 6}, _WIDE_RING]
        in_ring = [default | change for change in ring_changes]
    changes = [{"poll_pause_ns": 100}, {"ld_cs": 0}, *other_attention]
    return _distinct([default, *in_ring, *in_registers, *(default | each for each in changes)])


_WIDE_REGISTERS = {"threads": MOST_THREADS, "depth": 2}
_WIDE_RING = {"threads": MOST_THREADS, "depth": 2}


def _registers(problem: DecodeProblem) -> Config:
    """Either way, 64 KiB a block are in flight."""
    usual = {"threads": _USUAL_THREADS, "stages": 0, "depth": 4, "prefetch": 4, "ld_cs": 1}
    return usual if _fits_usual_threads(problem) else usual | _WIDE_REGISTERS


def _ring(problem: DecodeProblem) -> Config:
    usual = {"threads": _USUAL_THREADS, "stages": _ALL_STAGES, "depth": 3, "ld_cs": 1}
    return usual if _fits_usual_threads(problem) else usual | _WIDE_RING


def _fits_usual_threads(problem: DecodeProblem) -> bool:
    return max(row_widths(problem.shape).values()) <= ROUND_VALUES_A_THREAD * _USUAL_THREADS


def _attention(problem: DecodeProblem, capacity: Capacity) -> list[Config]:
    """Ways to cut attention into tasks, the likeliest first."""
    shape, positions = problem.shape, problem.position + 1
    group = shape.heads // shape.kv_heads

    def spread(task_heads: int) -> Config:
        fitting = capacity.sms // (shape.heads // task_heads)
        most = min(fitting, _MOST_SPLITS, ceil_div(positions, _FEWEST_POSITIONS_A_SPLIT))
        return {"task_heads": task_heads, "splits": max(1, most)}

    # Heads that share a task read their keys and values only once.
    divisors = [count for count in range(_MOST_TASK_HEADS, 0, -1) if group % count == 0]
    if 4 * positions * shape.head_width <= _UNSPLIT_BYTES:
        return [{"task_heads": 1, "splits": 1}, spread(1)]
    return [spread(task_heads) for task_heads in divisors]


def _distinct(configs: Iterable[Config]) -> list[Config]:
    """Only loads into registers have a `prefetch`, and it cannot exceed their `depth`."""
    found = []
    for config in map(dict, configs):
        prefetch = min(config.pop("prefetch", 0), config["depth"])
        config |= {} if config["stages"] else {"prefetch": prefetch}
        if config not in found:
            found.append(config)
    return found
