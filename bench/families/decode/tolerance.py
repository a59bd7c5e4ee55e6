"""How far a right program may stray from the reference.

How much a rounding error grows through the layers depends on the weights, and trained models
differ widely in that. So it is measured. The reference runs once more with every intermediate
result moved up or down, at random, by the same tiny share. The outputs move in proportion to that
share, so the one run tells what rounding to any type would do.
"""

from typing import NamedTuple

import numpy as np

from bench.families.decode.reference import Entries, Model, Step, forward
from bench.model.plan import Array

_PROBE = 2.0**-30


class Precision(NamedTuple):
    # The largest relative error of one rounding.
    rounding: float
    # How many times the measured effect of such errors is allowed.
    margin: float


# A long sum rounds once for each term, and a GPU's exp and rsqrt are off by a few roundings.
FP32 = Precision(2.0**-24, 32)
# PyTorch sums in fp32 and rounds only each operation's result, which is just what the probe does.
BF16 = Precision(2.0**-8, 2)


class Sensitivity(NamedTuple):
    """The most that an output moves, for each unit of relative error in the intermediates."""

    logits: Array
    # One number for each layer.
    entries: Entries


def sensitivity(model: Model, token: Array, past: Entries, exact: Step) -> Sensitivity:
    rng = np.random.default_rng(0)

    def disturb(values: Array) -> Array:
        return np.asarray(values * rng.choice([1 - _PROBE, 1 + _PROBE], values.shape))

    moved = forward(model, token, past, exact.entries.rounded(), disturb)
    by_layer = (
        np.abs(after - before).max(axis=(1, 2, 3), keepdims=True) / _PROBE
        for before, after in zip(exact.entries, moved.entries, strict=True)
    )
    return Sensitivity(np.abs(moved.logits - exact.logits).max() / _PROBE, Entries(*by_layer))


def error_shares(
    got: Array, right: Array, sensitivity: Array, precision: Precision, is_bf16: bool = False
) -> Array:
    """Return each error as a share of its tolerance, after half the last place of a bfloat16."""
    errors = np.abs(got.astype(np.float64) - right)
    if is_bf16:
        errors = np.maximum(0, errors - np.ldexp(1.0, np.frexp(right)[1] - 9) * (right != 0))
    allowed = precision.margin * precision.rounding * (sensitivity + np.abs(right))
    return np.asarray(errors / np.maximum(allowed, np.finfo(np.float32).tiny))
