"""Checks that callables which are set against each other compute the same."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from bench.comparison.agreement.pairing import Changes, paired
from bench.comparison.agreement.rounding_noise import Differences, Pair
from bench.comparison.agreement.trials import Outcome, Overrides, Place, Trial
from bench.comparison.options import CheckOptions
from bench.comparison.proof.caller import CALLS_IN_A_ROW, TRIED_SINGLY, Caller
from bench.comparison.proof.plain_call import as_if_captured
from bench.comparison.state.arrays import DeviceArray
from bench.comparison.state.journal import scrambled
from bench.comparison.state.user_state import UserState
from bench.comparison.work import Work
from bench.errors import CheckError
from bench.formatting import listed
from bench.model.numerics import same_bits
from bench.model.plan import Array
from bench.model.tolerance import Tolerance, has_numbers
from bench.records.summary import Agreement

_Run = Sequence[Outcome]
# The number of the call, and the path of an output or the standard's place.
_Key = tuple[int, str | Place]


def agreements(
    works: Sequence[Work], standard: Work, state: UserState, options: CheckOptions
) -> dict[str, Agreement]:
    """Hold each other callable to the standard, and leave the state as the user had it."""
    others = [work for work in works if work is not standard]
    if options.outputs_differ or not others:
        said = "They are meant to differ."
        return {work.name: Agreement("waived", standard.name, said) for work in others}
    trials = [Trial(work, state, options.scratch) for work in (standard, *others)]
    # The reference may be the very answer that a buffer holds, so it is not scrambled.
    stale = _without_stale_answers([each for each in trials if not each.is_reference])
    tolerance, first = Tolerance(options.rtol, options.atol), _Side(trials[0], stale)
    found, first_right = {}, None
    for trial in trials[1:]:
        side = _Side(trial, stale)
        agreement = _Check(first, side, tolerance, state).agreement()
        # A reference says nothing of what else the callables change, and a ratio needs that too.
        if first.trial.is_reference and agreement.outcome == "same":
            if first_right:
                among = _Check(first_right, side, tolerance, state, outputs=False).agreement()
                agreement = agreement if among.outcome == "same" else among
            first_right = first_right or side
        found[trial.work.name] = agreement
    state.restore()
    return found


def require_same_when_captured(caller: Caller, options: CheckOptions) -> None:
    """Other operations under capture are held to a plain call as a second callable would be."""
    work, plain = caller.work, caller.plain
    if not plain.has_other_operations:
        return
    captured = replace(work, name="its capture", function=as_if_captured(caller.plain_call))
    (agreement,) = agreements([work, captured], work, caller.state, options).values()
    if agreement.outcome == "different":
        raise CheckError(
            f"{work.name} cannot be replayed as a graph: it asks whether it is being captured, and "
            f"then computes something else: {plain.other_operations}. {agreement.detail} Make both "
            "run the same operations. For a Hugging Face model, leave out an `attention_mask` that "
            "is all ones, or give a 4-D mask. If the difference is fine, give outputs_differ=True "
            "(--outputs-differ)."
        )
    caller.captured_agreement = agreement


class _Side:
    """One callable, with what it gives from the user's state."""

    def __init__(self, trial: Trial, stale: Overrides) -> None:
        self.trial, self.name = trial, trial.work.name
        self.stale = {} if trial.is_reference else stale
        self.usual = trial.run(CALLS_IN_A_ROW, self.stale)
        self.changes = Changes(trial, self.usual)

    def run_from(self, overrides: Overrides, varies_inputs: bool) -> _Run:
        """Run from other values, and return no outcome if the work refuses them."""
        if not overrides:
            return self.usual
        return self.trial.try_run(CALLS_IN_A_ROW, {**overrides, **self.stale}, varies_inputs)


