"""Saves all that a user's callables can change before their first call, and puts it back."""

import signal
import sys
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from bench.comparison.state.arrays import DeviceArray, smallest
from bench.comparison.state.find_arrays import MAX_OBJECTS, Named, Reach
from bench.comparison.state.followed import Followed, alive_objects, named_apart_from, nearest_names
from bench.comparison.state.host_state import HostState, shared_generators
from bench.comparison.state.journal import Journal, room_on_host
from bench.comparison.state.other_inputs import other_values
from bench.comparison.state.ownership import has_state_dict
from bench.comparison.user_stream import UserStream
from bench.comparison.work import Work
from bench.devices.cuda.timed_stream import no_collection
from bench.errors import CheckError
from bench.formatting import listed, size
from bench.user_code import theirs

# Where not every array can be saved, the rest of the memory is left for the checks' own copies.
_SHARE_OF_ROOM = 1 / 4


class UserState:
    """Saves the state, and raises CheckError if some cannot be restored and that is not allowed."""

    # Saving makes so many objects that it would set off full collections.
    @no_collection()
    def __init__(
        self,
        works: Sequence[Work],
        stream: UserStream,
        cleanup: ExitStack,
        allow_changes: bool,
        inputs: Sequence[DeviceArray] = (),
    ) -> None:
        self.stream, self.journal = stream, Journal(stream.device.memory)
        self._reset = works[0].reset_on(stream.object)
        alive = alive_objects()
        roots = [root for work in works for root in work.roots()]
        given = [("outputs", work.outputs_before_any_call()) for work in works]
        reach = Reach([*roots, *given])
        self._state_dicts = list(_state_dicts(reach.objects))
        saved = Reach((f"{name}.state_dict()", each) for name, _, each in self._state_dicts)
        reached = dict.fromkeys(inputs, "inputs") | nearest_names([reach, saved])
        self.journal.too_large = _too_large(reached, room_on_host())
        self.irreversible, self.is_cut_short = reach.irreversible, reach.is_cut_short
        self._obstacles = list(self._why_not_restorable(reached))
        if self._obstacles and not (allow_changes or works[0].reset):
            raise CheckError(
                f"Nothing was called, since not all could be restored. {' '.join(self._obstacles)} "
                "Give a `reset` that restores what the work changes there. If it changes nothing "
                "there, or if changes are fine, give allow_changes=True (--allow-changes)."
            )
        stream.wait()  # a state_dict may hold copies that are still being made
        self.journal.remember(reached)
        self._objects = HostState([*reach.objects, *saved.objects, *shared_generators()])

        known_ids = {id(value) for _, value in reach.objects}
        unreached = Reach(named_apart_from(alive, known_ids))
        others = self.journal.set_aside = nearest_names([unreached]).keys() - reached.keys()
        self.journal.too_large |= _too_large(others, room_on_host() * _SHARE_OF_ROOM)
        self.journal.remember(others)
        self._unreached = HostState(one for one in unreached.objects if id(one[1]) not in known_ids)
        cleanup.push(self._restore_at_the_end)

        self.followed = Followed(self.journal, [reach, saved, unreached], self._unreached)
        self.tensors = [*reach.instances("torch", "Tensor").items()]
        self.tensors += unreached.instances("torch", "Tensor").items()
        known = (array for array in inputs if array not in self.journal.too_large)
        self.other_inputs = {array: other_values(self.journal.read(array)) for array in known}

    def restore(self) -> None:
        """Put back all that was saved before the first call."""
        try:
            self._unreached.restore()
            self._objects.restore()
        finally:
            self.stream.wait()
            self.journal.restore()
        self.stream.restore_random_state()
        if self._state_dicts:
            for _, holder, state_dict in self._state_dicts:
                theirs(holder.load_state_dict, state_dict)
            # Loading may have bound names to copies of their values.
            self._objects.restore()
            self.stream.wait()

    def _restore_at_the_end(self, kind: object, error: BaseException | None, frames: Any) -> None:
        with _ctrl_c_deferred(), ExitStack() as steps:
            if error:
                steps.enter_context(_noting_failure(error))
            steps.callback(self._restore_those_set_aside)
            steps.callback(self.restore)
            if error:
                self.stream.end_any_capture()
            if self._obstacles:
                self._reset()

    def _restore_those_set_aside(self) -> None:
        """A later call may have written what the first ones did not."""
        self.journal.restore(self.journal.changed(self.journal.set_aside - self.journal.too_large))

    def _why_not_restorable(self, names: Mapping[DeviceArray, str]) -> Iterator[str]:
        if too_large := [name for one, name in names.items() if one in self.journal.too_large]:
            needed = size(sum(array.nbytes for array in names))
            yield (
                f"The work reaches {needed} of arrays, and {size(room_on_host())} of free host "
                f"memory is too little to save and check {listed(too_large, 3)}."
            )
        if irreversible := listed((f"`{name}`" for name in self.irreversible), 3):
            yield (
                f"The work reaches {irreversible}, and an iterator, a queue or a "
                "CuPy generator cannot be set back once it has been used."
            )
        if self.is_cut_short:
            yield f"The work reaches over {MAX_OBJECTS:,} objects, which are too many to save."


def _too_large(arrays: Collection[DeviceArray], room: float) -> set[DeviceArray]:
    """Return no array if all fit in the room, and otherwise the largest ones."""
    if sum(array.nbytes for array in arrays) <= room:
        return set()
    return set(arrays).difference(smallest(arrays, room * _SHARE_OF_ROOM))


def _state_dicts(objects: Iterable[Named]) -> Iterator[tuple[str, Any, object]]:
    """An object may keep state where only its `state_dict` finds it, such as in native code.

    PyTorch's own classes keep all of theirs in attributes, which are saved anyway.
    """
    module_class = getattr(sys.modules.get("torch.nn"), "Module", ())
    holder: Any
    for name, holder in objects:
        kind = type(holder)
        if not (has_state_dict(holder) and hasattr(kind, "load_state_dict")):
            continue
        is_torchs = str(getattr(kind.state_dict, "__module__", "")).startswith("torch.")
        if not (is_torchs or issubclass(kind, module_class)):
            with suppress(Exception):  # it may have no state to give yet
                yield name, holder, holder.state_dict()


@contextmanager
def _noting_failure(first_error: BaseException) -> Iterator[None]:
    """After a fault every call to the GPU fails, which must not hide the first error."""
    try:
        yield
    except Exception as failure:
        first_error.add_note(f"Restoring the state failed too, so some may be changed: {failure}")


@contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """A second Ctrl-C must not leave half of the arrays restored."""
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or usual is None:
        yield
        return
    pressed: list[int] = []
    signal.signal(signal.SIGINT, lambda number, frame: pressed.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if pressed:
            signal.raise_signal(signal.SIGINT)
