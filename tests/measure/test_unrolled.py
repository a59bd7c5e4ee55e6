"""`unrolled_us` on the scripted clock: its figure, its bounds, its checks and its cold copies."""

import ctypes
import json
from collections import Counter
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from helpers import BY_NAME, run
from pytest import approx  # noqa: PT013
from standin import DEPENDENT, ILLEGAL_ADDRESS, NOT_SUPPORTED, Script, installed_driver

import bench
from bench import watchdog
from bench.contract.registry import named_case
from bench.errors import DeviceFaultError, MachineError
from bench.measure.buffer_copies import MAX_COPIES, BufferCopies, OneCopy, copies_needed
from bench.measure.case_run import run_case
from bench.measure.schedule import MIN_ROUNDS
from bench.measure.unrolling import MAX_NODES
from bench.model.plan import EMPTY_PLAN, Buffer, LibraryCall, Offset, Plan, pack_arguments
from bench.records.samples import Samples
from bench.records.summary import Settings, Unrolling, read_summary

CASE = "row-2-64-balanced"
OUT_OF_MEMORY = 2
SOURCE = """
extern "C" __global__ void add_one(float* x, const float* unread) { x[threadIdx.x] += 1; }
"""


def unrolled_us(result, variant):
    return result.timings.median(f"{variant}_graph", "unrolled_us")


def run_changed(device, name, case=CASE, cold=False, **changes):
    variant = replace(BY_NAME[name], **changes)
    return run_case(named_case(case), [variant], device, Settings(rounds=1, cold=cold))


def break_long_graphs(monkeypatch, change):
    """The driver then runs only `change(nodes)` of any graph of over four nodes."""
    driver = installed_driver()
    usual = driver._run_graph

    def run_graph(instance, start, is_batch):
        nodes = change(instance.nodes) if len(instance.nodes) > 4 else instance.nodes
        return usual(replace(instance, graph=nodes, nodes=nodes), start, is_batch)

    monkeypatch.setattr(driver, "_run_graph", run_graph)


def test_the_calls_share_the_cost_of_one_graph_launch(scripted, monkeypatch):
    """Each launch of a graph costs the GPU 2 us, beside kernels of 0.5 us."""
    kernels = ("fused", *(f"staged_{stage}" for stage in ("max", "exp", "sum", "divide")))
    device, driver = scripted(Script(dict.fromkeys(kernels, 500))), installed_driver()
    usual = driver._run_graph
    monkeypatch.setattr(driver, "_run_graph", lambda one, at, batch: usual(one, at + 2000, batch))
    result = run(CASE, device, "staged", "fused", rounds=6, batch=None)
    timings = result.timings
    assert (timings.unrolled["staged"], timings.unrolled["fused"]) == (
        Unrolling(64),
        Unrolling(256),
    )
    assert unrolled_us(result, "staged") == approx(2 + 2 / 64, abs=1e-3)
    assert unrolled_us(result, "fused") == approx(0.5 + 2 / 256, abs=1e-3)
    assert timings.gated_ratios["staged_graph/fused_graph"].median == approx(4 / 2.5)
    ratio = timings.unrolled_ratios["staged_graph/fused_graph"]
    assert (ratio.median, ratio.verdict) == (approx(4, abs=1e-3), "faster")
    assert timings.control.ratios["unrolled_us"].verdict == "same"
    assert timings.median("fused_stream", "unrolled_us") is None


@pytest.mark.parametrize(
    ("kernel_us", "batch", "calls"), [(30, None, 34), (600, None, 2), (25_000, None, 1), (3, 7, 7)]
)
def test_slow_work_gets_fewer_calls_and_a_given_batch_holds(scripted, kernel_us, batch, calls):
    script = Script({"fused": 1000 * kernel_us}, upload_ns=40_000, cold_ns=9000, launch_ns=50_000)
    result = run(CASE, scripted(script), "fused", batch=batch)
    assert result.timings.unrolled["fused"].calls == calls
    assert unrolled_us(result, "fused") == approx(kernel_us, rel=1e-3)


