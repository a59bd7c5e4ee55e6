"""Follows what each callable reaches, either by a search from it or by seeing what it writes.

A search cannot follow every route, such as a hook that native code holds or a module that is
imported inside the function. So every array that Python's collector knows is watched too.
"""

import gc
import sys
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

from bench.comparison.state.arrays import DeviceArray, Spans, is_tensor, located
from bench.comparison.state.find_arrays import Named, Reach
from bench.comparison.state.host_state import HostState
from bench.comparison.state.journal import Journal
from bench.comparison.state.ownership import once_per_class
from bench.comparison.work import Work
from bench.devices.cuda.timed_stream import no_collection

UNNAMED = "an unnamed "


@dataclass
class _Further:
    """The state of one callable that no search from it leads to."""

    roots: dict[int, Named] = field(default_factory=dict)
    written: dict[str, DeviceArray] = field(default_factory=dict)
    # Outputs that a library has made once, and returns from every call.
    returned: dict[str, DeviceArray] = field(default_factory=dict)


class Followed:
    def __init__(self, journal: Journal, saved: Sequence[Reach], unreached: HostState) -> None:
        """The journal has the first contents of the `saved` arrays."""
        self._journal, self._unreached = journal, unreached
        self._further: dict[Work, _Further] = defaultdict(_Further)
        self.names = nearest_names(saved)
        self._tensors = {
            reach.arrays.get(name): tensor
            for reach in saved
            for name, tensor in reach.instances("torch", "Tensor").items()
        }

    # A search makes so many short-lived objects that it would set off full collections.
    @no_collection()
    def reach(self, work: Work, *, only_arrays: bool = False) -> Reach:
        further = self._further[work]
        reach = Reach([*work.roots(), *further.roots.values()], only_arrays=only_arrays)
        if arrays := further.written | further.returned:
            known = set(reach.arrays.values())
            reach.arrays |= {name: each for name, each in arrays.items() if each not in known}
        return reach

    def add_writes(self, work: Work, lasting: Mapping[str, DeviceArray]) -> None:
        """Record what the work has written, after some calls of that work alone.

        Each call has returned the `lasting` arrays. From now on the work reaches all of these.
        """
        further, journal = self._further[work], self._journal
        further.returned = {}
        reached = set(self.reach(work, only_arrays=True).arrays.values())
        others = [array for array in self.names if array not in reached and not array.on_host]
        outputs, changed = Spans(lasting.values()), journal.changed(others)
        written = {self.names[one]: one for one in others if one in changed or outputs.overlap(one)}
        further.written |= written
        known = Spans([*reached, *written.values()] if lasting else [])
        further.returned = {name: one for name, one in lasting.items() if not known.overlap(one)}
        roots = self._unreached.changed_objects()
        roots += [(name, self._tensors.get(array)) for name, array in written.items()]
        further.roots |= {id(value): (name, value) for name, value in roots}
        journal.set_aside -= {*written.values(), *nearest_names([Reach(roots)])}


def nearest_names(reaches: Sequence[Reach]) -> dict[DeviceArray, str]:
    """Return the first name that was found for each array, on the GPU or on the host."""
    names: dict[DeviceArray, str] = {}
    for reach in reaches:
        for name, array in (*reach.arrays.items(), *reach.host_arrays.items()):
            names.setdefault(array, name)
    return names


def alive_objects() -> list[object]:
    """Return every array, and every optimizer too, since it makes its arrays in its first step."""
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
    """Look only in the classes' own tables, so that no metaclass runs."""
    bases, torch = kind.__mro__, sys.modules.get("torch")
    if torch and torch.Tensor in bases:
        # One that takes over its operations is a compiler's fake, or wraps plain tensors.
        return kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    is_optimizer = torch and torch.optim.Optimizer in bases
    return bool(is_optimizer) or any("__cuda_array_interface__" in vars(each) for each in bases)
