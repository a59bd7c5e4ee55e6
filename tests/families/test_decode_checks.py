"""What the checker of a decode step lets pass, and what it catches. No kernel runs here."""

from dataclasses import replace

import numpy as np
import pytest
from decode_helpers import NO_PLAN, VARIANTS, memory_after, past_of, prepared, seeded_problem
from ml_dtypes import bfloat16

from bench.contract.problem import TIMED_FIXTURE
from bench.errors import CheckError
from bench.families.decode.reference import Entries, forward
from bench.families.decode.shapes import SHAPES
from bench.model.plan import Buffer, Intermediate, Plan


class Trial:
    def __init__(self, *shape, **more):
        self.problem = seeded_problem(*shape, **more)
        self.values = self.problem.fixture(TIMED_FIXTURE)
        self.checker, self.past = self.problem.checker(self.values), past_of(self.values)

    def step(self, model=None, past=None, **more):
        return forward(model or self.problem.model, self.values["token"], past or self.past, **more)

    def memory(self, step=None):
        return memory_after(self.problem, self.values, step)

    def check(self, memory, variant="fused", plan=None):
        return self.checker.check(VARIANTS[variant], plan or Plan(()), memory)

    def edited(self, buffer, index, change):
        memory = self.memory()
        values = memory.read(buffer)
        shaped = self.problem.cache_shape if buffer.dtype == bfloat16 else -1
        values.reshape(shaped)[index] = change(values.reshape(shaped)[index])
        memory.write(buffer, values)
        return memory


@pytest.fixture(scope="module")
def trial():
    return Trial()


def rounded_to(dtype):
    return lambda values: values.astype(dtype).astype(np.float64)


def test_rounding_to_fp32_passes_with_room_for_long_sums(trial):
    assert 0 < trial.check(trial.memory(trial.step(disturb=rounded_to(np.float32)))) < 0.1


def test_rounding_to_bf16_passes_for_a_peer_alone(trial):
    memory = trial.memory(trial.step(disturb=rounded_to(bfloat16)))
    assert 0.02 < trial.check(memory, "torch") < 0.5
    with pytest.raises(CheckError):
        trial.check(memory, "megakernel")


def test_an_entry_that_rounds_the_other_way_at_a_tie_passes():
    """Its effect on the logits is beyond the tolerance, so only following the entry lets it."""
    for seed in range(50):
        trial = Trial(position=1, seed=seed)
        exact = trial.step()
        first = exact.entries.values[0]
        down, up = ((first + each).astype(bfloat16) for each in (-5e-6, 5e-6))
        if (is_tie := (down != up) & (np.abs(first) > 1)).any():
            break
    stored = exact.entries.rounded()
    stored.values[0][is_tie] = np.where(stored.values[0] == up, down, up)[is_tie]
    # The second layer's entries follow from the first's.
    for given, following in zip(stored, trial.step(stored=stored).entries, strict=True):
        given[1] = following[1]
    flipped = trial.step(stored=stored)._replace(entries=stored)
    assert trial.check(trial.memory(flipped)) <= 1
    with pytest.raises(CheckError, match="logit"):
        trial.check(trial.memory(flipped._replace(logits=exact.logits)))


@pytest.mark.parametrize("missed", [0, 1000, 2047])
def test_missing_one_of_2048_positions_is_caught(missed):
    trial = Trial(position=2048)
    kept = Entries(*(np.delete(each, missed, axis=2) for each in trial.past))
    model = trial.problem.model
    # With one entry fewer, the token must still be rotated by its own position.
    shifted = model._replace(cosines=model.cosines[1:], sines=model.sines[1:])
    with pytest.raises(CheckError):
        trial.check(trial.memory(trial.step(shifted, kept)))


def _rotated_by_the_next_position(trial):
    model = trial.problem.model
    return trial.step(model._replace(cosines=model.cosines[1:], sines=model.sines[1:]))


def _attending_to_a_later_position(trial):
    model, later = trial.problem.model, [*range(16), 17]
    past = Entries(*(trial.values[name][:, :, later] for name in Entries._fields))
    earlier = {name: np.roll(getattr(model, name), 1, axis=0) for name in ("cosines", "sines")}
    return trial.step(model._replace(**earlier), past)


