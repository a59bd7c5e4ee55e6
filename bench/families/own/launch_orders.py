"""The orders in which a GPU runs a plan's launches again, so that a missing dependency shows.

Two launches race if neither waits for the other, and one may write a buffer that the other has.
Between them, the orders run each such pair both ways round. Sets of launches are bit masks here.
"""

import random
from collections import defaultdict
from collections.abc import Callable
from functools import reduce
from operator import or_

from bench.model.plan import Buffer, Kernel, Parameter, Plan


def orders_of(
    plan: Plan, parameters: Callable[[Kernel], list[Parameter]], seed: int
) -> list[list[int]]:
    count = len(plan.steps)
    if len({step.stream for step in plan.steps}) <= 1:
        return [list(range(count))]
    ancestors: list[int] = []
    for predecessors in plan.predecessors:
        ancestors.append(reduce(or_, (ancestors[each] | 1 << each for each in predecessors), 0))
    # For each launch, those that it has yet to run ahead of.
    unbeaten = [
        rivals & ~ancestors[number] & ~(1 << number) & ~_descendants(ancestors, 1 << number)
        for number, rivals in enumerate(_sharing_a_written_buffer(plan, parameters))
    ]
    generator, orders = random.Random(seed), list[list[int]]()
    while not orders or any(unbeaten):
        orders.append(_next_order(ancestors, unbeaten, generator))
        later = 0
        for number in reversed(orders[-1]):
            unbeaten[number] &= ~later
            later |= 1 << number
    return orders


def _next_order(ancestors: list[int], unbeaten: list[int], generator: random.Random) -> list[int]:
    """Adds as many of the wanted precedences to the plan's own as leave it free of cycles."""
    before = list(ancestors)
    for number in reversed(range(len(before))):
        if beaten := unbeaten[number] & ~before[number]:
            for other, earlier in enumerate(before):
                if (earlier | 1 << other) & beaten:
                    before[other] |= before[number] | 1 << number
    return sorted(range(len(before)), key=lambda at: (before[at].bit_count(), generator.random()))


def _sharing_a_written_buffer(
    plan: Plan, parameters: Callable[[Kernel], list[Parameter]]
) -> list[int]:
    users, writers = defaultdict[Buffer, int](int), defaultdict[Buffer, int](int)
    uses = []
    for number, launch in enumerate(plan.launches):
        pointed_at = launch.buffers_by_argument()
        for buffers, parameter in zip(pointed_at, parameters(launch.kernel), strict=False):
            for buffer in buffers:
                users[buffer] |= 1 << number
                writers[buffer] |= (not parameter.points_to_const) << number
                uses.append((number, buffer))
    rivals = [0] * len(plan.steps)
    for number, buffer in uses:
        rivals[number] |= users[buffer] if writers[buffer] >> number & 1 else writers[buffer]
    return rivals


def _descendants(ancestors: list[int], launches: int) -> int:
    return sum(1 << number for number, mask in enumerate(ancestors) if mask & launches)
