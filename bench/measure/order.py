"""The order of submitters within rounds."""

from collections.abc import Iterator

import numpy as np

from bench.model.plan import Array


def balanced_orders(count: int, seed: int) -> Iterator[Array]:
    """One order a round, from Williams squares with shuffled labels and rows.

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
