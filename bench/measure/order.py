"""The order of submitters within rounds."""

from collections.abc import Iterator

import numpy as np

from bench.plan import Array


def balanced_orders(count: int, seed: int) -> Iterator[Array]:
    """One order a round, from Williams squares with shuffled labels and rows.

    For an even count, in each `count` rounds every submitter takes every position once and
    follows every other once, so neither drift nor a neighbour's after-effects favours any.
    """
    random = np.random.default_rng(seed)
    places = np.arange(count)
    first_row = np.where(places % 2, (places + 1) // 2, -(places // 2))
    while True:
        labels = random.permutation(count)
        for shift in random.permutation(count):
            yield labels[(first_row + shift) % count]