@pytest.mark.slow
def test_no_graph_outgrows_the_limit_unless_one_call_does(scripted):
    for nodes, calls in ((100, 2), (257, 1)):
        result = run(f"chain-{nodes}-0-line", scripted(Script({"chain": 100})), "cupy", batch=1000)
        assert result.timings.unrolled["cupy"].calls == calls
        assert unrolled_us(result, "cupy") == approx(nodes / 10)
        assert max(map(len, installed_driver().graphs)) == max(nodes, MAX_NODES)


def test_forked_calls_do_not_overlap(scripted):
    result = run("chain-3-0-fork2", scripted(Script()), "native_pdl", batch=8)
    assert result.timings.unrolled["native_pdl"] == Unrolling(8)
    assert unrolled_us(result, "native_pdl") == approx(6)


@pytest.mark.slow_except("30-30")
@pytest.mark.parametrize(("rounds", "sampled"), [(None, MIN_ROUNDS), (30, 30)])
def test_samples_are_bounded_and_each_has_its_own_instance(scripted, rounds, sampled):
    result = run(CASE, scripted(Script(noise=0.05)), "fused", rounds=rounds, batch=2)
    taken = Samples.from_csv(result.files[f"samples/{CASE}.csv"].decode())
    is_taken = ~np.isnan(taken.of("fused_graph", "unrolled_us"))
    assert result.timings.rounds > MIN_ROUNDS
    assert is_taken[:sampled].all()
    assert is_taken.sum() == result.timings.unrolled_rounds == sampled
    graphs = (each.graph for each in installed_driver().instances if len(each.graph) == 2)
    # One is for the check. The control has as many of its own as the variant.
    assert Counter(graph[0].kernel.name for graph in graphs)["fused"] == 1 + 2 * sampled


def test_a_call_that_begins_with_a_dependent_launch_is_nested(scripted):
    def early(problem, capacity):
        (launch,) = BY_NAME["fused"].plan(problem, capacity).steps
        return Plan((replace(launch, start="dependent"),))

    result = run_changed(scripted(Script({"fused": 100_000})), "fused", build=early)
    assert result.timings.unrolled["fused"] == Unrolling(10, nested=True)
    assert unrolled_us(result, "fused") == approx(100)


def test_calls_that_the_driver_will_not_capture_in_a_row_are_nested(scripted, monkeypatch):
    device, driver = scripted(Script({"fused": 100_000})), installed_driver()
    usual = driver.submit

    def submit(stream, node):
        return NOT_SUPPORTED if driver.capture and driver.capture.nodes else usual(stream, node)

    monkeypatch.setattr(driver, "submit", submit)
    result = run_changed(device, "fused")
    assert result.timings.unrolled["fused"] == Unrolling(10, nested=True)
    assert unrolled_us(result, "fused") == approx(100)


def test_the_watchdog_allows_for_the_check_of_a_long_graph(scripted, monkeypatch):
    device, driver = scripted(Script({"fused": 10**9})), installed_driver()
    usual, allowed = driver._run_graph, []

    def run_graph(instance, start, is_batch):
        if len(instance.nodes) == 100:
            allowed.append(watchdog._waits[-1].allowed_seconds)
        return usual(instance, start, is_batch)

    monkeypatch.setattr(driver, "_run_graph", run_graph)
    run_case(named_case(CASE), [BY_NAME["fused"]], device, Settings(rounds=1, batch=100))
    assert min(allowed) > 100


def test_throttling_during_the_unrolled_samples_alone_is_flagged(scripted, monkeypatch):
    device, driver = scripted(Script({"fused": 10**7})), installed_driver()
    usual, sizes = driver._run_graph, []

    def run_graph(instance, start, is_batch):
        sizes.append(len(instance.nodes) if is_batch else 1)
        return usual(instance, start, is_batch)

    monkeypatch.setattr(driver, "_run_graph", run_graph)
    monkeypatch.setattr(device, "throttle_reasons", lambda: ["power cap"] * (sizes[-1] > 1))
    result = run_case(named_case(CASE), [BY_NAME["fused"]], device, Settings(rounds=1, batch=2))
    assert result.timings.throttled_rounds == {"power cap": [0]}


