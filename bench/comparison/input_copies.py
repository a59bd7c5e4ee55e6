"""Makes the copies that bring new inputs into a graph's fixed buffers.

A plain call can read a new array wherever it lies. A graph reads the addresses that it was captured
with, so a program has to copy each new input there before every replay.
"""

import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from bench.comparison.proof.caller import Caller
from bench.comparison.state.arrays import DeviceArray, Spans, is_array, is_tensor, located
from bench.comparison.state.find_arrays import values_in
from bench.errors import UsageError
from bench.user_code import theirs

MAX_INPUTS = 1000


def input_arrays(inputs: object) -> list[DeviceArray]:
    """`inputs` is arrays in any containers, a function that returns them, or None."""
    if inputs is None:
        return []
    given = theirs(inputs) if callable(inputs) else inputs
    found: dict[DeviceArray, None] = {}
    for name, value in values_in("inputs", given):
        # A batch often holds numbers and flags beside its arrays, and those need no copy.
        if is_array(value) and (array := located(value)):
            if array.on_host:
                raise UsageError(
                    f"{name} is on the host. Give the GPU arrays that the callable reads. A copy "
                    "from the host is needed with or without a graph, so it is not timed."
                )
            found[array] = None
    if not found:
        raise UsageError(f"`inputs` holds no GPU array: it is a {type(given).__name__}.")
    if len(found) > MAX_INPUTS:
        raise UsageError(
            f"`inputs` holds {len(found):,} arrays, and the limit is {MAX_INPUTS:,}. Give only "
            "those that get new values for each call."
        )
    return list(found)


def inputs_of(callers: Sequence[Caller], arrays: Sequence[DeviceArray]) -> list[list[DeviceArray]]:
    """Each callable pays for the inputs that it reaches, and for those that none is seen to."""
    reached = [Spans(caller.arrays_at_start.values()) for caller in callers]
    unseen = {each for each in arrays if not any(spans.overlap(each) for spans in reached)}
    return [[each for each in arrays if each in unseen or own.overlap(each)] for own in reached]


def copier(arrays: Iterable[DeviceArray]) -> Callable[[], None]:
    """Copies from Python with the array's own library, as the user's program will."""
    copies = [theirs(_copy_into, array) for array in arrays]

    def copy_all() -> None:
        for copy in copies:
            copy()

    return copy_all


def _copy_into(array: DeviceArray) -> Callable[[], object]:
    target: Any = array.owner
    if is_tensor(target):
        target = _outside_autograd(target)
    elif not hasattr(target, "copy"):
        # Numba's own copy would go to another stream.
        import cupy

        target = cupy.asarray(target)
    if tuple(target.shape) != array.shape:
        # A broadcast axis holds its values once.
        target = target[tuple(map(slice, array.shape))]
    if is_tensor(target):
        return partial(target.copy_, target.clone())
    return partial(target.__setitem__, ..., target.copy())


def _outside_autograd(tensor: Any) -> Any:
    """Return a new tensor over the same memory.

    A write to the user's own would break a backward pass that has saved it, and is forbidden if the
    tensor was made in inference mode.
    """
    alias = sys.modules["torch"].empty(0, dtype=tensor.dtype, device=tensor.device)
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    return alias.set_(tensor.untyped_storage(), *layout)
