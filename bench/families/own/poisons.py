"""What fills the memory that a user's kernels must write before they read it.

No one value spoils every result: `max` drops a NaN, and `min` drops a large number. So each of a
variant's four checks has another poison, and a result that depends on it is wrong in one of them.
"""

from enum import Enum
from typing import Any

import numpy as np

from bench.contract.problem import CHANGED_FIXTURE, TIMED_FIXTURE
from bench.devices.base import POISON_BYTES
from bench.model.modes import GRAPH, STREAM
from bench.model.numerics import is_float, limits_of
from bench.model.plan import Array


class Poison(Enum):
    NAN = "NaN"
    HIGH = "a very high value"
    LOW = "a very low value"
    ZERO = "zero"

    def filling(self, dtype: np.dtype[Any], count: int) -> Array:
        if self in (Poison.HIGH, Poison.LOW) and (is_float(dtype) or dtype.kind == "i"):
            limits = limits_of(dtype) if is_float(dtype) else np.iinfo(dtype)
            return np.full(count, limits.max if self is Poison.HIGH else limits.min, dtype)
        return np.full(count * dtype.itemsize, _BYTES[self], np.uint8).view(dtype)


_BYTES = dict(zip(Poison, POISON_BYTES, strict=True))

# By the input and the mode of a check. Work that runs only as a graph gets both extremes.
POISONS = {
    (TIMED_FIXTURE, STREAM.name): Poison.NAN,
    (TIMED_FIXTURE, GRAPH.name): Poison.HIGH,
    (CHANGED_FIXTURE, GRAPH.name): Poison.LOW,
    (CHANGED_FIXTURE, STREAM.name): Poison.ZERO,
}
