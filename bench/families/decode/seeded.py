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
# The deviation of the logits.
_LOGIT_SIZE = 2
_LEAST_POOL = 1 << 16


def seeded_weights(shape: ModelShape, seed: int) -> dict[str, Array]:
    rng, gains, weights = np.random.default_rng([seed, 0]), _gains(shape), {}
    for role, sizes in shape.weight_shapes.items():
        if role in gains:
            weights[role] = _normal_rows(rng, sizes, gains[role] / sqrt(sizes[-1]))
            continue
        scales = rng.uniform(0.6, 1.4, sizes) * (QK_SIZE if role in ("q_norm", "k_norm") else 1)
        # Without these signs, a tied head would always choose the token that went in.
        signs = rng.choice([-1, 1], sizes) if role == "final_norm" else 1
        weights[role] = (signs * scales).astype(bfloat16)
    return weights


def _gains(shape: ModelShape) -> dict[str, float]:
    """Return the size of each matrix's output, for an input of size 1.

    All layers together add about as much to the residual as the embedding does. If each added that
    much, rounding errors would grow from layer to layer as they do in no trained model.
    """
    to_residual = _LOGIT_SIZE / sqrt(shape.hidden * shape.layers)
    return {
        "embedding": _LOGIT_SIZE,
        "qkv": QK_SIZE,
        "output": to_residual,
        "gate": 1,
        "up": 1,
        "down": to_residual,
        "head": _LOGIT_SIZE,
    }


def seeded_cache(rng: np.random.Generator, sizes: tuple[int, ...]) -> Array:
    """Return keys or values that are as large as those that the seeded weights give."""
    return _normal_rows(rng, sizes, QK_SIZE)


def _normal_rows(rng: np.random.Generator, sizes: tuple[int, ...], deviation: float) -> Array:
    rows, width = prod(sizes[:-1]), sizes[-1]
    places = max(rows, _LEAST_POOL)
    pool = (deviation * rng.standard_normal(places + width, np.float32)).astype(bfloat16)
    # NumPy copies its own integers much faster than it copies bfloat16.
    windows = sliding_window_view(pool.view(np.uint16), width)
    chosen: Array = windows[rng.choice(places, rows, replace=False)].view(bfloat16)
    return chosen.reshape(sizes)
