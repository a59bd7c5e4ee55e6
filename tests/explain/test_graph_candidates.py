"""Which sequences are found, and whether the predicted saving holds the simulated one."""

import random

import numpy as np
import pytest
from helpers import H100_RUN, edit_json, flat, recorded_copy
from hypothesis import given
from hypothesis import strategies as st
from programs import Program, loop, trace
from pytest import approx  # noqa: PT013

from bench.explain.analysis.repeats import find_patterns

TINY = [(f"kernel_{number}", 2) for number in range(20)]


def shapes(found):
    return [(each["kernels"], each["repeats"]) for each in found["graph_candidates"]]


def spelled(script):
    """A letter is a kernel, a dot a sync, and a space a pause."""
    program = Program()
    for symbol in script:
        {".": program.sync, " ": lambda: program.pause(200)}.get(
            symbol, lambda name=symbol: program.launch(name, 1)
        )()
    return program


def with_noise(word, repeats):
    generator = random.Random(1)
    return "".join(word + generator.choice(["", "", "", "x", "yz"]) for _ in range(repeats))


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("abcde" * 30, [(5, 30)]),
        ("uvw" + "aab" * 30 + "xy", [(3, 30)]),
        ("abcdefghij" * 2, [(10, 2)]),
        ("a" * 300, [(1, 300)]),
        (("a" * 20 + ".") * 15, [(20, 15)]),
        (("e" + "abc" * 12 + "fg.") * 5, [(39, 5)]),
        (("abcd" * 25 + "x") * 4, [(4, 100)]),
        (("abcd." * 10 + "xyz") * 5, [(4, 50)]),
        ("abcd" * 50 + "mnopq" * 10, [(4, 50), (5, 10)]),
        (with_noise("abcdefg", 60), [(7, 60)]),
        ("a.a.a." + ("a" * 20 + ".") * 15, [(20, 15)]),
        ("".join(f"abcdefghijklmnop.{chr(200 + step)}" for step in range(30)), [(17, 30)]),
        ("".join(random.Random(0).choices("abcdef", k=3000)), []),
        ("abab", []),
        ("".join(map(chr, range(200, 500))), []),
    ],
    ids=lambda value: value[:14] if isinstance(value, str) else "",
)
def test_sequences(explain, script, expected):
    assert shapes(explain(spelled(script))) == expected


def test_a_profile_cut_mid_step_starts_its_sequence_after_the_pause(explain):
    best = explain(spelled("cde" + ". abcde" * 9 + ". abc"))["graph_candidates"][0]
    assert (best["first_kernels"], best["blockers"]) == (list("abcde"), [])


@given(st.lists(st.integers(0, 3), max_size=200), st.integers(0, 9))
def test_what_is_found_really_repeats_and_never_overlaps(symbols, times):
    sequence = np.array(symbols + times * symbols[:7], np.int64)
    taken = np.zeros(len(sequence), int)
    for pattern in find_patterns(sequence, np.zeros(len(sequence)), sequence == 3):
        places = pattern.starts[:, None] + np.arange(pattern.length)
        assert len(places) > 1
        assert (sequence[places] == sequence[places[0]]).all()
        taken[places] += 1
    assert taken.max(initial=0) <= 1


def test_a_sequence_starts_after_a_wait_rather_than_a_pause(explain):
    (best,) = explain(spelled("abc de." * 20 + "a"))["graph_candidates"]
    assert (best["first_kernels"], best["repeats"], best["blockers"]) == (list("abcde"), 20, [])


@pytest.mark.parametrize("threads", [2, 4, 8])
def test_threads_that_run_the_same_loop_at_once(explain, threads):
    program, done = Program(), [0] * threads
    for program.thread in random.Random(0).sample([*range(threads)] * 120, threads * 120):
        program.launch(f"kernel_{done[program.thread] % 6}", 1)
        done[program.thread] += 1
    assert shapes(explain(program)) == [(6, 20)] * threads


@pytest.mark.parametrize(
    "between",
    [
        lambda program: program.pause(900),
        lambda program: program.pause(5000),
        lambda program: program.replay(TINY[:2]),
        lambda program: program.call("cudaStreamQuery", 30),
    ],
)
def test_what_a_loop_of_one_kernel_does_between_launches_is_no_saving(explain, between):
    program = Program()
    for _ in range(100):
        program.launch("kernel", 2)
        between(program)
    assert explain(program)["graph_candidates"][0]["saving_high_ns"] == 0


