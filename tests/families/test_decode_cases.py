"""Decode's names, its suite, its seeded inputs and what a run keeps of them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from decode_helpers import past_of, seeded_problem
from helpers import kept_arrays, run

from bench.contract.problem import CHANGED_FIXTURE, TIMED_FIXTURE
from bench.contract.registry import named_case
from bench.devices.emulator.device import Emulator
from bench.errors import UsageError
from bench.families.decode.problem import DecodeProblem
from bench.families.decode.reference import forward
from bench.families.decode.shapes import SHAPES
from bench.measure.case_files import read_case_file, select_cases


def test_the_suite_is_three_models_at_two_positions():
    assert [(case.shape, case.position) for case in select_cases(["decode"])] == [
        (SHAPES[model], position)
        for model in ("smollm135m", "qwen06b", "llama1b")
        for position in (128, 2048)
    ]


@pytest.mark.parametrize(
    ("model", "parameters"),
    [("smollm135m", 134_515_008), ("qwen06b", 596_049_920), ("llama1b", 1_235_814_400)],
)
def test_the_shapes_have_the_published_numbers_of_parameters(model, parameters):
    assert SHAPES[model].weight_bytes == 2 * parameters


def test_a_step_moves_its_weights_and_the_cache_up_to_its_position():
    a_position = 16 * 8 * 64 * 2 * 2
    assert named_case("decode-llama1b-128").bytes_moved == 2 * 1_235_814_400 + 129 * a_position
    # With a head of its own, a model reads one row of its embedding.
    tied, untied = (replace(SHAPES["tiny"], ties_head=each) for each in (True, False))
    assert untied.step_bytes(0) == tied.step_bytes(0) + 2 * 192


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("decode-llama1B-128", "llama1b"),
        ("decode-llama8b-128", "llama1b"),
        ("decode-tiny-131072", "131,071"),
        ("decode-tiny-016", "POSITION"),
        ("decode-tiny", "POSITION"),
    ],
)
def test_a_wrong_name_is_refused_with_what_would_be_right(name, cause):
    with pytest.raises(UsageError, match=cause):
        select_cases([name])


def test_a_seeded_name_cannot_be_given_to_a_real_model(tmp_path):
    file = tmp_path / "cases.toml"
    file.write_text('[[case]]\nname = "decode-tiny-4"\nmodel = "."\ntokens = [1]')
    with pytest.raises(UsageError, match="decode-tiny-4"):
        read_case_file(file)


def test_hashing_a_seeded_problem_makes_no_weights(monkeypatch):
    monkeypatch.delattr("bench.families.decode.problem.seeded_weights")
    hashes = {DecodeProblem(case).input_sha256() for case in select_cases(["decode"])}
    assert len(hashes) == 6


def test_threads_get_the_same_buffers():
    problem = seeded_problem(replace(SHAPES["tiny"], vocabulary=20_000))
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: problem.weights.qkv, range(8)))) == 1


def test_the_seed_decides_the_weights_and_the_inputs():
    def drawn(seed):
        problem = seeded_problem(seed=seed)
        return problem.model.weights.down.tobytes(), problem.fixture(2)["keys"].tobytes()

    assert drawn(1) == drawn(1)
    assert set(drawn(1)).isdisjoint(drawn(2))


def test_no_row_of_the_seeded_weights_could_stand_in_for_another():
    weights = seeded_problem().model.weights
    rows = np.concatenate([weights.gate, weights.up]).reshape(-1, 192).astype(np.float64)
    assert np.abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 0.5


@pytest.mark.parametrize("position", [0, 14, 15, 16, 128])
def test_the_second_fixture_has_another_token_position_and_cache(position):
    problem = seeded_problem(position=position)
    first, second = map(problem.fixture, (TIMED_FIXTURE, CHANGED_FIXTURE))
    assert first["position"] == position < second["position"] < problem.cache_capacity
    assert first["token"] != second["token"]
    assert np.mean(first["keys"] == second["keys"]) < 0.01


@pytest.mark.parametrize("ties_head", [False, True])
def test_seeded_activations_are_of_a_trained_models_size(ties_head):
    problem = seeded_problem(replace(SHAPES["tiny"], layers=30, ties_head=ties_head))
    values = problem.fixture(TIMED_FIXTURE)
    step = forward(problem.model, values["token"], past_of(values))
    assert 1.5 < step.logits.std() < 2.5
    assert step.logits.argmax() != values["token"]
    for new, cached in zip(step.entries, past_of(values), strict=True):
        assert new.std(axis=(1, 2, 3)) == pytest.approx(cached.astype(float).std(), rel=0.3)


def test_kept_arrays_have_each_variants_logits_under_its_name():
    result = run("decode-tiny-3", Emulator(), "fused", keep_arrays=True)
    arrays, problem = kept_arrays(result), DecodeProblem(named_case("decode-tiny-3"))
    right = problem.checker(problem.fixture(TIMED_FIXTURE)).expected["logits"]
    assert arrays["fused"] == pytest.approx(right, abs=1e-2)
    assert arrays["fused.next_token"] == right.argmax()
    assert arrays["position"] == 3
    assert arrays["keys"].shape == problem.cache_shape