def test_dependent_launches_stay_within_their_call(scripted):
    result = run("dag-1-0-balanced", scripted(Script()), "pipelined_pdl", batch=2)
    assert result.timings.unrolled["pipelined_pdl"] == Unrolling(2)
    (graph,) = (each for each in installed_driver().graphs if len(each) == 6)
    assert [DEPENDENT in node.attributes for node in graph] == 2 * [False, True, True]


def test_a_program_that_is_no_fixed_graph_keeps_its_other_metrics(scripted, monkeypatch):
    device = scripted(Script())
    load = device.load
    monkeypatch.setattr(device, "load", lambda *given: replace(load(*given), graph=0))
    result = run_changed(device, "fused")
    timings = result.timings
    assert list(timings.missing_unrolled) == ["fused_graph", "aa_control"]
    assert (timings.unrolled, unrolled_us(result, "fused")) == ({}, None)
    assert timings.median("fused_graph", "gated_us") == approx(3)


def fail_long_graphs(monkeypatch, function, status, after):
    """Graphs of over four nodes fail in that function of the driver, once so many have passed."""
    driver, seen = installed_driver(), count()
    usual = getattr(driver, function)

    def failing(*words):
        is_launch = function == "cuGraphLaunch"
        nodes = driver.instances[words[0] - 1].nodes if is_launch else driver.graphs[words[1] - 1]
        return status if len(nodes) > 4 and next(seen) >= after else usual(*words)

    monkeypatch.setattr(driver, function, failing)


@pytest.mark.parametrize("status", [NOT_SUPPORTED, OUT_OF_MEMORY])
@pytest.mark.parametrize("function", ["cuGraphInstantiateWithFlags", "cuGraphLaunch"])
@pytest.mark.parametrize("after", [0, 9], ids=["at-once", "in-a-later-round"])
def test_a_refused_unrolled_graph_costs_only_its_metric(
    cli, scripted, monkeypatch, tmp_path, function, status, after
):
    device = scripted(Script())
    monkeypatch.setattr("bench.devices.selection.open_device", lambda *_: device)
    fail_long_graphs(monkeypatch, function, status, after)
    options = ("--variant", "fused", "--rounds", 6, "--batch", 8, "--out", "run")
    outcome = cli("run", "--case", CASE, *options)
    assert outcome.code == 0, outcome.err
    timings = read_summary(tmp_path / "run").timing_cases[CASE]
    assert timings.median("fused_graph", "gated_us") == approx(3)
    assert (timings.unrolled, timings.median("fused_graph", "unrolled_us")) == ({}, None)
    cause = "memory" if status == OUT_OF_MEMORY else "CUDA_ERROR_NOT_SUPPORTED"
    assert cause in timings.missing_unrolled["fused_graph"]
    assert json.loads(cli("verify", "run", "--json").out)["verified"]


def test_a_fault_of_the_gpu_in_an_unrolled_graph_still_ends_the_run(scripted, monkeypatch):
    device = scripted(Script())
    fail_long_graphs(monkeypatch, "cuGraphLaunch", ILLEGAL_ADDRESS, after=0)
    monkeypatch.setattr(installed_driver(), "cuCtxSynchronize", lambda: ILLEGAL_ADDRESS)
    with pytest.raises(DeviceFaultError, match="ILLEGAL_ADDRESS"):
        run_changed(device, "fused")


def test_an_expired_gate_gives_no_sample_and_says_why(scripted, monkeypatch):
    device, driver = scripted(Script()), installed_driver()
    usual = driver.cuGraphLaunch

    def launch(executable, stream):
        driver.now += 300e6 * (len(driver.instances[executable - 1].graph) > 1)
        usual(executable, stream)

    monkeypatch.setattr(driver, "cuGraphLaunch", launch)
    result = run(CASE, device, "fused", rounds=2, batch=4)
    assert unrolled_us(result, "fused") is None
    assert "2 of 2 rounds" in result.timings.missing_unrolled["fused_graph"]


