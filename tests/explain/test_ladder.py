"""A step's predicted times, against simulated programs that really make each change."""

import json
import re
from dataclasses import replace

import pytest
from decode_helpers import LLAMA, VARIANTS, seeded_problem
from helpers import H100, flat
from programs import Program, loop, trace
from pytest import approx  # noqa: PT013

from bench.explain.analysis import explanation
from bench.explain.analysis.costs import load_costs
from bench.explain.readers.opening import open_profile
from bench.explain.views.timeline_figure import named_work

LAYER = [("rms_norm", 2), ("gemv_qkv", 9), ("rope", 2), ("attention", 6), ("gemv_out", 5)]
LAYER += [("add_residual", 2), ("rms_norm", 2), ("gemv_up", 20), ("silu", 2), ("mul", 2)]
LAYER += [("gemv_down", 12), ("add_residual", 2)]
MODEL = [("embed", 2), *4 * LAYER, ("rms_norm", 2), ("gemv_head", 60)]
RUNGS = ("graph", "pdl", "fused", "persistent")


def replayed(kernels, repeats, between_us=6, sync=True, **options):
    program = Program()
    for _ in range(repeats):
        program.pause(between_us)
        program.replay(kernels, **options)
        if sync:
            program.sync()
    return program


@pytest.mark.parametrize("sync", [True, False])
@pytest.mark.parametrize("between_us", [1, 6, 40, 300])
def test_the_graph_step_does_not_depend_on_the_profilers_overhead(explain, between_us, sync):
    (step,) = explain(loop(MODEL, 12, between_us, sync))["steps"]
    assert (step["kernels"], step["repeats"], step["in_graph"]) == (51, 12, False)
    eager_us, graph_us = (
        (
            make(MODEL, 12, between_us, sync).finished_us
            - make(MODEL, 2, between_us, sync).finished_us
        )
        / 10
        for make in (loop, replayed)
    )
    assert step["now_ns"] == approx(1000 * eager_us, rel=0.001)
    assert sum(step["time_by_cause_ns"].values()) == approx(step["now_ns"], abs=5)
    # The pause between two steps is kept, less what the profiler may have added to it.
    assert step["graph_ns"] == approx(1000 * graph_us, rel=0.15 if between_us == 300 else 0.06)
    assert step["graph_range_ns"][0] <= 1000 * graph_us <= step["graph_range_ns"][1] * 1.001


def test_each_rung_lies_in_its_range_and_below_the_one_that_it_starts_from(explain):
    found = explain(loop(MODEL, 6))
    (step,) = found["steps"]
    graph, dependent, fusion, persistent = (step[f"{rung}_ns"] for rung in RUNGS)
    assert persistent < fusion < graph < step["unprofiled_ns"] < step["now_ns"]
    assert dependent < graph
    for rung in RUNGS:
        low, high = step[f"{rung}_range_ns"]
        assert low < step[f"{rung}_ns"] < high


def test_a_step_in_a_graph_has_a_ladder_too(explain):
    found = explain(replayed(MODEL, 8))
    (step,), (eager,) = found["steps"], explain(loop(MODEL, 8))["steps"]
    assert (step["kernels"], step["repeats"], step["in_graph"]) == (51, 8, True)
    assert step["graph_ns"] == approx(step["now_ns"], rel=0.01)
    for rung in RUNGS:
        assert step[f"{rung}_ns"] == approx(eager[f"{rung}_ns"], rel=0.06)
    assert found["graph_candidates"] == []


def test_what_a_profiler_adds_to_a_graph_launch_is_no_part_of_the_graph_step(explain):
    (slowed,), (plain,) = (explain(replayed(MODEL, 8, call_us=us))["steps"] for us in (200, 2))
    assert slowed["now_ns"] == plain["now_ns"] + 198_000
    assert slowed["graph_ns"] == approx(plain["graph_ns"], rel=0.01)


