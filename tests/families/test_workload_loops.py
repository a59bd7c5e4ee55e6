"""`variant.repeat`, on the emulator, on the stand-in driver and on a GPU."""

import json
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from compiled import build, declared_parameters, packed_parameters
from helpers import ROOT, edit_json, reseal
from standin import NOT_SUPPORTED, Script

import bench
from bench.contract.problem import CHANGED_FIXTURE, TIMED_FIXTURE
from bench.devices.emulator.device import Emulator
from bench.families.own.case import WorkloadCase
from bench.families.own.loops import with_loop
from bench.measure.case_run import CaseRun
from bench.model.modes import USUAL_MODES
from bench.model.plan import EMPTY_PLAN
from bench.publish.cases.case_view import CaseView
from bench.records.summary import Settings, read_summary

SOURCE = """
__global__ void halve(int* x, int* count) { *x /= 2; ++*count; }
__global__ void shrink(int* x) { *x /= 2; }
__global__ void tally(int* count) { ++*count; }
__global__ void test(const int* x, int* done) { if (*x == 0) *done = -7; }
__global__ void report(const int* count, int* y) { *y = 10 * *count; }
__global__ void answer(const int* start, int* y) { *y = 10 * (32 - __clz(*start)); }
// In call number `odd_call`, x starts twice as large.
__global__ void stumble(int* x, int* calls, int odd_call) { if (++*calls == odd_call) *x *= 2; }
"""
WORKLOAD = """
import sys
import numpy as np
sys.path.insert(0, {folder!r})
from test_workload_loops import halving
def solve(): return halving({start})
"""
# The timed input has five bits.
PASSES = 5


def declared(start=20):
    work = bench.Workload(SOURCE, lambda start: {"y": [10 * int(start[0]).bit_length()]})
    values = start if callable(start) else np.array([start], np.int32)
    arrays = [work.input("start", values), work.output("y", 1, np.int32)]
    return work, *arrays, *(work.scratch(name, 1, np.int32) for name in ("x", "count", "done"))


def halving(start=20, limit=50, odd_call=None):
    """Counts the bits of a number. Its result shows how often each launch has run."""
    work, start, y, x, count, done = declared(start)
    solver = work.variant("solver")
    solver.copy(x, start)
    solver.zero(count)
    if odd_call:
        calls = work.scratch("calls", 1, np.int32, initial=0)
        solver.launch("stumble", 1, 1, (x, calls, odd_call))
    with solver.repeat(until=done, limit=limit):
        solver.launch("halve", 1, 1, (x, count))
        solver.launch("test", 1, 1, (x, done))
    solver.launch(*(("answer", 1, 1, (start, y)) if odd_call else ("report", 1, 1, (count, y))))
    return work


@pytest.fixture(params=["cpu", "stand-in", pytest.param("0", marks=pytest.mark.gpu)])
def run(request, monkeypatch):
    name = request.param
    if name == "stand-in":
        make = request.getfixturevalue("scripted")
        monkeypatch.setattr("bench.devices.selection.open_device", lambda *_: make(Script()))
    return lambda work, **options: bench.run(work, device=name, rounds=1, check=False, **options)


