"""The loop family on the emulator: its reference, its five variants and their check."""

import numpy as np
import pytest
from helpers import H100, flat, kept_arrays, run
from scipy.signal import convolve2d

from bench.contract.problem import CHANGED_FIXTURE, TIMED_FIXTURE, check_run
from bench.contract.registry import families
from bench.devices.emulator.device import Emulator
from bench.families.loop import reference
from bench.families.loop.cases import LoopCase
from bench.measure.output_check import write_inputs

LOOPS = families()["loop"]
CONTENDERS = {each.name: each for each in LOOPS.variants if each.role == "contender"}
MEAN = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]]) / 4


def scipy_solve(grid, tolerance):
    sweeps, residual = 0, np.inf
    while residual > tolerance:
        grid, old = convolve2d(grid, MEAN, "same"), grid
        sweeps, residual = sweeps + 1, np.abs(grid - old).max()
    return grid, sweeps


def solved(problem, values, variant, config=None, device=None):
    """Raises if the variant is wrong. Returns the number of its last sweep."""
    device = device or Emulator()
    write_inputs(problem, device, values)
    program = device.load(CONTENDERS[variant].plan(problem, device, config))
    checker = problem.checker(values)
    check_run(problem, checker, values, device.memory, CONTENDERS[variant], program, "graph")
    return device.memory.read(problem.outputs["sweeps"])[0]


def test_the_reference_agrees_with_a_convolution_across_its_strips(monkeypatch):
    monkeypatch.setattr(reference, "_STRIP_CELLS", 100)
    start = np.random.default_rng(0).standard_normal((23, 23), np.float32)
    right, sweeps = scipy_solve(start, 0.1)
    solution = reference.solve(start, 0.1, 1000)
    assert len(solution.residuals) == sweeps > 10
    np.testing.assert_allclose(solution.grid, right, atol=1e-6)


@pytest.mark.parametrize(("side", "iterations"), [(2, 1), (2, 4), (3, 9), (9, 81), (40, 1600)])
def test_the_timed_input_takes_the_named_count_and_the_changed_input_takes_more(side, iterations):
    case = LoopCase(side, iterations)
    for seed in range(5):
        problem = LOOPS.problem(case, seed)
        # A copy of the values makes the checker solve them anew, until their tolerance.
        timed, changed = (
            problem.checker(dict(problem.fixture(number))).expected["sweeps"][0]
            for number in (TIMED_FIXTURE, CHANGED_FIXTURE)
        )
        assert timed == iterations < changed < case.cap


@pytest.mark.slow_except("loop-7-16")
@pytest.mark.parametrize(
    "case", ["loop-2-1", "loop-7-16", "loop-37-17", "loop-130-3", "loop-301-2"]
)
def test_all_five_stop_at_the_same_sweep_with_the_same_bits(case):
    result = run(case, Emulator(), keep_arrays=True)
    arrays = kept_arrays(result)
    assert list(result.record.passed) == [*CONTENDERS, "empty"]
    right, sweeps = scipy_solve(arrays["start"], arrays["tolerance"][0] * 1.0001)
    assert {arrays[f"{name}.sweeps"][0] for name in CONTENDERS} == {sweeps}
    assert sweeps == int(case.rpartition("-")[2])
    assert len({arrays[name].tobytes() for name in CONTENDERS}) == 1
    np.testing.assert_allclose(arrays["while"], right, atol=1e-6)


@pytest.mark.parametrize("early_loads", [0, 1])
@pytest.mark.parametrize("iterations", range(1, 10))
def test_an_unrolled_pass_may_converge_at_any_of_its_sweeps(iterations, early_loads):
    problem = LOOPS.problem(LoopCase(37, iterations), 0)
    config = {"sweeps": 4, "dependent": 1, "early_loads": early_loads}
    assert solved(problem, problem.fixture(TIMED_FIXTURE), "unrolled", config) == iterations


