"""Makes other values for the arrays in `inputs`, such as the next replay of a graph would get.

They must be as valid as the user's own, since an index that is out of range faults the GPU.
"""

import numpy as np

from bench.model.numerics import at_least_single, is_float
from bench.model.plan import Array


def other_values(values: Array) -> Array:
    if is_float(values.dtype):
        wide = at_least_single(values)
        is_mask = np.isin(wide, (0, 1)).all() and wide.any() and not wide.all()
        return _rotated(values) if is_mask else _rescaled(wide).astype(values.dtype)
    if values.dtype.kind not in "biu":
        return values
    flat = values.reshape(-1)
    # Offsets and positions have to stay in order, and a single index has no other order.
    if values.dtype.kind != "b" and flat.max() > 1 and (flat[:-1] <= flat[1:]).all():
        return np.where(values > 1, values // 2, values)
    return _rotated(values)


def _rescaled(values: Array) -> Array:
    """Scale each value by a smooth function of its size.

    So signs, bounds and symmetries hold, and copies of an input in two types still agree.
    """
    if not values.any():
        return np.full_like(values, 0.5)
    sizes = np.where(np.isfinite(values) & (values != 0), np.abs(values), 1)
    rescaled: Array = values * (0.7 + 0.25 * np.sin(2 * np.log(sizes)))
    return rescaled


def _rotated(values: Array) -> Array:
    return np.roll(values, 1)
