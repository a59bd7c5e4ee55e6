"""Calls a user's work again and again from the same state, to learn what its graph must give."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import inf

import numpy as np

from bench.comparison.proof.expectation import Expectation
from bench.comparison.proof.plain_call import PlainCall, as_if_captured, watched
from bench.comparison.state.arrays import DeviceArray, Spans, smallest
from bench.comparison.state.find_arrays import Reach
from bench.comparison.state.host_state import HostState, shared_generators
from bench.comparison.state.journal import Snapshot
from bench.comparison.state.user_state import UserState
from bench.comparison.work import Work
from bench.devices.cuda.calls import now_ns
from bench.devices.cuda.timed_stream import no_collection
from bench.model.numerics import is_float
from bench.model.plan import Array
from bench.records.summary import Agreement

# The second shows whether state is carried from one to the next.
CALLS_IN_A_ROW = 2
# Outputs that may be stale are scrambled one at a time, unless there are more than this.
TRIED_SINGLY = 8
# Compilers, autotuners and workspaces settle within these, and must not run in a capture.
_WARM_UPS = 3
_REPEATS, _REPEATS_IF_NOISY = 3, 8
# Work that only every so many calls do shows within a long run.
LONG_RUN, _LONG_RUN_NS = 32, 1_000_000_000
# Work that counts its calls on the host may do something else much later.
_LONGER_RUN, _LONGER_RUN_NS = 1024, 2_000_000_000
# To copy whole outputs after each of so many calls could take minutes.
_SAMPLED_OUTPUTS, _SAMPLED_ELEMENTS = 8, 256
# To copy all the weights of a large model before each of hundreds of turns could take hours.
_SET_BACK_BYTES = 4 * 2**20


def warmed_up(works: Sequence[Work], state: UserState) -> "list[Caller]":
    """Warm each work up. All then start from the first contents, and what the warm-ups made."""
    callers = [Caller(work, state) for work in works]
    for caller in callers:
        caller.warm_up()
        state.journal.restore()
    with no_collection():
        reaches = [state.followed.reach(work) for work in works]
        objects = {id(value): (name, value) for each in reaches for name, value in each.objects}
        start = HostState([*objects.values(), *shared_generators()])
    for caller, reach in zip(callers, reaches, strict=True):
        caller.start_from(start, reach)
    return callers


class Caller:
    """Calls one work, and follows its outputs and every array that the calls change or rebind."""

    def __init__(self, work: Work, state: UserState) -> None:
        self.work, self.state, self.journal = work, state, state.journal
        self._stream = stream = state.stream
        self.plain_call, self.reset = work.call_on(stream.object), work.reset_on(stream.object)
        self.plain = PlainCall()
        # How the operations of a capture agree with those of a plain call, where they differ.
        self.captured_agreement: Agreement | None = None
        self.outputs: dict[str, DeviceArray] = {}
        self._also_written: list[str] = []
        self._stale: list[DeviceArray] = []
        # What calls write in place, and those of them that may run out of bounds as an index.
        self.advancing: list[DeviceArray] = []
        self.counters: list[DeviceArray] = []

    def call(self) -> object:
        """Call the work with the operations that a capture records, since a graph holds those."""
        is_other = self.plain.has_other_operations
        return (as_if_captured(self.plain_call) if is_other else self.plain_call)()

    def arrays(self) -> dict[str, DeviceArray]:
        """Return the GPU arrays, by the names that they are bound to now."""
        return self.reach().arrays

    def reach(self) -> Reach:
        return self.state.followed.reach(self.work, only_arrays=True)

    def warm_up(self) -> None:
        for _ in range(_WARM_UPS):
            self.reset()
            before = self.outputs
            self.call_once()
            self._stream.adopt_torch()
        lasting = {name: one for name, one in self.outputs.items() if before.get(name) == one}
        self.outputs, before = {}, {}  # They would keep the outputs' memory in use.
        if self._stream.uses_torch:
            self.plain = watched(self.plain_call, self.reset, self.state.tensors)
            self._stream.wait()
        # `torch.compile` takes the memory of its outputs away from them at the next call.
        self.state.followed.add_writes(self.work, {} if self.plain.replays_a_graph else lasting)

    def start_from(self, start: HostState, reach: Reach) -> None:
        """`reach` is what its own work reaches at that start."""
        self._start, self._host_arrays = start, reach.host_arrays
        self.generators = reach.instances("torch", "Generator")
        schedulers = reach.instances("torch.optim.lr_scheduler", "LRScheduler")
        self._schedulers = [(name, each, _epoch(each)) for name, each in schedulers.items()]
        self.dynamic_layers = list(reach.instances("transformers.cache_utils", "DynamicLayer"))
        self.arrays_at_start = reach.arrays
        self._reached = {*reach.arrays.values(), *reach.host_arrays.values()}
        self._reached |= self.state.other_inputs.keys()
        self.journal.remember(self._reached)
        self._changing = self._reached

    def rewind(self, *, fully: bool = True, for_timing: bool = False) -> None:
        """Go back to the start. Unless `fully`, skip arrays that no call was seen to change."""
        self._start.restore()
        self._stream.restore_random_state()
        self.journal.restore(self._reached if fully else [*self._changing, *self._stale])
        for array in () if for_timing else self._stale:
            self.journal.scramble(array, surely=True)
        self.reset()
        self._stream.wait()

    def set_back(self) -> None:
        """Quickly undoes what calls advance, so that each turn of them is like the first."""
        if self.host_changes:
            self._start.restore()
        self.journal.restore(self.advancing)

    def snapshot(self) -> Snapshot:
        """Take a snapshot after a rewind, which has set back every name that no `reset` rebinds."""
        if self.work.reset:
            return Snapshot(self.journal, self.arrays())
        return Snapshot(self.journal, self.arrays_at_start, is_restored=not self._stale)

    def expectations(self) -> dict[str, Expectation]:
        """Return what to expect of each output that a call writes, and of all else that changes."""
        self.rebound, stale = self._look_at_one_call()
        changing = self.journal.changed(self._reached)
        unwritten = self._overwrite_stale(stale)
        self._changing = changing
        self.look_at_calls(LONG_RUN)
        now, outputs = self.arrays(), set(self.outputs.values())
        written = [*self.changed_by_calls, *self.rebound]
        named = {now[name]: name for name in reversed(written) if name in now}
        self._also_written = [
            name for array, name in reversed(named.items()) if array not in outputs
        ]

        first = self.values_after(self.call_once, expected={})
        expected = {name: Expectation(values) for name, values in first.items()}
        for repeat in range(1, _REPEATS_IF_NOISY):
            if repeat == _REPEATS and not any(each.noise for each in expected.values()):
                break
            again = self.values_after(self.call_once, expected)
            expected = {name: each for name, each in expected.items() if name in again}
            for name, each in expected.items():
                each.add_repeat(again.pop(name))
        unwritten &= self.outputs.keys()
        return {name: each for name, each in expected.items() if name not in unwritten}

    def look_at_calls(self, count: int, most_ns: int = _LONG_RUN_NS) -> None:
        """Learns what so many calls in a row change, on the GPU and on the host."""
        self.long_run, self.changed_by_calls = self.changed_by(self.call, count, most_ns)
        changed = self.journal.changed(self._reached)
        self._changing = self._changing | changed
        self.counters = [each for each in changed if _may_be_an_index(each)]
        self.advancing = [*self.counters, *smallest(changed, _SET_BACK_BYTES)]
        # A generator on the GPU keeps its offset on the host, but PyTorch's replay advances that.
        on_gpu = {name for name, each in self.generators.items() if each.device.type == "cuda"}
        self.host_changes = [name for name in self._start.changed_values() if name not in on_gpu]
        self.host_changes += [n for n, each in self._host_arrays.items() if each in changed]
        self.stepped_schedulers = [
            name for name, each, epoch in self._schedulers if _epoch(each) != epoch
        ]

    def lengthen_the_long_run(self) -> bool:
        """Look at many more calls. Return False if they are too slow or change no host value."""
        if not self.host_changes or self.long_run < LONG_RUN:
            return False
        self.look_at_calls(_LONGER_RUN, _LONGER_RUN_NS)
        return True

    def changed_by(
        self, call: Callable[[], object], count: int, most_ns: float = inf, beyond: float = 0
    ) -> tuple[int, list[str]]:
        """Make up to `count` calls. Return how many were made, and the names that they changed."""
        self.rewind()
        before, instruments = self.snapshot(), self._stream.device.instruments
        made, deadline = 0, now_ns(instruments) + most_ns
        while made < count and now_ns(instruments) < deadline:
            self._reset_if_due(made)
            call()
            self._stream.wait()
            made += 1
        return made, before.changed(self.arrays(), beyond)

    def values_after(
        self,
        call: Callable[[], Mapping[str, DeviceArray]],
        expected: Mapping[str, Expectation],
        scrambled: Iterable[DeviceArray] = (),
        fully: bool = False,
    ) -> dict[str, list[Array]]:
        """Return what each name holds after each call in a row. Expected values are shared."""
        self.rewind(fully=fully)
        with self.journal.staging():
            for array in scrambled:
                self.journal.scramble(array, surely=True)
        calls = [
            self.read(call(), {name: each.values[number] for name, each in expected.items()})
            for number in range(CALLS_IN_A_ROW)
        ]
        names = [name for name in calls[0] if all(name in each for each in calls)]
        return {name: [each[name] for each in calls] for name in names}

    def values_after_long_run(
        self, replay: Callable[[], Mapping[str, DeviceArray]] | None
    ) -> dict[str, Array]:
        """Return the values after many calls or replays. Each output starts with a sample of each.

        Without those samples, a call that differs and leaves no trace in the next would pass.
        """
        self.rewind()
        names = [name for name, each in self.outputs.items() if each not in self.journal.too_large]
        samples: dict[str, list[Array]] = {name: [] for name in names[:_SAMPLED_OUTPUTS]}
        for made in range(1, self.long_run):
            self._sample(replay() if replay else self.work.outputs_after(self.call()), samples)
            self._reset_if_due(made)
        last = self.read((replay or self.call_once)())
        return last | {
            name: np.concatenate([*earlier, last[name]], axis=None)
            for name, earlier in samples.items()
            if name in last
        }

    def read(
        self, arrays: Mapping[str, DeviceArray], likely: Mapping[str, Array] | None = None
    ) -> dict[str, Array]:
        by_array = {arrays[name]: each for name, each in (likely or {}).items() if name in arrays}
        contents = self.journal.read_all(arrays.values(), by_array)
        return {name: contents[array] for name, array in arrays.items()}

    def call_once(self) -> dict[str, DeviceArray]:
        returned = self.call()
        self._stream.wait()
        return self.written_after(returned)

    def written_after(self, returned: object) -> dict[str, DeviceArray]:
        self.outputs = self.work.outputs_after(returned)
        now = self.arrays() if self._also_written else {}
        return self.outputs | {name: now[name] for name in self._also_written if name in now}

    def _sample(self, outputs: Mapping[str, DeviceArray], samples: dict[str, list[Array]]) -> None:
        self._stream.wait()
        for name in samples.keys() & outputs.keys():
            samples[name].append(self.journal.copy_of(outputs[name].first_row(_SAMPLED_ELEMENTS)))

    def _reset_if_due(self, calls_made: int) -> None:
        """Work that counts or needs a `reset` may not survive more calls in a row than that."""
        if calls_made and calls_made % LONG_RUN == 0:
            self.journal.restore(self.counters)
            self.reset()
            self._stream.wait()

    def _overwrite_stale(self, stale: dict[str, DeviceArray]) -> set[str]:
        """An array that still holds an earlier call's answer would pass whatever the graph does.

        Returns those that no call writes. They are inputs, and keep their values.
        """
        unwritten = set[str]()
        self.journal.remember(stale.values())
        # One at a time, since a scrambled input could keep a call from writing the others.
        for group in [[name] for name in stale] if len(stale) <= TRIED_SINGLY else [list(stale)]:
            self._stale = [stale[name] for name in group]
            unwritten |= set(group).intersection(self._look_at_one_call()[1])
            self.journal.restore(self._stale)
        self._stale = [array for name, array in stale.items() if name not in unwritten]
        return unwritten

    def _look_at_one_call(self) -> tuple[dict[str, DeviceArray], dict[str, DeviceArray]]:
        """Return the names that a call rebinds, and the written arrays that hold old values."""
        self.rewind()
        before = self.snapshot()
        self.call_once()
        now, changed = self.arrays(), set(before.changed(before.arrays))
        rebound = {name: one for name, one in before.arrays.items() if now.get(name, one) != one}
        unchanged = Spans(each for name, each in before.arrays.items() if name not in changed)
        written = self.outputs | {name: now[name] for name in rebound}
        return rebound, {name: each for name, each in written.items() if unchanged.overlap(each)}


def _may_be_an_index(array: DeviceArray) -> bool:
    return not is_float(array.dtype) or array.nbytes == array.dtype.itemsize


def _epoch(scheduler: object) -> object:
    """One that only chains others has none."""
    return getattr(scheduler, "last_epoch", None)