def test_whole_replays_show_no_kernels_to_fuse(explain):
    (step,) = explain(replayed(MODEL, 8, by_node=False))["steps"]
    assert (step["kernels"], step["graph_launches"], step["in_graph"]) == (0, 1, True)
    assert [step[f"{rung}_ns"] for rung in RUNGS[1:]] == [None, None, None]


@pytest.mark.parametrize(("architecture", "has_it"), [(8, False), (9, True), (None, True)])
def test_dependent_launch_needs_a_recent_gpu(explain, tmp_path, architecture, has_it):
    program = loop(MODEL, 4)
    program.architecture = architecture
    for source in (program, trace(tmp_path / "t.json", program)):
        found = explain(source)
        (step,), gain = found["steps"], found["costs"]["dependent_gain_ns"]
        assert step["pdl_ns"] == (approx(step["graph_ns"] - 50 * gain, abs=2) if has_it else None)


def test_fusion_chains_are_ranked_and_add_up_to_the_rung(explain):
    (step,) = explain(loop(MODEL, 6))["steps"]
    chains = [(each["kernels"], each["count"], each["into"]) for each in step["fusion_chains"]]
    assert sorted(chains) == [
        (["add_residual", "rms_norm"], 4, "gemv_down"),
        (["add_residual", "rms_norm"], 4, "gemv_out"),
        (["embed", "rms_norm"], 1, "gemv_qkv"),
        (["silu", "mul"], 4, "gemv_up"),
    ]
    savings = [each["saving_ns"] for each in step["fusion_chains"]]
    assert savings == sorted(savings, reverse=True)
    (single,) = step["fusion_singles"]
    assert (single["kernels"], single["count"], single["into"]) == (["rope"], 4, "gemv_qkv")
    assert step["graph_ns"] - step["fused_ns"] == approx(sum(savings) + single["saving_ns"], abs=5)


def test_the_candidates_in_decodes_baseline_are_what_its_fused_variant_fuses(explain):
    problem, program = seeded_problem(replace(LLAMA, layers=6)), Program()
    separate, fused = (VARIANTS[name].plan(problem, H100, None) for name in ("separate", "fused"))
    for _ in range(3):
        for launch in separate.launches:
            program.launch(launch.kernel.name, 3, grid=launch.grid)
        program.sync()
    (step,) = explain(program)["steps"]
    candidates = [*step["fusion_chains"], *step["fusion_singles"]]
    removed = sum(
        (len(each["kernels"]) - (each["into"] is None)) * each["count"] for each in candidates
    )
    assert (step["kernels"], step["layers"]["count"]) == (len(separate.launches), 6)
    assert step["kernels"] - removed == len(fused.launches)


def _on_another_stream(program):
    program.launch("mul", 2, stream=9)


def _after_a_sync(program):
    program.sync()
    program.launch("mul", 2)


@pytest.mark.parametrize(
    ("second", "chains"),
    [
        (lambda program: program.launch("mul", 2), [["add", "mul"]]),
        (lambda program: program.launch("unheard_of", 3, grid=4), [["add", "unheard_of"]]),
        (lambda program: program.launch("unheard_of", 3, grid=500), []),
        (lambda program: program.launch("mul", 400), []),
        (lambda program: program.launch("sgemm", 2), []),
        (lambda program: program.launch("one_shot_all_reduce", 2), []),
        (_on_another_stream, []),
        (_after_a_sync, []),
    ],
)
def test_what_makes_a_chain(explain, second, chains):
    program = Program()
    for _ in range(5):
        with program.range("step"):
            program.launch("add", 2)
            second(program)
        program.sync()
    (step,) = explain(program)["steps"]
    assert [each["kernels"] for each in step["fusion_chains"]] == chains


def test_candidates_save_no_more_than_the_step_gains_where_the_host_sets_the_pace(explain):
    kernels = 10 * [("add", 2), ("mul", 2)]
    (step,) = explain(replayed(kernels, 12, between_us=55, sync=False))["steps"]
    (alone,) = explain(replayed(kernels, 12, between_us=0, sync=False))["steps"]
    saving = step["fusion_chains"][0]["saving_ns"]
    assert saving == approx(step["graph_ns"] - step["fused_ns"], abs=2)
    assert saving < alone["fusion_chains"][0]["saving_ns"] / 2