def test_neither_start_up_nor_a_spare_gpu_decides_the_verdict(cli, explain):
    program = Program()
    program.launch("initialise", 5)
    program.pause(5e6)
    for name, us in 50 * TINY:
        program.launch(name, us)
        program.pause(10)
    found = explain(program)
    assert (found["graphs_would_help"], found["launches"]["is_storm"]) == (True, True)
    assert "over the middle 90%" in flat(cli("explain", "profile.sqlite", "--details").out)
    busy = loop([(name, 50_000) for name, _ in TINY], 5)
    assert "GPU-bound" in explain(busy, loop(TINY, 2, process=2, device=1))["verdict"]


def test_independent_threads_have_their_own_sequences(explain):
    program, generator, done = Program(), random.Random(0), {1: 0, 2: 0}
    for program.thread in generator.sample([1] * 200 + [2] * 300, 500):
        program.launch(f"{program.thread}: {done[program.thread] % (program.thread + 3)}", 1)
        done[program.thread] += 1
    assert sorted(shapes(explain(program))) == [(4, 50), (5, 60)]


@pytest.mark.parametrize(
    ("between", "kind", "name"),
    [
        (Program.sync, "sync", "cudaStreamSynchronize"),
        (Program.download, "copy", "cudaMemcpyAsync"),
        (lambda program: program.call("cudaMalloc"), "allocation", "cudaMalloc"),
        (lambda program: program.pause(3000), "pause", "over 1 ms of host work"),
    ],
)
def test_what_blocks_capture(explain, between, kind, name):
    program = Program()
    for step in range(10):
        with program.range(f"step {step}"):
            for at in range(6):
                program.launch(f"kernel_{at}", 1, grid=1 + (at == 4 and step < 3))
                if at == 2:
                    between(program)
        program.sync("cudaDeviceSynchronize")
    (found,) = explain(program)["graph_candidates"]
    assert (found["kernels"], found["repeats"], found["enclosing_range"]) == (6, 10, "step N")
    assert found["blockers"] == [
        {"kind": kind, "name": name, "repeats": 10},
        {"kind": "grid", "name": "other grid sizes", "repeats": 3},
    ]


@pytest.mark.parametrize("by_node", [True, False])
def test_work_in_graphs_is_no_candidate(explain, by_node):
    program = Program()
    for _ in range(50):
        program.replay(TINY, by_node=by_node)
        program.sync()
    found = explain(program)
    assert (found["graph_launch_calls"], found["graph_candidates"]) == (50, [])
    assert found["graphs"]["tracing"] == ("node-level" if by_node else "graph-level")
    assert (found["graphs_would_help"], found["launches"]["is_storm"]) == (False, False)
    assert "already_graphed" in [finding["kind"] for finding in found["findings"]]


def _replayed_us(kernels, repeats, between_us, sync):
    program = Program()
    for _ in range(repeats):
        program.pause(between_us)
        program.replay(kernels)
        if sync:
            program.sync()
    return program.finished_us


@pytest.mark.parametrize("sync", [True, False])
@pytest.mark.parametrize("between_us", [4, 10, 30])
@pytest.mark.parametrize(
    "kernels",
    [TINY, [(name, 1 + 60 * (name == "kernel_5")) for name, _ in TINY], [(n, 4) for n, _ in TINY]],
    ids=["tiny", "one long", "near the launch's cost"],
)
def test_the_range_holds_the_saving_without_a_profiler(explain, kernels, between_us, sync):
    """The profiler adds 2 µs to a launch call of 3 µs, and a tenth to the time between calls."""
    plain = loop(kernels, 40, between_us, sync, call_us=3)
    saving_ns = 1000 * (plain.finished_us - _replayed_us(kernels, 40, between_us, sync))
    found = explain(loop(kernels, 40, 1.1 * between_us, sync, call_us=5))
    (each,) = found["graph_candidates"]
    assert each["saving_low_ns"] <= saving_ns + 5000
    assert saving_ns <= each["saving_high_ns"] <= found["devices"][0]["idle_ns"]
    if saving_ns > 0.2 * 1000 * plain.finished_us:
        assert each["saving_likely_ns"] == approx(saving_ns, rel=0.25)
        assert found["graphs_would_help"]


