"""What each callable reaches: by a search from it, or by being seen to write it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bench.comparison.arrays import DeviceArray, Spans
from bench.comparison.find_arrays import Named, Reach
from bench.comparison.host_state import HostState
from bench.comparison.journal import Journal
from bench.comparison.work import Work
from bench.devices.cuda.timed_stream import no_collection


@dataclass
class _Further:
    """What no search leads to from one callable."""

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
        """After some calls of that work alone, which have each returned the `lasting` arrays.

        From now on the work counts as reaching those, and whatever its calls have changed.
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
    """Of the arrays on the GPU and on the host."""
    names: dict[DeviceArray, str] = {}
    for reach in reaches:
        for name, array in (*reach.arrays.items(), *reach.host_arrays.items()):
            names.setdefault(array, name)
    return names