def test_kernels_that_the_profiler_slowed_still_gain_from_fusion(explain):
    program = replayed(MODEL, 8)
    (profiled,) = explain(program)["steps"]
    (timed,) = explain(program, options=["--step-time", f"{0.7 * profiled['now_ns']}ns"])["steps"]
    shares = [step["fused_ns"] / step["graph_ns"] for step in (timed, profiled)]
    assert (timed["graph_ns"], shares[0]) == (timed["now_ns"], approx(shares[1], abs=0.01))
    assert shares[0] < 0.9


def unmarked(names, turns, pause_us):
    program = Program()
    for name in turns * names:
        program.pause(pause_us)
        program.launch(name, 2)
    return program


def test_a_short_loop_opens_one_graph_for_all_its_turns(explain):
    """The host's 45 µs a graph are spread over three turns, and so hide behind the kernels."""
    (step,) = explain(unmarked([f"stage_{at}" for at in range(10)], 3, 41))["steps"]
    assert (step["steps_a_graph"], step["graph_ns"]) == (3, approx(10 * 2330, rel=0.05))


@pytest.mark.parametrize("name", ["stencil", "add"])
@pytest.mark.parametrize("is_marked", [True, False])
def test_a_kernel_is_not_fused_into_itself_and_keeps_its_work(explain, name, is_marked):
    program = loop(100 * [(name, 3.3)], 4, sync=False)
    program.ranges *= is_marked
    (step,) = explain(program)["steps"]
    assert (step["fusion_chains"], step["fusion_singles"]) == ([], [])
    assert step["fused_ns"] == step["graph_ns"]
    assert min(step[f"{rung}_range_ns"][0] for rung in RUNGS) > 0.4 * 3300 * step["kernels"]


def test_kernels_of_an_unknown_kind_keep_their_work_when_they_are_fused(explain):
    (step,) = explain(loop(50 * [("stencil", 3.3), ("swap", 3.3)], 4))["steps"]
    assert step["fusion_chains"]
    assert min(step[f"{rung}_range_ns"][0] for rung in RUNGS) > 0.4 * 3300 * 100


@pytest.mark.parametrize(
    ("kernels", "graph_us", "dependent_us", "persistent_us"),
    [(81, 1169, 1010, 973), (81, 1169, 1010, 1002), (28, 101, 78, 137), (28, 309, 287, 348)],
)
def test_the_ranges_hold_published_ladders(explain, kernels, graph_us, dependent_us, persistent_us):
    """Decode on an H100, and chains of matrix-vector products on an RTX 5070 Ti."""
    program = replayed(kernels * [("gemv", graph_us / kernels - 0.5)], 6, sync=False)
    (step,) = explain(program)["steps"]
    assert step["graph_ns"] == approx(1000 * graph_us, rel=0.001)
    for rung, us in (("pdl", dependent_us), ("persistent", persistent_us)):
        low, high = step[f"{rung}_range_ns"]
        assert low <= 1000 * us <= high


def test_kernels_that_overlap_have_no_boundary_left(explain):
    program = replayed(40 * [("gemm", 4)], 6)
    program.work = [(*each[:3], each[3] + 8, *each[4:]) for each in program.work]
    (step,) = explain(program)["steps"]
    assert step["pdl_range_ns"][0] == step["persistent_range_ns"][0] == step["graph_range_ns"][0]


@pytest.mark.parametrize(
    ("architecture", "gap_ns"), [(7.0, 750), (7.5, 1200), (8.6, 500), (9, 330)]
)
def test_the_gap_in_a_graph_is_the_profiles_or_else_the_generations(
    explain, tmp_path, architecture, gap_ns
):
    program = loop(MODEL, 4, between_us=80)
    program.architecture = architecture
    for source in (program, trace(tmp_path / "t.json", program)):
        assert explain(source)["steps"][0]["node_gap_ns"] == gap_ns
    program.replay(20 * [("other", 2)])
    assert [step["node_gap_ns"] for step in explain(program)["steps"]] == [500, 500]