class _Check:
    def __init__(
        self,
        first: _Side,
        second: _Side,
        tolerance: Tolerance,
        state: UserState,
        outputs: bool = True,
    ) -> None:
        self._first, self._second, self._tolerance, self._state = first, second, tolerance, state
        self._compares_outputs = outputs
        self._said = partial(Agreement, against=first.name)
        self._places = paired(first.changes, second.changes)
        self._not_compared: list[str] = []
        self._noisy: list[str] = []

    def agreement(self) -> Agreement:
        first, second = self._first, self._second
        if self._compares_outputs and (why := _other_structure(first.usual[0], second.usual[0])):
            return self._said("different", detail=why)
        faults = [self._difference({}, first.usual, second.usual), *self._unpaired()]
        if found := [each for each in faults if each]:
            return min(found, key=lambda each: each.outcome != "different")
        if other_inputs := self._state.other_inputs:
            expected = first.run_from(other_inputs, varies_inputs=True)
            given = second.run_from(other_inputs, varies_inputs=True)
            if not (expected and given):
                return self._said("unknown", detail="Other values in `inputs` raise an exception.")
            if first.trial.is_reference and _are_same(first.usual[0], expected[0]):
                self._not_compared.append("other inputs, which the reference does not follow")
            elif fault := self._difference(other_inputs, expected, given):
                return fault
        return self._without_difference()

    def _difference(self, start: Overrides, expected: _Run, found: _Run) -> Agreement | None:
        first, second = self._first, self._second
        differences = Differences(self._pairs(expected, found), self._tolerance)
        if not (apart := differences.pairs):
            return None
        too_large = self._state.journal.too_large
        for (_, where), pair in apart.items():
            if isinstance(where, Place) and first.changes.places[where].array in too_large:
                why = f"They leave other bits in {pair.name}, which is too large to compare."
                return self._said("unknown", detail=why)

        def rerun(moved: Overrides) -> dict[_Key, Pair]:
            runs = (side.run_from({**start, **moved}, bool(start)) for side in (first, second))
            return self._pairs(*runs)

        contents = {**first.trial.contents, **second.trial.contents, **start}
        if not (real := differences.first_real(contents, rerun)):
            self._noisy += [pair.name for pair in apart.values()]
            return None
        (call, where), why = real
        name = apart[call, where].name
        for side, run in ((first, expected), (second, found)):
            again = side.trial.run(call + 1, {**start, **side.stale}, bool(start))
            if any(each.mismatch(self._tolerance) for _, each in _outputs(run[call], again[call])):
                why = (
                    f"They disagree on {name}, but so do two calls of {side.name} from the same "
                    "state. Give a `reset` that restores its state and its random numbers."
                )
                return self._said("unknown", detail=why)
        when = "After a second call" if call else "After one call"
        if not start:
            return self._said("different", detail=f"{when}, {name} {why}.")
        detail = (
            f"{when} with other values in `inputs`, {name} {why}. If each callable has its own "
            "copy of an input, list every copy in `inputs`."
        )
        return self._said("different", detail=detail)

    def _unpaired(self) -> Iterator[Agreement]:
        for own, other, has_pair in (
            (self._first, self._second, set(self._places)),
            (self._second, self._first, set(self._places.values())),
        ):
            missed, alone = [], []
            for place in own.changes.uncompared(has_pair):
                name = own.changes.places[place].name
                # An optimizer has used that gradient up, and its update is compared.
                if place.is_gradient and Place(place.origin) in has_pair:
                    continue
                # A reference may compute in any way, and need not keep any state.
                if other.trial.is_reference or (own.trial.is_reference and not place.is_gradient):
                    continue
                if own.changes.is_set_up_once(place):
                    self._not_compared.append(name)
                elif place.is_gradient or other.changes.reaches(place):
                    missed.append(name)
                else:
                    alone.append(name)
            if missed:
                why = f"{own.name} updates {listed(missed, 3)}, and {other.name} does not."
                yield self._said("different", detail=why)
            if alone:
                why = (
                    f"{own.name} writes {listed(alone, 3)}, and {other.name} writes no array that "
                    "goes with it by its name and shape."
                )
                yield self._said("unknown", detail=why)

    def _without_difference(self) -> Agreement:
        pairs = list(self._pairs(self._first.usual[:1], self._second.usual[:1]).values())
        names = [pair.name for pair in pairs if has_numbers(pair.expected)]
        if self._compares_outputs and not names:
            cause = "Both give nothing but NaN."
            if not pairs:
                cause = "They have no output in common. Return the outputs, or give `outputs`."
            return self._said("unknown", detail=cause)
        apart = (pair for pair in pairs if not same_bits(pair.expected, pair.found))
        types = [values.dtype for pair in apart for values in (pair.expected, pair.found)]
        how = f"within {self._tolerance.described(*types)}" if types else "bit for bit"
        if noisy := listed(dict.fromkeys(self._noisy), 3):
            how += f", but for the rounding noise that was measured in {noisy}"
        detail = f"They agree on {listed(dict.fromkeys(names), 3)}, {how}."
        if self._not_compared:
            detail += f" Not compared: {listed(self._not_compared, 3)}."
        return self._said("same", detail=detail)

    @cached_property
    def _calls(self) -> int:
        """A second call shows what the first one left behind, if both are meant to leave it."""
        expected, found = self._first.usual, self._second.usual
        if self._first.trial.is_reference and _are_same(expected[0], expected[-1]):
            return 1
        return CALLS_IN_A_ROW if expected[0].works_in_place == found[0].works_in_place else 1

    @cached_property
    def _both_repeat(self) -> bool:
        """Such outputs follow from the inputs alone, so they must agree after any call."""
        return all(_are_same(side.usual[0], side.usual[-1]) for side in (self._first, self._second))

    def _pairs(self, expected: _Run, found: _Run) -> dict[_Key, Pair]:
        pairs: dict[_Key, Pair] = {}
        for call, (right, got) in enumerate(zip(expected, found, strict=False)):
            if self._compares_outputs and (call < self._calls or self._both_repeat):
                pairs |= {(call, path): pair for path, pair in _outputs(right, got)}
            if call < self._calls:
                pairs |= {(call, place): pair for place, pair in self._state_pairs(right, got)}
        return pairs

    def _state_pairs(self, expected: Outcome, found: Outcome) -> Iterator[tuple[Place, Pair]]:
        first, second = self._first.changes, self._second.changes
        returned = set(expected.output_arrays), set(found.output_arrays)
        for place, other in self._places.items():
            right, got = expected.state.get(place), found.state.get(other)
            if not (right and got):
                continue
            is_used_up = place.is_gradient and Place(place.origin) in self._places
            if is_used_up and (first.is_cleared(place) or second.is_cleared(other)):
                continue
            start = None
            if not place.is_gradient and place.origin in first.trial.parameters:
                start = expected.before[place].values
            elif right.array in returned[0] and got.array in returned[1]:
                continue
            yield place, Pair(got.name, right.values, got.values, start)