@pytest.mark.parametrize("cold", [False, True])
def test_a_wrong_unrolled_graph_fails_its_variant(scripted, monkeypatch, cold):
    device = scripted(Script())
    break_long_graphs(
        monkeypatch, lambda nodes: [replace(nodes[0], kernel=EMPTY_PLAN.steps[0].kernel)]
    )
    result = run(CASE, device, "fused", batch=None if cold else 8, cold=cold)
    assert list(result.record.failed) == ["fused", "copy"]
    assert result.timings.variants == ["empty"]


def counting_workload():
    """It declares four times the stand-in's L2, but touches only 128 bytes."""
    work = bench.Workload(SOURCE, lambda x: {"x": x + 1}, name="count")
    x = work.inout("x", lambda rng: rng.integers(0, 9, 32).astype(np.float32))
    unread = work.input("unread", np.ones(2**20, np.float32))
    work.variant("add").launch("add_one", (1,), (32,), (x, unread))
    return work


def test_work_in_place_is_held_to_as_many_single_launches(scripted, monkeypatch):
    def timings():
        return bench.run(counting_workload(), rounds=1).summary.timing_cases["count"]

    script = Script({"copy": 600_000})
    monkeypatch.setattr("bench.devices.selection.open_device", lambda *_: scripted(script))
    assert timings().median("add_graph", "unrolled_us") == approx(3)
    break_long_graphs(monkeypatch, lambda all: all[:-1] if all[0].kernel.name == "add_one" else all)
    broken = timings()
    assert broken.median("add_graph", "unrolled_us") is None
    assert list(broken.missing_unrolled) == ["add_graph", "aa_control"]


def inputs_read_by(kernel):
    """For each call of that kernel's longest graph, the address in its first argument."""
    graphs = (each for each in installed_driver().graphs if each[0].kernel.name == kernel)
    word = lambda address: ctypes.c_uint64.from_address(address).value  # noqa: E731
    return [word(word(node.arguments)) for node in max(graphs, key=len)]


@pytest.mark.slow_except("row-2-.*")
@pytest.mark.parametrize(
    ("case", "kernel_us", "expected"),
    [
        # The stand-in's L2 holds 1 MiB, and these move 1 KiB, 1 MiB and 4 MiB.
        (CASE, 3, Unrolling(MAX_COPIES, MAX_COPIES)),
        ("row-128-1024-balanced", 100, Unrolling(10, 4)),
        ("row-128-1024-balanced", 400, Unrolling(3, 3)),
        ("row-512-1024-balanced", 400, Unrolling(3, 1)),
    ],
)
def test_cold_calls_take_turns_on_copies(scripted, monkeypatch, case, kernel_us, expected):
    device = scripted(Script({"fused": 1000 * kernel_us, "flush": 70_000}, flushed_ns=4000))
    with monkeypatch.context() as patched:
        patched.setattr(device, "release", lambda: None)
        result = run_changed(device, "fused", case, cold=True)
    addresses, (calls, copies) = inputs_read_by("fused"), (expected.calls, expected.copies)
    device.release()
    assert result.timings.unrolled["fused"] == expected
    assert len(set(addresses[:copies])) == copies
    assert addresses == [addresses[at % copies] for at in range(calls)]
    # On the stand-in, only the kernel just after the flush pays for it.
    assert unrolled_us(result, "fused") == approx(kernel_us + 4 / calls, abs=1e-3)


