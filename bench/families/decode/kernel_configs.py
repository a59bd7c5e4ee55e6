"""The configurations worth trying for each variant, the default first.

docs/suite.md says what each parameter does. The defaults come from reasoning and from reading the
machine code, and have not been timed.
"""

from bench.families.decode.kernel_geometry import (
    MOST_THREADS,
    PDL_OVERLAP,
    ROUND_VALUES_A_THREAD,
    Geometry,
    row_widths,
)
from bench.families.decode.problem import DecodeProblem
from bench.families.sizes import ceil_div
from bench.model.plan import HOPPER, Capacity
from bench.model.variant import Config

_USUAL_THREADS = 256
# One block attends to this many bytes of cache in less time than merging splits would take.
_UNSPLIT_BYTES = 96 * 1024
# Past this, the merge takes longer than more blocks save.
_MOST_SPLITS = 32
_FEWEST_POSITIONS_A_SPLIT = 32
# More than any GPU has room for, so the ring takes all the shared memory that it can.
_ALL_STAGES = 14
_SHALLOW = {"depth": 2, "prefetch": 2}
# Twice the threads make rounds twice as large, and leave each thread half the registers.
_WIDE = _SHALLOW | {"threads": MOST_THREADS}
_WIDE_RING = _WIDE | {"prefetch": 1}
_WORKERS_FENCE = {"workers_fence": 1}


def separate_configs(problem: DecodeProblem, capacity: Capacity) -> list[Config]:
    """A kernel with no wait to fill needs only a small ring, which leaves the rest to L1."""
    registers = _in_registers(problem) | {"prefetch": 0}
    changes = [{}, {"blocks_per_sm": 2, "depth": 2}, _WIDE | {"prefetch": 0}, {"depth": 2}]
    configs = [registers | change for change in changes]
    if capacity.architecture >= HOPPER:
        ring = registers | {"stages": registers["depth"] + 1, "workers_fence": 0}
        configs[:0] = (ring | each for each in ({}, _WORKERS_FENCE, {"stages": _ALL_STAGES}))
    configs.append(configs[0] | {"ld_cs": 0})
    return _completed(configs, {"blocks_per_sm": 1}, problem, capacity)


fused_configs = separate_configs


def fused_pdl_configs(problem: DecodeProblem, capacity: Capacity) -> list[Config]:
    # Two kernels share an SM's registers, so each holds fewer rounds than the megakernel does.
    ring, registers = _in_ring(problem), _in_registers(problem)
    ring["prefetch"] = min(ring["prefetch"], 2)
    early = {"early_trigger": 1}
    configs = [
        ring,
        ring | _WORKERS_FENCE,
        *(registers | change for change in ({}, early, _SHALLOW, {"prefetch": 0})),
        *(ring | each for each in (early, {"depth": 2}, {"depth": 4}, {"stages": 3}, {"ld_cs": 0})),
    ]
    return _completed(configs, {"early_trigger": 0}, problem, capacity, PDL_OVERLAP)


def megakernel_configs(problem: DecodeProblem, capacity: Capacity) -> list[Config]:
    registers = _in_registers(problem)
    configs = [registers | change for change in ({}, {"prefetch": 2}, {"prefetch": 0}, _SHALLOW)]
    if capacity.architecture >= HOPPER:
        depths = ({"depth": depth} for depth in (2, 4, 6))
        changes = [{}, _WORKERS_FENCE, *depths, {"prefetch": 1}, _WIDE_RING]
        configs[:0] = (_in_ring(problem) | change for change in changes)
    # With fewer weights in flight, the polls of a whole large input may come back soon enough.
    polls = [{"poll_kib": kib} for kib in (64, 12, 0)]
    polls.insert(1, {"poll_kib": 64, "depth": 2})
    configs[1:1] = (configs[0] | each for each in (*polls, {"ld_cs": 0}))
    return _completed(configs, {"poll_kib": 6}, problem, capacity)


def _completed(
    configs: list[Config],
    usual: Config,
    problem: DecodeProblem,
    capacity: Capacity,
    overlapping_kernels: int = 1,
) -> list[Config]:
    """Gives each the likeliest way to cut attention into tasks, and the first the others too."""
    ways = []
    for config in configs:
        registers = Geometry(problem.shape, capacity, config, overlapping_kernels).most_registers
        # Each head of a task keeps its running sums in registers.
        cuts = _attention(problem, capacity, 4 if registers > 128 else 2)
        ways.append([usual | config | cut for cut in cuts])
    completed = [*(each[0] for each in ways), *ways[0][1:]]
    return list({frozenset(config.items()): config for config in completed}.values())


def _in_registers(problem: DecodeProblem) -> Config:
    """With either number of threads, a block has 64 KiB in flight."""
    usual = {"threads": _USUAL_THREADS, "stages": 0, "depth": 4, "prefetch": 4, "ld_cs": 1}
    return usual if _fits_usual_threads(problem) else usual | _WIDE


def _in_ring(problem: DecodeProblem) -> Config:
    usual = _in_registers(problem) | {"stages": _ALL_STAGES, "depth": 3, "workers_fence": 0}
    return usual if _fits_usual_threads(problem) else usual | _WIDE_RING


def _fits_usual_threads(problem: DecodeProblem) -> bool:
    return max(row_widths(problem.shape).values()) <= ROUND_VALUES_A_THREAD * _USUAL_THREADS


def _attention(problem: DecodeProblem, capacity: Capacity, most_task_heads: int) -> list[Config]:
    """Return ways to cut attention into tasks, the likeliest first."""
    shape, positions = problem.shape, problem.position + 1
    group = shape.heads // shape.kv_heads

    def spread(task_heads: int) -> Config:
        fitting = capacity.sms // (shape.heads // task_heads)
        most = min(fitting, _MOST_SPLITS, ceil_div(positions, _FEWEST_POSITIONS_A_SPLIT))
        return {"task_heads": task_heads, "splits": max(1, most)}

    # Heads that share a task read their keys and values only once.
    divisors = [count for count in range(most_task_heads, 0, -1) if group % count == 0]
    if 4 * positions * shape.head_width <= _UNSPLIT_BYTES:
        return [{"task_heads": 1, "splits": 1}, spread(1)]
    return [spread(task_heads) for task_heads in divisors]