@pytest.fixture
def save_workload(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def save(start=20):
        text = WORKLOAD.format(folder=str(ROOT / "tests/families"), start=start)
        (tmp_path / "solve.py").write_text(text)
        return "solve.py:solve"

    return save


@pytest.mark.parametrize("limit", [PASSES, 50])
def test_every_way_makes_the_passes_that_the_data_asks_for(run, limit):
    result = run(halving(limit=limit))
    assert result.names == ["solver", "solver_while", "copy", "empty"]
    assert [result[name].passes for name in result.names] == [PASSES, PASSES, None, None]


def test_a_loop_stops_at_its_limit_and_fails(run):
    result = run(halving(limit=PASSES - 1))
    assert [name for name, why in result.failed.items() if "limit of 4" in why] == [
        "solver",
        "solver_while",
    ]
    assert not result.summary.cases["declared"].loops


def test_the_changed_input_may_stop_at_another_pass(run):
    work = halving(lambda rng: np.array([1 << rng.integers(12)], np.int32))
    problem = CaseRun(WorkloadCase("bits", work), Emulator(), Settings()).problem
    timed, changed = (
        int(problem.fixture(number)["start"][0]).bit_length()
        for number in (TIMED_FIXTURE, CHANGED_FIXTURE)
    )
    assert timed != changed
    result = run(work)
    assert (result.failed, result.passes, result["solver_while"].passes) == ({}, timed, timed)


def test_ways_that_stop_at_different_passes_fail_although_their_outputs_are_right():
    """Each plan counts its own calls, and the second call of `solver` is its graph mode."""
    result = bench.run(halving(odd_call=2), device="cpu", variants="solver", check=False)
    assert "pass 6, but at pass 5" in result.failed["solver"]


def test_a_twin_is_held_to_the_passes_of_its_variant():
    """The first call of each plan takes a pass more. Only in the twin is that call checked."""
    case = WorkloadCase("bits", halving(odd_call=1))
    case_run = CaseRun(case, Emulator(), Settings())
    case_run.load(case.variants[:2])
    case_run.loaded["solver"].program.run("graph")
    case_run.check(TIMED_FIXTURE, case_run.timed_input, USUAL_MODES)
    assert list(case_run.result.record.failed) == ["solver_while"]


def test_a_loop_that_starts_from_its_last_answer_fails(run):
    """Its timed calls would make one pass, and be reported as making five."""
    work = bench.Workload(SOURCE, lambda x: {"x": [0]})
    x, done = work.inout("x", np.array([20], np.int32)), work.scratch("done", 1, np.int32)
    solver = work.variant("solver")
    with solver.repeat(until=done, limit=50):
        solver.launch("shrink", 1, 1, (x,))
        solver.launch("test", 1, 1, (x, done))
    failed = run(work).failed
    assert [name for name, why in failed.items() if "pass 1 in one call" in why] == [
        "solver",
        "solver_while",
    ]


def test_one_timed_call_with_another_number_of_passes_fails(scripted, monkeypatch):
    """The tenth call is a warm-up, which no check's output comes from."""
    monkeypatch.setattr("bench.devices.selection.open_device", lambda *_: scripted(Script()))
    failed = bench.run(halving(odd_call=10), rounds=1, check=False).failed
    assert list(failed) == ["solver", "solver_while"]


@pytest.mark.parametrize("waits", [True, False])
def test_streams_join_around_each_pass_and_race_only_within_one(run, waits):
    work, start, y, x, count, done = declared()
    solver = work.variant("solver")
    copied = solver.copy(x, start, stream=1)
    solver.zero(count, stream=2)
    with solver.repeat(until=done, limit=50):
        shrunk = solver.launch("shrink", 1, 1, (x,), after=copied)
        solver.launch("tally", 1, 1, (count,), stream=1)
        solver.launch("test", 1, 1, (x, done), stream=2, after=shrunk if waits else ())
    solver.launch("report", 1, 1, (count, y), stream=3)
    assert list(run(work).failed) == ([] if waits else ["solver", "solver_while"])


def mistakes():
    def loop(solver, x, **options):
        with solver.repeat(**{"until": x, "limit": 9} | options):
            solver.launch("shrink", 1, 1, (x,))

    def dependent_first(work, solver, x):
        solver.zero(x)
        with solver.repeat(until=x, limit=9):
            solver.launch("shrink", 1, 1, (x,), dependent=True)

    def without_with(work, solver, x):
        solver.repeat(until=x, limit=9)
        solver.zero(x)

    return {
        "int32": lambda work, solver, x: loop(solver, work.scratch("f", 1, np.float32)),
        "one element": lambda work, solver, x: loop(solver, work.scratch("f", 2, np.int32)),
        "not an input": lambda work, solver, x: loop(solver, work.input("f", np.int32([0]))),
        "another workload": lambda work, solver, x: loop(solver, x, until=declared()[-1]),
        "limit": lambda work, solver, x: loop(solver, x, limit=0),
        "only one": lambda work, solver, x: [loop(solver, x), loop(solver, x)],
        "dependent": dependent_first,
        "launches nothing": without_with,
    }


@pytest.mark.parametrize("subject", mistakes())
def test_a_mistake_is_named_with_its_line(subject):
    def declare():
        work, _, _, x, _, _ = declared()
        mistakes()[subject](work, work.variant("solver"), x)
        work.require_complete()

    with pytest.raises(bench.UsageError, match=rf"test_workload_loops.py, line \d+: .*{subject}"):
        declare()


def test_the_time_of_a_pass_is_that_of_the_script(scripted, monkeypatch):
    script = Script(graph_launch_ns=500)
    monkeypatch.setattr("bench.devices.selection.open_device", lambda *_: scripted(script))
    result = bench.run(halving(), rounds=1)
    # Three launches come before the five passes of three, and one after. Each kernel takes 3 µs.
    kernels_us = 3 * (3 + 3 * PASSES + 1)
    # The host waits 1.5 µs for each answer and for the end. Only the launch that follows such a
    # wait, and the very first, keep the GPU idle.
    host_us = kernels_us + (PASSES + 1) * (1.5 + 0.5)
    # The WHILE node takes 1 µs for each pass but the first.
    while_us = kernels_us + 0.5 + (PASSES - 1) + 1.5
    assert result.pass_us == pytest.approx(host_us / PASSES)
    assert result["solver_while"].pass_us == pytest.approx(while_us / PASSES)
    assert (result.modes, result["solver_while"].modes) == (["stream", "graph"], ["graph"])
    assert (result.nodes, result["solver_while"].nodes) == (7, 7 + 1 + 3)
    assert f"{host_us / PASSES:.1f}" in result.to_markdown()


def test_a_driver_without_while_nodes_skips_only_the_twin(scripted, monkeypatch):
    script = Script(refuses={"cuGraphAddNode": NOT_SUPPORTED})
    monkeypatch.setattr("bench.devices.selection.open_device", lambda *_: scripted(script))
    result = bench.run(halving(), rounds=1)
    assert (list(result.skipped), result.passes) == (["solver_while"], PASSES)


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage",
    [
        lambda loops: loops["solver"].update(passes=50),
        lambda loops: loops["solver"].update(host_launches=7),
        lambda loops: loops.pop("solver_while"),
        lambda loops: loops.update(copy=loops["solver"]),
    ],
)
def test_verify_holds_the_passes_to_the_rest_of_the_run(
    shared_run, save_workload, cli, tmp_path, damage
):
    shared_run(Script(), "--case", save_workload(), "--rounds", 6)
    assert cli("verify", "run").code == 0
    edit_json(tmp_path / "run/summary.json", lambda it: damage(it["cases"]["solve"]["loops"]))
    reseal(tmp_path / "run")
    assert cli("verify", "run").code == 1


