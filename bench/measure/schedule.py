"""The order of the submitters in each round, and when there are enough rounds."""

from collections.abc import Callable, Iterator
from math import ceil
from typing import Literal

import numpy as np

from bench.model.plan import Array
from bench.records.statistics import MIN_ROUNDS_FOR_INTERVAL

MIN_ROUNDS = 21
TARGET_HALF_WIDTH = 0.01
BUDGET_NS = 2_000_000_000
# Work that is too slow for `MIN_ROUNDS` in this time gets fewer.
PATIENCE_NS = 20_000_000_000
# Control returns to Python about this often, so that Ctrl-C is heard.
_STRETCH_NS = 250_000_000


def balanced_orders(count: int, seed: int) -> Iterator[Array]:
    """Yield one order a round, from Williams squares with shuffled labels and rows.

    In each `count` rounds, or twice that for an odd count, every submitter takes every position
    and follows every other equally often, so neither drift nor a neighbour favours any.
    """
    random = np.random.default_rng(seed)
    places = np.arange(count)
    first_row = np.where(places % 2, (places + 1) // 2, -(places // 2))
    while True:
        labels = random.permutation(count)
        for shift in random.permutation(count):
            order = labels[(first_row + shift) % count]
            yield from (order, order[::-1]) if count % 2 else (order,)


def take_rounds(
    add_rounds: Callable[[int], None],
    widest_interval: Callable[[], float],
    elapsed_ns: Callable[[], int],
    fixed: int | None,
) -> Literal["rounds", "precision", "time"]:
    """Returns why it stopped. The rule looks at the intervals' widths, never at a verdict."""
    goal, done, stretch = fixed or MIN_ROUNDS, 0, 1
    while True:
        count = min(stretch, goal - done)
        add_rounds(count)
        done, spent = done + count, elapsed_ns()
        stretch = max(1, _STRETCH_NS * done // spent)
        if fixed:
            if done == fixed:
                return "rounds"
            continue
        is_late = (done >= MIN_ROUNDS and spent >= BUDGET_NS) or (
            done >= MIN_ROUNDS_FOR_INTERVAL and spent >= PATIENCE_NS
        )
        if is_late or done == goal:
            excess = widest_interval() / TARGET_HALF_WIDTH
            if excess <= 1 or is_late:
                return "precision" if excess <= 1 else "time"
            # Each look is a chance to stop on a lucky interval, so look seldom.
            goal = ceil(goal * min(2, max(1.5, excess**2)))