@pytest.mark.parametrize(("free_mib", "calls"), [(2**14, 10), (135, 4), (20, 1)])
def test_no_cold_call_of_a_users_kernel_meets_its_data_again(
    scripted, monkeypatch, free_mib, calls
):
    """With the floor's buffers, the case holds just over 8 MiB."""
    device = scripted(Script({"add_one": 100_000, "copy": 2_000_000, "empty": 2_000_000}))
    monkeypatch.setattr("bench.devices.selection.open_device", lambda *_: device)
    monkeypatch.setattr(device.memory, "free_bytes", lambda: free_mib * 2**20)
    with monkeypatch.context() as patched:
        patched.setattr(device, "release", lambda: None)
        summary = bench.run(counting_workload(), rounds=1, cold=True).summary
    addresses = inputs_read_by("add_one")
    device.release()
    assert len(addresses) == len(set(addresses)) == calls
    assert summary.timing_cases["count"].unrolled["add"] == Unrolling(calls, calls)


@pytest.mark.parametrize("uses_its_memory", [True, False])
def test_a_library_call_must_work_on_the_copy_that_it_is_given(scripted, uses_its_memory):
    from bench.devices.cuda.calls import call_table, submit

    device = scripted(Script({"fused": 100_000}))

    def build(problem, capacity):
        def bind(memory, stream, cleanup):
            plan = BY_NAME["fused"].plan(problem, capacity)
            moves = uses_its_memory and isinstance(memory, OneCopy)
            calls = call_table(device.rows_of(memory.moved(plan) if moves else plan))
            return lambda: submit(calls, 1)

        return Plan((LibraryCall(bind),))

    result = run_changed(device, "fused", cold=True, build=build)
    assert ("fused" in result.record.passed) == uses_its_memory


@pytest.mark.parametrize(
    ("held", "moved", "expected"), [(100, 100, 40), (100, 10**6, 40), (10**6, 100, 40), (16, 0, 1)]
)
def test_copies_go_by_the_bytes_that_a_call_touches(held, moved, expected):
    buffer = Buffer.empty("u1", held)
    launch = replace(EMPTY_PLAN.steps[0], arguments=(Offset(buffer, 4), (buffer, None)))
    assert copies_needed(Plan((launch, launch)), moved, l2_bytes=1000) == expected


def test_without_room_for_copies_only_the_metric_is_missing(scripted, monkeypatch):
    device = scripted(Script())
    monkeypatch.setattr(device.memory, "free_bytes", lambda: 4096)
    result = run_changed(device, "fused", cold=True)
    assert "no room" in result.timings.missing_unrolled["fused_graph"]
    assert "fused" in result.record.passed


def test_copies_that_cannot_be_allocated_cost_only_the_metric(scripted, monkeypatch):
    device = scripted(Script())
    usual = device.memory._allocate

    def allocate(buffer):
        # The case's own buffers have 512 bytes, and that of the flush has 4 MiB.
        if 4096 < buffer.nbytes < 2**20:
            raise MachineError("Cannot allocate them. Free some memory.")
        return usual(buffer)

    monkeypatch.setattr(device.memory, "_allocate", allocate)
    result = run_changed(device, "fused", cold=True)
    assert result.timings.missing_unrolled["fused_graph"] == "Cannot allocate them"
    assert result.timings.median("fused_graph", "gated_us") > 0


def test_every_kind_of_pointer_moves_to_its_copy(device):
    first, second = (Buffer.holding(np.arange(count, dtype=np.int32)) for count in (3, 200))
    arguments = (first, Offset(second, 8), (second, None), None, np.int64(7))
    plan = Plan((replace(EMPTY_PLAN.steps[0], arguments=arguments),))
    copies = BufferCopies(device.memory, 5)
    views = [OneCopy(copies, number) for number in range(5)]
    for view in views:
        packed = pack_arguments(view.moved(plan).steps[0], device.memory.address_of)
        one, two = view.address_of(first), view.address_of(second)
        assert [each.tolist() for each in packed] == [[one], [two + 8], [two, 0], [0], [7]]
        assert one % 256 == two % 256 == 0
    views[3].write(second, -second.initial)
    assert [view.read(second)[199] for view in views] == [199, 199, 199, -199, 199]
    device.memory.write(second, 2 * second.initial)
    copies.refresh()
    assert [view.read(second)[199] for view in views] == 5 * [398]
    device.release()