@pytest.mark.slow
def test_a_diff_blames_neither_a_slower_host_nor_another_seed_on_the_kernels(
    scripted_cli, cli, save_workload
):
    case = save_workload(start="lambda rng: np.array([32 << rng.integers(6)], np.int32)")
    runs = {"old": (Script(), 0), "host": (Script(sync_ns=2600), 0), "seed": (Script(), 2)}
    for out, (script, seed) in runs.items():
        options = ("--case", case, "--rounds", 6, "--seed", seed, "--out", out)
        assert scripted_cli(script, "run", *options).code == 0
    found = json.loads(cli("diff", "old", "host", "--json").out)
    assert not [each for each in found["changes"] if each["verdict"] == "slower"]
    assert "solver_graph" in [name for each in found["host_only"] for name in each["variants"]]
    assert not json.loads(cli("diff", "old", "seed", "--json").out)["changes"]


def test_the_limit_and_the_bounds_of_a_loop_count_for_resume():
    def digests(limit=9, inside=1):
        work, _, y, x, _, done = declared()
        solver = work.variant("solver")
        for _ in range(2 - inside):
            solver.zero(x)
        with solver.repeat(until=done, limit=limit):
            for _ in range(inside):
                solver.zero(x)
        solver.zero(y)
        case_run = CaseRun(case := WorkloadCase("bits", work), Emulator(), Settings())
        case_run.plan(case.variants[:2])
        return list(case_run.result.record.plan_sha256.values())

    assert digests() == digests()
    assert len({*digests(), *digests(limit=10), *digests(inside=2)}) == 6