def _with_another_groups_keys(trial):
    return trial.step(past=Entries(trial.past.keys[:, ::-1], trial.past.values))


def _with_the_norms_of_q_and_k_swapped(trial):
    model = trial.problem.model
    weights = model.weights._replace(q_norm=model.weights.k_norm, k_norm=model.weights.q_norm)
    return trial.step(model._replace(weights=weights))


@pytest.mark.parametrize("variant", ["megakernel", "torch"])
@pytest.mark.parametrize(
    "wrong",
    [
        _rotated_by_the_next_position,
        _attending_to_a_later_position,
        _with_another_groups_keys,
        _with_the_norms_of_q_and_k_swapped,
    ],
)
def test_wrong_arithmetic_is_caught_at_either_tolerance(trial, wrong, variant):
    with pytest.raises(CheckError):
        trial.check(trial.memory(wrong(trial)), variant)


def test_another_models_epsilon_is_caught(trial):
    model = trial.problem.model._replace(shape=replace(SHAPES["tiny"], norm_eps=1e-6))
    with pytest.raises(CheckError):
        trial.check(trial.memory(trial.step(model)))


def test_entries_that_are_cut_off_instead_of_rounded_are_caught(trial):
    step = trial.step()
    cut = (step.entries.keys.astype(np.float32).view(np.uint32) & 0xFFFF0000).view(np.float32)
    with pytest.raises(CheckError, match="key in layer 0"):
        trial.check(trial.memory(step._replace(entries=Entries(cut, step.entries.values))))


@pytest.mark.parametrize(
    ("buffer", "index", "change", "named"),
    [
        ("logits", 1000, lambda old: old + 1e-3, "logit 1000"),
        ("logits", 7, lambda old: np.nan, "logit 7"),
        ("logits", 7, lambda old: -np.inf, "logit 7"),
        ("next_token", 0, lambda old: old + 1, "next token"),
        ("token", 0, lambda old: old + 1, "token"),
        ("position", 0, lambda old: old + 1, "position"),
        ("keys", (1, 1, 16, 63), lambda old: old * 1.02, "63 .*new key .*layer 1.* head 1"),
        ("values", (0, 1, 16, 5), lambda old: np.nan, "5 .*new value .*layer 0.* head 1"),
        ("values", (1, 0, 16, 5), lambda old: np.inf, "5 .*new value .*layer 1.* head 0"),
        ("keys", (1, 0, 15, 63), lambda old: -old, "keys .*position 15 .*layer 1.* head 0"),
        ("values", (0, 1, 31, 0), lambda old: -old, "values .*position 31 .*layer 0.* head 1"),
    ],
)
def test_one_wrong_element_is_caught_and_named(trial, buffer, index, change, named):
    buffers = {**trial.problem.inputs, **trial.problem.outputs}
    with pytest.raises(CheckError, match=named):
        trial.check(trial.edited(buffers[buffer], index, change))


@pytest.mark.parametrize("unwritten", ["keys", "values", "logits", "next_token"])
def test_what_an_earlier_launch_left_cannot_pass(trial, unwritten):
    problem, right, memory = trial.problem, trial.memory(), trial.memory()
    problem.prepare(memory, NO_PLAN, trial.values)
    for name, buffer in {**problem.inputs, **problem.outputs}.items():
        if name != unwritten:
            memory.write(buffer, right.read(buffer))
    with pytest.raises(CheckError):
        trial.check(memory, "torch")


def test_two_launches_of_one_plan_must_agree_bit_for_bit(trial):
    plan = Plan(())
    nudged = trial.edited(trial.problem.logits, 3, lambda old: np.nextafter(old, np.float32(99)))
    trial.check(trial.memory(), plan=plan)
    # Another configuration may sum in another order.
    assert trial.check(nudged, plan=Plan(())) < 1
    with pytest.raises(CheckError, match="differ"):
        trial.check(nudged, plan=plan)


def test_a_plans_own_report_comes_before_the_faults_that_follow_from_it(trial):
    def report(word):
        raise CheckError(f"wait {word[0]} gave up")

    plan = Plan((), (Intermediate("abort", Buffer.holding(np.array([7])), report),))
    with pytest.raises(CheckError, match="wait 7"):
        trial.check(prepared(trial.problem, trial.values), plan=plan)