def with_operators(program, kernels, first_call_us=4):
    for at, (name, us) in enumerate(kernels):
        with program.operator("aten::linear"):
            program.pause(15)
            program.call("cudaLaunchKernel", 4 if at else first_call_us)
            program.run("kernel", name, us)


@pytest.mark.parametrize(("name", "place"), [("DataLoader", 0), ("DataLoader", 7), ("other", 0)])
def test_no_graph_removes_a_loader_of_under_1_ms(explain, tmp_path, name, place):
    program, kernels = Program(), 20 * [("gemm", 4)]
    for _ in range(8):
        with program.range("step"):
            with_operators(program, kernels[:place])
            with program.range(name):
                program.pause(900)
            with_operators(program, kernels[place:])
    found = explain(trace(tmp_path / "t.json", program))
    (step,) = found["steps"]
    assert 880_000 < step["graph_ns"] < 1_000_000 < step["unprofiled_ns"]
    if "load" in name.lower():
        assert found["findings"][0]["kind"] == "host_work"
        assert found["devices"][0]["host_work_ns"] == approx(
            900_000 * (8 if place else 7), rel=0.05
        )


def test_a_step_that_waits_for_its_loaders_workers_gains_nothing(explain):
    """Two workers each deliver a batch every 6 ms, at nearly the same time."""
    program = Program()
    for step in range(13):
        with program.range("step"):
            with program.range("DataLoader"):
                program.pause(max(10, 3000 + 6000 * (step // 2) - program.now))
            with_operators(program, 30 * [("gemm", 4)])
    found = explain(program)
    (step,) = found["steps"]
    assert (step["now_ns"], step["graph_saving_ns"]) == (approx(3e6, rel=0.001), 0)
    # A loader's time can vary for other reasons too, so graphs are not ruled out.
    assert found["graphs_would_help"] is None


def test_a_first_load_does_not_recur(explain, tmp_path):
    program = Program()
    with program.range("step"):
        with_operators(program, 40 * [("gemm", 10)])
        program.sync()
        with_operators(program, [("argmax", 10)], first_call_us=10_000)
    found = explain(trace(tmp_path / "t.json", program))
    (step,) = found["steps"]
    assert step["graph_ns"] == approx(41 * 10_000, rel=0.15)
    assert step["unprofiled_range_ns"][1] == approx(step["now_ns"] - 10_000_000, rel=0.03)
    assert found["findings"][0]["kind"] == "first_load"


def test_the_users_time_narrows_the_range_around_the_true_saving(explain):
    """The profiler doubles the host's time."""
    plain_us = loop(MODEL, 20, 10, call_us=4).finished_us / 20
    saving_ns = 1000 * (plain_us - replayed(MODEL, 20, 10).finished_us / 20)
    profiled = loop(MODEL, 20, 20, call_us=8)
    (vague,) = explain(profiled)["steps"]
    (timed,) = explain(profiled, options=["--step-time", f"{plain_us / 1000:.4f} ms"])["steps"]
    (low, high), (vague_low, vague_high) = (s["graph_saving_range_ns"] for s in (timed, vague))
    assert (timed["now_ns"], timed["profiled_ns"]) == (
        approx(1000 * plain_us, abs=50),
        vague["now_ns"],
    )
    assert low <= saving_ns <= high
    assert high - low < (vague_high - vague_low) / 5
    assert timed["graph_saving_ns"] == approx(saving_ns, rel=0.05)


@pytest.mark.parametrize("time", ["640", "fast", "-1ms", "0us", "1,5ms", "1e999s", "5us", "2s"])
def test_a_step_time_that_cannot_be_meant_is_refused(cli, tmp_path, time):
    outcome = cli("explain", trace(tmp_path / "t.json", loop(MODEL, 4)), f"--step-time={time}")
    assert (outcome.code, outcome.out) == (2, "")


def test_a_loop_saves_as_much_however_many_kernels_a_turn_has(explain):
    savings = []
    for names in ("a", "ab", "abcde"):
        program = Program()
        for name in names * (400 // len(names)):
            program.launch(name, 1.1)
            program.pause(2.4)
        (candidate,) = explain(program)["graph_candidates"]
        savings.append(candidate["saving_high_ns"])
    assert savings == approx(3 * [400 * 5300], rel=0.01)


def test_graphs_shorten_the_gaps_between_queued_kernels(explain):
    program = Program(call_us=3)
    for _ in range(300):
        program.launch("relax", 3.2)
    found = explain(program)
    assert found["devices"][0]["idle_ns_by_cause"]["late"] == 0
    assert (found["graphs_would_help"], found["steps"][0]["now_ns"]) == (True, 4200)
    assert 3300 < found["steps"][0]["graph_ns"] < 3700


def test_a_stall_in_a_few_steps_changes_nothing(explain):
    program = Program()
    for step in range(12):
        with program.range("step"):
            for at, (name, us) in enumerate(MODEL):
                program.pause(6 + 90_000 * ((step, at) in ((0, 3), (7, 20))))
                program.launch(name, us)
        program.sync()
    (stalled,), (steady,) = (explain(each)["steps"] for each in (program, loop(MODEL, 12)))
    assert [stalled[f"{rung}_ns"] for rung in ("now", *RUNGS)] == [
        steady[f"{rung}_ns"] for rung in ("now", *RUNGS)
    ]


def test_stalls_in_a_third_of_the_steps_change_nothing(explain):
    program = Program()
    for step in range(7):
        program.replay([*MODEL, ("last", 2 + 100 * (step in (3, 6)))])
    (stalled,), (steady,) = (
        explain(each)["steps"] for each in (program, replayed([*MODEL, ("last", 2)], 7, sync=False))
    )
    assert stalled["now_ns"] == steady["now_ns"]


def test_a_wait_for_an_earlier_step_does_not_drain_the_gpu(explain):
    program = Program()
    for _ in range(10):
        earlier = program.free_at.get(7, 0)
        with program.range("step"):
            program.pause(200)
            for name, us in MODEL:
                program.launch(name, 4 * us)
        program.call("cudaEventSynchronize", max(1, earlier - program.now))
    (step,) = explain(program)["steps"]
    assert step["graph_ns"] == approx(4000 * sum(us for _, us in MODEL), rel=0.02)


def test_the_first_screen_leads_with_the_ladder(cli, tmp_path):
    path = trace(tmp_path / "t.json", loop(MODEL, 6))
    screen, whole = (cli("explain", path, *more).out for more in ([], ["--details"]))
    (step,) = json.loads(cli("explain", path, "--json").out)["steps"]
    assert len(screen.splitlines()) <= 30 < len(whole.splitlines())
    places = [flat(screen).index(f" {step[f'{rung}_ns'] / 1000:.0f} µs ", 300) for rung in RUNGS]
    assert places[2:] == sorted(places[2:])
    assert "silu, mul into gemv_up" in flat(whole)
    assert "results/h100" in flat(screen)


def test_a_long_chain_names_its_first_kernels_and_counts_the_rest(cli, tmp_path):
    kernels = [(f"add_{at}", 2) for at in range(40)]
    screen = cli("explain", trace(tmp_path / "t.json", loop(kernels, 4))).out
    names, more = re.search(r"(add_0, .*) and (\d+) more", screen).groups()
    assert names.split(", ") == [name for name, _ in kernels[: -int(more)]]


def test_the_picture_of_a_long_step_names_one_layer(tmp_path):
    set_up = [(f"prepare_{at}", 2) for at in range(50)]
    path = trace(tmp_path / "t.json", loop([*set_up, *8 * LAYER, ("gemv_head", 60)], 3))
    explained = explanation.explain(
        open_profile(path), "t", explanation.Request(load_costs(None), 10)
    )
    _, rows = named_work(explained.sample)
    names = [explained.timeline.work.names[name] for name in explained.sample.work.name[rows]]
    assert sorted(names) == sorted(name for name, _ in LAYER)
