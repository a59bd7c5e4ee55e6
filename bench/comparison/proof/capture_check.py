"""Captures a user's callable, and proves that the graph does what the calls do."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial

import numpy as np
from cuda.bindings import driver as cu

from bench.comparison.out_of_memory import in_pool_of, is_out_of_memory
from bench.comparison.proof.caller import Caller
from bench.comparison.proof.check_report import not_restored, report_of
from bench.comparison.proof.expectation import Expectation, checksum
from bench.comparison.proof.graph_memory import bytes_in_nodes, bytes_in_pools
from bench.comparison.proof.refusals import (
    capture_fault,
    escape_fault,
    growing_cache,
    launches_a_graph,
    likely_cause,
    refusal,
    stale_graph,
    stepped_scheduler,
)
from bench.comparison.state.arrays import DeviceArray, Spans
from bench.comparison.user_stream import UserStream
from bench.devices.base import Program
from bench.devices.cuda.calls import call_table
from bench.devices.cuda.graphs import Graph
from bench.errors import UnsupportedError
from bench.formatting import listed
from bench.model.numerics import has_fractions, same_bits
from bench.model.plan import Array, Plan
from bench.model.tolerance import TIMES_THE_NOISE, distance
from bench.records.summary import CheckReport

_AUTO_FREE = int(cu.CUgraphInstantiate_flags.CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH)
_REPEATS = 3
_LAST_BITS = 1e-6
# Makes many calls from the same state, and returns what each name then holds.
_LongRun = Callable[[], Mapping[str, Array]]


class OwnGraphError(Exception):
    """The capture has shown that the work launches a graph of its own."""


class ProvenGraph:
    """The graph of a callable. Making one raises CheckError, with the cause, if a check fails."""

    def __init__(self, caller: Caller, stream: UserStream) -> None:
        self.caller, self._stream, self._memory = caller, stream, stream.device.memory
        self.name = caller.work.name
        self.worst_share = self._worst_distance = 0.0
        self.checks = 0
        self._is_first_replay_exact = True
        # The names in which many replays drift away from as many calls, for no known cause.
        self._drifting: list[str] = []
        self._ignores_inputs = False
        self._expected = caller.expectations()
        try:
            if fault := stale_graph(caller):
                raise refusal(caller, fault)
            self.program = self._capture()
            repeats = _REPEATS if any(map(self._must_vary, self._expected)) else 1
            self.check(self.program.calls["graph"], repeats)
            self.memory_bytes = self._held_bytes()
            self._require_same_on_other_inputs()
            self._require_all_the_work()
            self._require_no_frozen_value()
            if caller.lengthen_the_long_run():
                self._require_all_the_work()
                self._require_no_frozen_value()
        except BaseException as error:
            with suppress(Exception):  # which would hide the refusal
                if changed := not_restored(caller):
                    error.add_note(f"Left as the calls made them: {listed(changed, 3)}.")
            raise

    def check(self, calls: Array, repeats: int = 1) -> None:
        """Raise CheckError unless `calls`, which replay the graph or its kernels, are right."""
        checksums: dict[str, set[tuple[int, ...]]] = {name: set() for name in self._expected}
        for repeat in range(repeats):
            replayed = self._replay(calls, fully=not repeat)
            for name, expected in self._expected.items():
                if name not in replayed:
                    raise refusal(self.caller, f"while it is captured, {name} is missing")
                values = replayed.pop(name)
                if expected.is_comparable:
                    self._require_agreement(name, expected, values)
                if self._must_vary(name):
                    checksums[name].add(tuple(map(checksum, values)))
        for name, seen in checksums.items():
            if repeats > 1 and len(seen) == 1:
                raise refusal(
                    self.caller,
                    f"{name} changes from call to call, but every replay gives the same. It "
                    "rebinds or frees an array, or passes a value from the host, such as a "
                    "counter or a seed, which the graph froze. Keep that value in a GPU array",
                )

    def check_unrolled(self, launch: Array, calls: int) -> None:
        """Raises UnsupportedError unless that one launch does what so many replays do."""

        def values_after(launches: Array) -> dict[str, Array]:
            self.caller.rewind(fully=False)
            return self.caller.read(self._replay_afresh(launches))

        replays = np.tile(self.program.calls["graph"], (calls, 1))
        differing = self._beyond_noise(lambda: values_after(replays), lambda: values_after(launch))
        if differing:
            raise UnsupportedError(
                f"{calls} calls in one graph leave other values in {listed(differing, 3)} than as "
                "many replays do"
            )
        self.checks += sum(each.is_comparable for each in self._expected.values())

    def report(self) -> CheckReport:
        return report_of(
            self.caller,
            self._expected,
            not self._worst_distance,
            self._drifting,
            self._ignores_inputs,
        )

    def _held_bytes(self) -> int | None:
        if not self.graph.allocates:
            return self._pool_bytes
        in_nodes = bytes_in_nodes(lambda: self.check(self.program.calls["graph"]))
        return None if in_nodes is None else self._pool_bytes + in_nodes

    def _must_vary(self, name: str) -> bool:
        """A gradient that is rounding noise alone differs wildly, but perhaps only now and then."""
        expected, caller = self._expected[name], self.caller
        is_scratch = name not in caller.outputs and (
            name in caller.rebound or name.endswith(".grad")
        )
        return expected.all_differ or not (expected.is_comparable or is_scratch)

    def _capture(self) -> Program:
        caller, stream, device = self.caller, self._stream, self._stream.device
        caller.rewind()
        # A right capture runs nothing, so it cannot see the scrambled values. Work that escapes
        # does run: it overwrites them, or leaves results that no real input gives.
        before = caller.arrays()
        written_since = caller.journal.scramble_all(list(dict.fromkeys(before.values())))
        caller.outputs = {}  # the last call's, whose memory the capture may need
        self._captured = capture = stream.capture(caller.call, caller.generators.values())
        with ExitStack() as refused:
            if capture.graph:
                refused.callback(cu.cuGraphDestroy, capture.graph)
            stream.wait()
            if capture.error and is_out_of_memory(capture.error):
                raise capture.error
            if launches_a_graph(capture):
                raise OwnGraphError
            changed = written_since()
            escaped = [name for name, array in before.items() if array in changed]
            fault = capture_fault(capture) or escape_fault(escaped)
            if fault := fault or stepped_scheduler(caller) or growing_cache(caller):
                raise refusal(caller, fault) from capture.error
            self._written = caller.written_after(capture.returned)
            # A loss would keep its autograd graph alive, and with that our stream in use.
            capture.returned = None
            refused.pop_all()
        # Rewinding unbinds the host arrays that this call made, which the graph may copy.
        reach = caller.reach()
        self._host_arrays, after = reach.host_arrays, reach.arrays
        self._rebound = [name for name, array in before.items() if after.get(name) != array]
        self._let_go, self._fresh = _apart_from(before, after), _apart_from(self._written, before)
        caller.rewind()
        self.graph = Graph(capture.graph)
        # Read now, because plain calls may come to share the pool, and make it grow.
        self._pool_bytes = bytes_in_pools(capture)
        self._make_room_for_calls()
        rows = [device.row_calling(caller.plain_call)]
        flags = _AUTO_FREE if self.graph.allocates else 0
        # The graph's first launch must find the words that say where its random numbers start.
        self.seeding = call_table(stream.seeding_rows(capture))
        program = device.adopt(capture.graph, capture.microseconds, rows, Plan(()), flags)
        # Either kind of graph can have only one instance at a time.
        if self.graph.allocates or self.graph.has_conditions:
            program.instantiate = {}
        return program

    def _make_room_for_calls(self) -> None:
        """Calls share the graph's memory if there is no room for their temporaries beside it."""
        caller, torch_graph = self.caller, self._captured.torch_graph
        if not torch_graph:
            return
        try:
            caller.plain_call()
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            caller.plain_call = in_pool_of(torch_graph, caller.plain_call)
        self._stream.wait()
        caller.rewind(fully=False)

    def _require_same_on_other_inputs(self) -> None:
        caller, other_inputs = self.caller, self.caller.state.other_inputs
        if not other_inputs:
            return

        def values_after(call: Callable[[], Mapping[str, DeviceArray]]) -> dict[str, Array]:
            caller.rewind(fully=False)
            for array, values in other_inputs.items():
                caller.journal.write(array, values)
            return caller.read(call())

        replay = partial(self._replay_afresh, self.program.calls["graph"])
        called, replayed = partial(values_after, caller.call_once), values_after(replay)
        if differing := self._beyond_noise(called, lambda: replayed):
            raise refusal(
                caller,
                f"with other values in `inputs`, a replay leaves other values in "
                f"{listed(differing, 3)} than a call does. The graph holds something that was "
                "computed from the inputs of its capture",
            )
        caller.journal.restore(other_inputs)
        reached = Spans(caller.arrays_at_start.values())
        is_varied = any(
            reached.overlap(array) and not same_bits(values, caller.journal.read(array))
            for array, values in other_inputs.items()
        )
        usual = {name: each.values[0] for name, each in self._expected.items()}
        # Whole numbers, such as the index of a maximum, may well stay as they were.
        is_telling = is_varied and any(map(has_fractions, usual.values()))
        self._ignores_inputs = is_telling and not any(_distances(usual, replayed).values())

    def _require_all_the_work(self) -> None:
        caller = self.caller
        _, changed = caller.changed_by(
            lambda: self._launch(self.program.calls["graph"]), caller.long_run
        )
        excused = {*changed, *caller.rebound}
        missed = [name for name in caller.changed_by_calls if name not in excused]
        # Where sums come in varying order, a last bit may move in calls and not in replays.
        if missed and any(each.noise for each in self._expected.values()):
            _, moved = caller.changed_by(caller.call, caller.long_run, beyond=_LAST_BITS)
            missed = [name for name in moved if name not in excused]
        if missed:
            raise refusal(
                self.caller,
                f"{caller.long_run} calls change {listed(missed, 3)}, and as many replays do not. "
                "Its work differs from call to call, and a graph repeats that of one",
            )

    def _require_no_frozen_value(self) -> None:
        """A value on the host, such as a learning rate, may change only after several calls."""
        caller = self.caller
        if not caller.host_changes:
            return

        def replay() -> Mapping[str, DeviceArray]:
            self._launch(self.program.calls["graph"])
            return self._written

        after_long_run = caller.values_after_long_run
        apart = self._beyond_noise(lambda: after_long_run(None), lambda: after_long_run(replay))
        is_noisy = any(each.noise for each in self._expected.values())
        if not (self._is_first_replay_exact or is_noisy):
            # No host value differs yet in a first replay. So this graph rounds in another way
            # than the calls, and that alone may grow without bound in a long run.
            self._drifting = apart or self._drifting
        elif apart:
            raise refusal(
                self.caller,
                f"{caller.long_run} replays leave other values in {listed(apart, 3)} than as "
                f"many calls do. {self._frozen_values()}",
            )

    def _beyond_noise(self, right: _LongRun, tried: _LongRun) -> list[str]:
        """Return the names in which `tried` is further from `right` than its noise explains."""
        expected = right()
        apart = _distances(expected, tried())
        suspects = [
            name
            for name, each in self._expected.items()
            if each.is_comparable and apart.get(name, 0) > each.tolerance
        ]
        noise = _distances(expected, right()) if suspects else {}
        allowed = TIMES_THE_NOISE * max((noise.get(name, np.inf) for name in suspects), default=0)
        return [name for name in suspects if apart[name] > allowed]

    def _frozen_values(self) -> str:
        return (
            f"Calls change {listed(self.caller.host_changes, 3)} on the host, which the graph "
            "froze. Keep such a value in a GPU array, or change it outside the callable"
        )

    def _replay(self, calls: Array, fully: bool) -> dict[str, list[Array]]:
        # What escaped work left in the graph's own memory must not pass for the graph's work.
        for block in self._captured.cupy_blocks:
            self._memory.fill(block.ptr, block.size, 0)

        # In real use, the arrays that a call lets go of are freed. No replay may read those.
        return self.caller.values_after(
            lambda: self._replay_afresh(calls), self._expected, self._let_go, fully
        )

    def _replay_afresh(self, calls: Array) -> Mapping[str, DeviceArray]:
        """The arrays that the graph makes are poisoned first, so that stale ones cannot pass."""
        with self.caller.journal.staging():
            for array in self._fresh:
                self.caller.journal.poison(array)
        self._launch(calls)
        return self._written

    def _launch(self, calls: Array) -> None:
        self._captured.seed_replay()
        self._stream.device.stream.time(calls, then_sync=True)

    def _require_agreement(self, output: str, expected: Expectation, found: list[Array]) -> None:
        for number, pair in enumerate(zip(expected.values, found, strict=True)):
            apart = distance(*pair)
            if apart > expected.tolerance:
                amount = f" by a relative {apart:.2g}" if apart < np.inf else ""
                raise refusal(
                    self.caller,
                    f"after the {('first', 'second')[number]} replay, {output} differs from a "
                    f"call's{amount}. {self._likely_cause(number, pair[1])}",
                )
            self._is_first_replay_exact &= not (apart and number == 0)
            self._worst_distance = max(self._worst_distance, apart)
            self.worst_share = max(self.worst_share, apart / expected.tolerance if apart else 0)
            self.checks += 1

    def _likely_cause(self, replays_that_agreed: int, found: Array) -> str:
        if replays_that_agreed and self.caller.host_changes and not self._rebound:
            return self._frozen_values()
        draws = bool(len(self.seeding))
        return likely_cause(self._rebound, found, is_first=not replays_that_agreed, draws=draws)


def _apart_from(
    arrays: Mapping[str, DeviceArray], others: Mapping[str, DeviceArray]
) -> list[DeviceArray]:
    spans = Spans(others.values())
    return [each for each in dict.fromkeys(arrays.values()) if not spans.overlap(each)]


def _distances(expected: Mapping[str, Array], found: Mapping[str, Array]) -> dict[str, float]:
    return {name: distance(each, found[name]) for name, each in expected.items() if name in found}