@pytest.mark.slow_except("90")
@pytest.mark.parametrize("architecture", [75, 80, 90, 100])
def test_the_loops_own_kernels_compile_and_take_their_arguments(architecture):
    for by in ("host_poll", "while_node"):
        begin, _, end = with_loop(EMPTY_PLAN, range(1), None, 9, by).launches
        assert "warning" not in build(end.kernel.module, architecture).log
        for launch in (begin, end):
            assert packed_parameters(launch) == declared_parameters(launch.kernel)


def test_a_loop_that_the_host_decides_is_not_drawn_as_the_gpus_work(scripted, monkeypatch):
    from bench.publish.figures.breakdown import _times

    monkeypatch.setattr("bench.devices.selection.open_device", lambda *_: scripted(Script()))
    view = CaseView(bench.run(halving(), rounds=1).summary, "declared")
    rows = (SimpleNamespace(view=view, variant=name) for name in ("solver", "solver_while"))
    assert [any(_times(row)) for row in rows] == [False, True]


@pytest.mark.slow
def test_conjugate_gradients_stop_where_numpy_does(run, tmp_path):
    example = runpy.run_path(str(ROOT / "examples/conjugate_gradients.py"))
    # Two blocks, of which the second is partly empty.
    side, diagonal = 17, 20
    result = run(example["conjugate_gradients"](side, diagonal), keep_arrays=True)
    loops = ["separate", "separate_while", "fused", "fused_while"]
    assert result.names == [*loops, "persistent", "copy", "empty"]

    kept = np.load(result.save(tmp_path / "r") / "arrays/conjugate_gradients.npz")
    line = np.eye(side, k=1) + np.eye(side, k=-1)
    matrix = diagonal * np.eye(side**2) - np.kron(line, np.eye(side)) - np.kron(np.eye(side), line)
    b = kept["b"].ravel().astype(float)
    assert kept["persistent"].ravel() == pytest.approx(np.linalg.solve(matrix, b), rel=1e-4)
    r, p, passes = b, b, 0
    while r @ r > example["TOLERANCE"] ** 2 * (b @ b):
        before, q, passes = r @ r, matrix @ p, passes + 1
        r = r - before / (p @ q) * q
        p = r + r @ r / before * p
    stored = read_summary(tmp_path / "r").cases["conjugate_gradients"].loops
    assert {name: loop.passes for name, loop in stored.items()} == dict.fromkeys(loops, passes)


@pytest.mark.slow
@pytest.mark.usefixtures("without_libraries")
def test_a_sweep_sets_the_while_node_against_the_hosts_launches(scripted, monkeypatch, cli):
    monkeypatch.setattr("bench.devices.selection.open_device", lambda *_: scripted(Script()))
    result = bench.sweep(lambda n: halving(), n=[1, 2], rounds=6)
    line = result.line("solver_while")
    assert (line.against, line.pays_up_to) == ("solver", 2)
    first = line.readings[0]
    assert (first.stream_us, first.graph_us) == pytest.approx((78, 64.5))
    assert first.speedup.median == pytest.approx(78 / 64.5)
    assert [decision.winner for _, decision in result.decisions] == 2 * ["solver_while"]
    assert cli("verify", result.save("run")).code == 0