@pytest.mark.parametrize(("side", "by_default"), [(64, 1), (512, 1), (2048, 0), (4096, 0)])
def test_only_a_small_grid_is_loaded_early_but_the_tuner_tries_both_ways(side, by_default):
    configs = CONTENDERS["unrolled"].configs(LOOPS.problem(LoopCase(side, 4), 0), H100)
    assert [each["early_loads"] for each in configs[:2]] == [by_default, 1 - by_default]
    assert {each["sweeps"] % 2 for each in configs} == {0}


@pytest.mark.parametrize("variant", CONTENDERS)
def test_a_solve_that_never_converges_stops_at_the_cap(variant):
    problem = LOOPS.problem(LoopCase(70, 3), 0)
    values = problem.fixture(TIMED_FIXTURE) | {"tolerance": np.array([-1], np.float32)}
    assert solved(problem, values, variant) == 14


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("variant", CONTENDERS)
def test_one_cell_in_the_last_block_keeps_the_solve_going(variant, sign):
    problem, start = LOOPS.problem(LoopCase(70, 3), 0), np.zeros((70, 70), np.float32)
    start[-1, -1] = sign
    values = {"start": problem.padded(start), "tolerance": np.array([0.05], np.float32)}
    assert solved(problem, values, variant) == scipy_solve(start, 0.05)[1] > 3


def test_the_barrier_holds_in_any_order_of_blocks():
    problem = LOOPS.problem(LoopCase(70, 12), 0)
    values, config = problem.fixture(TIMED_FIXTURE), {"threads": 256, "rows": 1}
    for seed in range(10):
        assert solved(problem, values, "persistent", config, Emulator(seed=seed, sms=2)) == 12


PASSES = ["host", "unrolled", "while", "tail"]


@pytest.mark.slow_except("passes.cuh-number.*")
@pytest.mark.parametrize(
    ("file", "right", "wrong", "failing", "symptom"),
    [
        # The timed input's count is frozen in, which only the changed input can show.
        ("passes.cuh", "number < cap", "number < 5", PASSES, "fixture 3"),
        ("jacobi.cuh", "> tolerance", ">= tolerance", list(CONTENDERS), "iteration 6"),
        # Cells that move by only a little more than the tolerance do not vote.
        ("jacobi.cuh", "> tolerance", "> 1.01f * tolerance", list(CONTENDERS), "fixture 3"),
        # Another order of additions changes only last bits.
        (
            "jacobi.cuh",
            "(west + east) + (north + south)",
            "west + east + north + south",
            list(CONTENDERS),
            "NumPy",
        ),
        (
            "passes.cuh",
            "place == 0 || last_moved == number - 1",
            "true",
            ["unrolled"],
            "iteration 16",
        ),
        # The kernels after the end of the solve go on to store what they have loaded early.
        ("passes.cuh", "tolerance, stores)", "tolerance)", ["unrolled"], "NumPy"),
        ("while.cu", "set_condition(condition, goes_on)", "", ["while"], "broke off"),
        ("while.cu", "condition, goes_on", "condition, true", ["while"], "past its cap"),
        ("tail.cu", "next ? next : current_graph()", "current_graph()", ["tail"], "error 1"),
        ("host.cu", "goes_on ? GO_ON : STOP", "GO_ON", ["host"], "counters"),
        ("persistent.cu", "add_release(word, 1 +", "add_release(word, 0 +", ["persistent"], "stop"),
    ],
)
def test_a_planted_fault_fails_only_the_variants_that_have_it(
    plant, file, right, wrong, failing, symptom
):
    record = run("loop-70-5", Emulator(plant(file, right, wrong))).record
    assert list(record.failed) == failing
    assert all(symptom in reason for reason in record.failed.values())


@pytest.mark.parametrize(
    "name",
    ["loop-1-1", "loop-16385-1", "loop-64-0", "loop-200-10001", "loop-4-17", "loop-16384-400"],
)
def test_a_case_beyond_the_limits_is_refused_at_once(cli, name):
    outcome = cli("run", "--case", name, "--device", "cpu")
    assert outcome.code == 2
    assert f"no case {name}" in flat(outcome.err)
