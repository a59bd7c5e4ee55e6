"""Calls a callable from the state that the user left, and records what the calls give."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from bench.comparison.options import REFERENCE
from bench.comparison.proof.caller import CALLS_IN_A_ROW
from bench.comparison.state.arrays import DeviceArray, Spans, is_array, is_tensor, located
from bench.comparison.state.find_arrays import Reach, values_in
from bench.comparison.state.other_inputs import other_values
from bench.comparison.state.ownership import has_state_dict
from bench.comparison.state.user_state import UserState
from bench.comparison.work import Work
from bench.devices.cuda.timed_stream import no_collection
from bench.errors import BenchError, UsageError
from bench.model.numerics import same_bits
from bench.model.plan import Array
from bench.user_code import theirs

# Contents that some arrays start with in place of the user's own.
Overrides = Mapping[DeviceArray, Array]


class Place(NamedTuple):
    """Where a callable keeps values. It is the same place if a call binds another array there."""

    # The array that was there before the calls, or else the name. For a gradient, its parameter's.
    origin: DeviceArray | str
    is_gradient: bool = False


class Held(NamedTuple):
    name: str
    values: Array
    # None for a value of the reference's that is no array in memory.
    array: DeviceArray | None


@dataclass(frozen=True)
class Outcome:
    """The outputs and the state after one call."""

    # By their path within what was returned, which is the same for a dict and a dataclass.
    outputs: dict[str, Held]
    # Every GPU array that the callable keeps. Values that are as before take no further memory.
    state: dict[Place, Held]
    # What the places held before the first call.
    before: dict[Place, Held]
    # The arrays that the user has said are scratch space.
    scratch: Spans

    @cached_property
    def changed(self) -> list[Place]:
        return [
            place for place, now in self.state.items() if not is_same(self.before.get(place), now)
        ]

    @property
    def output_arrays(self) -> list[DeviceArray]:
        return [output.array for output in self.outputs.values() if output.array]

    @property
    def works_in_place(self) -> bool:
        written = (self.before[place].array for place in self.changed if place in self.before)
        return any(map(Spans(filter(None, written)).overlap, self.output_arrays))


def is_same(first: Held | None, second: Held | None) -> bool:
    """Return whether both are the same array, with the same bits."""
    if first is None or second is None or first is second:
        return first is second
    return first.array == second.array and same_bits(first.values, second.values)


class Trial:
    def __init__(self, work: Work, state: UserState, scratch: object) -> None:
        self.work, self._state, self._journal, self._scratch = work, state, state.journal, scratch
        self.is_reference = work.name == REFERENCE
        # All that are seen to be bound to each place, the nearest first.
        self.names: dict[Place, dict[str, None]] = defaultdict(dict)
        # An autotuner runs its kernel many times in a first call, so these values are not used.
        self._begin()
        first, second = (self._outputs(self._call()) for _ in range(CALLS_IN_A_ROW))
        again = {held.array for held in second.values() if held.array and not held.array.on_host}
        lasting = {name: array for name, _, array in first.values() if array in again}
        state.followed.add_writes(work, lasting)
        self.returned = Spans(held.array for held in first.values() if held.array)
        state.restore()
        reach = state.followed.reach(work)
        self._at_start = reach.arrays
        self.parameters = reach.parameters()
        # A scaler's state is a means of computing in fp16, and no result.
        self._scalers = reach.instances("torch.amp", "GradScaler")
        saved = [each for each in self._at_start.values() if each not in self._journal.too_large]
        self._journal.remember(saved)
        self.contents = self._journal.read_all(saved)

    @no_collection()
    def run(self, calls: int, overrides: Overrides, varies_inputs: bool = False) -> list[Outcome]:
        """With `varies_inputs`, no answer that the first call has cached is right in the second."""
        self._begin()
        self._write(overrides)
        if self.work.reset:
            before = self._held(self._arrays(), {})
        else:
            before = self._held(self._at_start, {}, {**self.contents, **overrides})
        outcomes = []
        for call in range(calls):
            if call and varies_inputs:
                self._write({one: other_values(overrides[one]) for one in self._state.other_inputs})
            outputs = self._outputs(self._call())
            state = self._held(self._arrays(), before)
            outcomes.append(Outcome(outputs, state, before, self._scratch_now()))
        return outcomes

    def try_run(self, calls: int, overrides: Overrides, varies_inputs: bool) -> list[Outcome]:
        """Return no outcome if the work insists on its own values, such as rows that sum to 1."""
        try:
            return self.run(calls, overrides, varies_inputs)
        except BenchError:
            raise
        except Exception:
            return []

    def _write(self, overrides: Overrides) -> None:
        with self._journal.staging():
            for array, values in overrides.items():
                self._journal.write(array, values)

    def _scratch_now(self) -> Spans:
        given = self._scratch
        if callable(given) and not has_state_dict(given):
            given = theirs(given)
        return Spans(Reach([("scratch", given), *self._scalers.items()]).arrays.values())

    def _begin(self) -> None:
        self._state.restore()
        self.work.reset_on(self._state.stream.object)()
        self._state.stream.wait()

    def _call(self) -> object:
        stream = self._state.stream
        returned = self.work.call_on(stream.object)()
        stream.wait()
        stream.adopt_torch()
        return returned

    def _arrays(self) -> dict[str, DeviceArray]:
        return self._state.followed.reach(self.work, only_arrays=True).arrays

    def _held(
        self,
        arrays: Mapping[str, DeviceArray],
        before: Mapping[Place, Held],
        known: Overrides | None = None,
    ) -> dict[Place, Held]:
        """Return what each place holds. Contents that are `known` are not read."""
        bound: dict[Place, tuple[str, DeviceArray]] = {}
        first_names = {array: name for name, array in reversed(list(arrays.items()))}
        for name, array in arrays.items():
            holder = name.removesuffix(".grad")
            is_gradient = holder != name and holder in arrays
            own = holder if is_gradient else name
            place = Place(self._at_start.get(own) or first_names[arrays[own]], is_gradient)
            self.names[place][own] = None
            # Of several names for one array, one that has been rebound tells what a call did.
            if place not in bound or (array != place.origin and not is_gradient):
                bound[place] = name, array
        held = {}
        with self._journal.staging():
            for place, (name, array) in bound.items():
                if (values := (known or {}).get(array)) is None:
                    was = before.get(place)
                    values = self._journal.read(array, was and was.values)
                held[place] = Held(name, values, array)
        return held

    def _outputs(self, returned: object) -> dict[str, Held]:
        root = "the result"
        if self.work.outputs is not None and not (self.is_reference and returned is not None):
            root, returned = "outputs", self.work.given_outputs()
        outputs = {}
        for name, value in values_in(root, returned):
            if array := located(value) if is_array(value) else None:
                values = _as_its_library_shows_it(self._journal.copy_of(array), value)
            elif self.is_reference and isinstance(value, np.ndarray | np.generic | Number):
                if not (values := np.array(value)).size:
                    continue
            else:
                continue
            path = re.sub(r"\['(\w+)'\]", r".\1", name.removeprefix(root))
            outputs[path] = Held(name, values, array)
        if self.is_reference and not outputs and returned is not None:
            raise UsageError(f"`reference` gives no array: it is a {type(returned).__name__}.")
        return outputs


def _as_its_library_shows_it(values: Array, array: Any) -> Array:
    """Memory holds a broadcast axis once, and PyTorch conjugates by setting a flag."""
    if is_tensor(array) and values.dtype.kind == "c" and array.is_conj():
        values = values.conj()
    shape = tuple(getattr(array, "shape", values.shape))
    return values if shape == values.shape else np.broadcast_to(values, shape).copy()