def _outputs(expected: Outcome, found: Outcome) -> Iterator[tuple[str, Pair]]:
    """By their paths. A lone output may be wrapped in anything."""
    is_lone = len(expected.outputs) == len(found.outputs) == 1
    for path, right in expected.outputs.items():
        got = next(iter(found.outputs.values())) if is_lone else found.outputs.get(path)
        if got:
            yield path, Pair(got.name, right.values, got.values)


def _are_same(first: Outcome, second: Outcome) -> bool:
    return all(same_bits(pair.expected, pair.found) for _, pair in _outputs(first, second))


def _other_structure(expected: Outcome, found: Outcome) -> str | None:
    counts = len(expected.outputs), len(found.outputs)
    if not all(counts) or counts == (1, 1) or expected.outputs.keys() == found.outputs.keys():
        return None
    got, right = ([output.name for output in one.outputs.values()] for one in (found, expected))
    return f"It gives {listed(got, 3)} instead of {listed(right, 3)}."


def _without_stale_answers(trials: Sequence[Trial]) -> Overrides:
    """Scramble each output element that some callable can bring back from a scrambled value.

    A buffer that holds the answer already would pass a callable that never writes it.
    """
    idle: dict[DeviceArray, Array] = {}
    for trial in trials:
        if buffers := list(filter(trial.returned.overlap, trial.contents)):
            changed = set(trial.run(1, {})[0].changed)
            idle |= {one: trial.contents[one] for one in buffers if Place(one) not in changed}
    overrides: dict[DeviceArray, Array] = {}
    # One at a time, since a scrambled input would spoil the answers in the others.
    for group in [[array] for array in idle] if len(idle) <= TRIED_SINGLY else [list(idle)]:
        noise = {array: scrambled(idle[array]) for array in group}
        for trial in trials:
            (outcome,) = trial.run(1, noise)
            for array in group:
                if (held := outcome.state.get(Place(array))) and held.array == array:
                    so_far = overrides.get(array, idle[array])
                    overrides[array] = np.where(held.values == idle[array], noise[array], so_far)
    return overrides