def test_a_gpu_bound_program_is_told_so(explain):
    found = explain(loop([(name, 500) for name, _ in TINY], 10))
    assert found["verdict"].startswith("Graphs will not help: the program is GPU-bound")
    assert found["graphs_would_help"] is False
    # All that there is to save is the 1 µs between two kernels.
    assert 0 < found["graph_candidates"][0]["saving_high_ns"] <= 200 * 1000


def test_a_sync_after_every_kernel_leaves_nothing_to_save(explain):
    found = explain(spelled("a.b.c.d." * 50))
    assert (found["graph_candidates"][0]["saving_high_ns"], found["graphs_would_help"]) == (
        0,
        False,
    )
    assert "waits in syncs" in found["verdict"]


def test_loading_data_between_steps_is_no_saving(explain):
    program = Program()
    for _ in range(10):
        program.pause(50_000)
        for name, us in TINY:
            program.launch(name, us)
    found = explain(program)
    assert 0 < found["graph_candidates"][0]["saving_likely_ns"] <= 10 * 20 * 4000
    assert "at other work" in found["verdict"]


def test_without_host_calls_nothing_is_promised(explain):
    program = loop(TINY, 10)
    program.calls.clear()
    found = explain(program)
    assert (shapes(found), found["graphs_would_help"]) == ([(20, 10)], None)
    assert found["lacks"][0].startswith("Host calls")


def test_a_profiler_that_records_more_is_doubted_more(explain, tmp_path):
    savings = []
    for operators, stacks in ((False, False), (True, False), (True, True)):
        program = loop(TINY, 10, between_us=20)
        spans = [(start - 10, end, "aten::add", 10) for start, end, *_ in program.calls]
        program.operators, program.frames = spans * operators, spans * stacks
        (candidate,) = explain(trace(tmp_path / "t.json", program))["graph_candidates"]
        savings.append((candidate["saving_low_ns"], candidate["saving_high_ns"]))
    (plain, _), (operators, high), (stacks, same_high) = savings
    assert stacks < operators < plain < high == same_high


def test_costs_say_where_they_come_from(explain, cli, tmp_path):
    program = loop(TINY, 10)
    assert explain(program)["costs"]["source"].startswith("results/h100, not this GPU: derived")
    study = explain(program, options=["--costs", recorded_copy(tmp_path / "old", "reference")])
    assert study["costs"]["graph_node_ns"] == approx(1000 * (5.97 - 2.34) / 3, rel=0.01)
    ours = explain(program, options=["--costs", H100_RUN])["costs"]
    assert (ours["source"][:8], ours["stream_launch_ns"]) == (
        "run h100",
        approx(13590 / 4, rel=0.01),
    )

    def chain(nodes):
        def times(enqueue, gated):
            figures = {"host_enqueue_us": enqueue, "gated_us": gated, "host_single_us": gated + 7}
            return {key: dict.fromkeys(("p10", "median", "p90"), x) for key, x in figures.items()}

        variants = {
            "native_stream": times(5 * nodes, 2 * nodes),
            "native_graph": times(3, 1 + 0.5 * nodes),
            "native_pdl_graph": times(3, 1.125 + 0.375 * nodes),
        }
        return {"samples": 1, "timing_variants": variants, "paired_completion_ratios": {}}

    def add_chains(summary):
        for nodes in (1, 64, 1024):
            summary["timing_cases"][f"chain-{nodes}-0-line"] = chain(nodes)
            summary["graph_nodes"][f"chain-{nodes}-0-line"] = {"native": nodes}

    (recorded_copy(tmp_path, "reference") / "summary.json").rename(tmp_path / "mine.json")
    costs = explain(program, options=["--costs", edit_json(tmp_path / "mine.json", add_chains)])[
        "costs"
    ]
    assert "measured by chain-64-0-line" in costs.pop("source")
    assert costs == {
        "run": "run mine", "dependent_gain_source": "native on chain-64-0-line",
        "stream_launch_ns": 5000, "graph_launch_ns": 3000, "graph_node_ns": 500,
        "stream_node_ns": 2000, "dependent_gain_ns": 125, "round_trip_ns": 5000,
    }  # fmt: skip
    cli("run", "--device", "cpu", "--case", "row-1-128-balanced", "--out", "emulated")
    assert "gives no launch costs" in cli("explain", "profile.sqlite", "--costs", "emulated").err
