"""Weights and caches that come from a seed, scaled so that activations are like a real model's.

Drawing a billion normal numbers would take longer than the rest of a run. So each row is a window
into one pool of normal numbers. Windows that start at different places are uncorrelated, and no
two rows of an array start at the same place.
"""

from math import prod, sqrt

import numpy as np
from ml_dtypes import bfloat16
from numpy.lib.stride_tricks import sliding_window_view

from bench.families.decode.shapes import ModelShape
from bench.model.plan import Array

# The root mean square of queries and keys. Attention scores then have a deviation of 2, so a head
# attends mostly to a few positions. Nearly even weights would hide a wrong score.
QK_SIZE = sqrt(2)
# The size of each matrix's output, for an input of size 1. Attention averages its values and SwiGLU
# shrinks its input, so the matrices after them enlarge, and both add about as much to the residual.
_GAINS = {"embedding": 2, "qkv": QK_SIZE, "output": 1, "gate": 1, "up": 1, "down": 1, "head": 2}
_LEAST_POOL = 1 << 16


def seeded_weights(shape: ModelShape, seed: int) -> dict[str, Array]:
    rng, weights = np.random.default_rng([seed, 0]), {}
    for role, sizes in shape.weight_shapes.items():
        if role in _GAINS:
            weights[role] = normal_rows(rng, sizes, _GAINS[role] / sqrt(sizes[-1]))
        else:
            mean = QK_SIZE if role in ("q_norm", "k_norm") else 1
            weights[role] = (mean * rng.uniform(0.6, 1.4, sizes)).astype(bfloat16)
    return weights


def normal_rows(rng: np.random.Generator, sizes: tuple[int, ...], deviation: float) -> Array:
    rows, width = prod(sizes[:-1]), sizes[-1]
    places = max(rows, _LEAST_POOL)
    pool = (deviation * rng.standard_normal(places + width, np.float32)).astype(bfloat16)
    # NumPy copies its own integers much faster than it copies bfloat16.
    windows = sliding_window_view(pool.view(np.uint16), width)
    return windows[rng.choice(places, rows, replace=False)].view(bfloat16).reshape(sizes)
