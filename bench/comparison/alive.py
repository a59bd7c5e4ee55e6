"""The GPU arrays that exist in this process, however a callable may come by them.

A search from a callable cannot follow every route, such as a hook that native code holds or a
module that is imported inside the function. Python's collector knows every object.
"""

import gc
import sys
from collections.abc import Container, Iterator
from itertools import compress
from typing import Any

from bench.comparison.arrays import is_tensor, located
from bench.comparison.find_arrays import Named
from bench.comparison.ownership import once_per_class

UNNAMED = "an unnamed "


def alive_objects() -> list[object]:
    """The arrays, and the optimizers too, since those make their arrays in their first step."""
    objects = gc.get_objects()
    wanted = set(filter(_is_wanted, set(map(type, objects))))
    return list(compress(objects, map(wanted.__contains__, map(type, objects))))


def named_apart_from(objects: list[object], known_ids: Container[int]) -> Iterator[Named]:
    others: list[Any] = [each for each in objects if id(each) not in known_ids]
    for number, each in enumerate(others, 1):
        if not hasattr(type(each), "__cuda_array_interface__"):
            yield f"{UNNAMED}{type(each).__name__} #{number}", each
        elif (array := located(each)) and not array.on_host:
            # A result such as `loss` would keep its autograd graph alive.
            kept = array.owner if is_tensor(each) and not each.is_leaf else each
            yield f"{UNNAMED}{array.dtype}{list(array.shape)} #{number}", kept


@once_per_class
def _is_wanted(kind: Any) -> bool:
    """It looks in the classes' own tables, so that no metaclass runs."""
    bases, torch = kind.__mro__, sys.modules.get("torch")
    if torch and torch.Tensor in bases:
        # One that takes over its operations is a compiler's fake, or wraps plain tensors.
        return kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    is_optimizer = torch and torch.optim.Optimizer in bases
    return bool(is_optimizer) or any("__cuda_array_interface__" in vars(each) for each in bases)
