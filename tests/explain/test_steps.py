"""Where steps begin and end: marks, layers, the options that select, and folders of ranks."""

import json

import pytest
from helpers import flat
from programs import Program, export, loop, trace
from pytest import approx  # noqa: PT013

LAYER = ["norm", "gemm_a", "gelu", "gemm_b", "add"]
MODEL = ["embed", *8 * LAYER, "final_norm", "gemm_head"]


def launch_all(program, names, us=2):
    for name in names:
        program.pause(6)
        program.launch(name, us)


def marked(name, count, names=MODEL):
    program = Program()
    for step in range(count):
        with program.range(name.format(step)):
            launch_all(program, names)
        program.sync()
    return program


def shapes(found):
    return [(each["kernels"], each["repeats"], each["found_by"]) for each in found["steps"]]


@pytest.mark.parametrize(
    "name", ["step {}", "ProfilerStep#{}", "train_iter", "Iteration {}", "execute_context_1(8)"]
)
def test_one_marked_step_is_enough(explain, name):
    unlike = [f"kernel_{number}" for number in range(60)]
    one, many = (explain(marked(name, count, unlike)) for count in (1, 5))
    assert (shapes(one), shapes(many)) == ([(60, 1, "marks")], [(60, 5, "marks")])
    assert one["graphs_would_help"]
    assert one["steps"][0]["graph_saving_ns"] == approx(
        many["steps"][0]["graph_saving_ns"], rel=0.03
    )


@pytest.mark.parametrize("name", ["Optimizer.step#SGD.step", "steps_taken", "upload"])
def test_one_step_without_a_mark_cannot_tell(explain, name):
    found = explain(marked(name, 1, [f"kernel_{number}" for number in range(60)]))
    assert (found["steps"], found["graphs_would_help"]) == ([], None)


def _in_a_step(program):
    with program.range("step"):
        launch_all(program, MODEL)


def _in_named_layers(program):
    program.launch("embed", 2)
    for layer in range(8):
        with program.range(f"layers.{layer}.forward"):
            launch_all(program, LAYER)
    launch_all(program, ["final_norm", "argmax"])


@pytest.mark.parametrize(
    ("run", "found_by"),
    [
        (_in_a_step, "marks"),
        (_in_named_layers, "layers"),
        (lambda p: launch_all(p, MODEL), "layers"),
    ],
)
def test_layers_are_not_steps(explain, run, found_by):
    program = Program()
    run(program)
    found = explain(program)
    assert shapes(found) == [(43, 1, found_by)]
    assert found["steps"][0]["layers"] == {"kernels": 5, "count": 8}
    assert [(each["kernels"], each["repeats"]) for each in found["graph_candidates"]] == [(43, 1)]


def test_a_loop_after_its_set_up_is_no_model(explain):
    program = Program()
    launch_all(program, ["random_fill", *8 * LAYER, "sum"])
    assert shapes(explain(program)) == [(5, 8, "repetition")]


def test_one_mark_around_a_whole_loop_gives_way_to_it(explain):
    program = Program()
    with program.range("ProfilerStep#1"):
        for _ in range(6):
            launch_all(program, MODEL)
            program.sync()
    assert shapes(explain(program)) == [(43, 6, "waits")]
    program = marked("step", 6)
    program.ranges.append((0, program.now, "ProfilerStep#1", 10))
    assert shapes(explain(program)) == [(43, 6, "marks")]


def test_steps_of_two_kinds_under_one_mark(explain):
    program = Program()
    for names, us in [(3 * MODEL, 90), *6 * [(MODEL, 2)], ([*MODEL[:-1], "other_gemm"], 2)]:
        with program.range("step"):
            launch_all(program, names, us)
        program.sync()
    found = explain(program)
    assert shapes(found) == [(129, 1, "marks"), (43, 7, "marks")]
    assert found["steps"][1]["blockers"] == [
        {"kind": "kernels", "name": "other kernels", "repeats": 1}
    ]


def test_threads_that_mark_steps_at_once(explain):
    program = Program()
    for _ in range(4):
        start = program.now
        for name in LAYER:
            for program.thread in (1, 2):
                program.launch(f"{name}_{program.thread}", 2, stream=program.thread)
        program.ranges += [(start, program.now, "step", thread) for thread in (1, 2)]
    assert shapes(explain(program)) == 2 * [(5, 4, "marks")]


def test_graphs_with_kernels_between_them_are_one_step(explain):
    program = Program()
    for _ in range(10):
        for piece in ("first", "second"):
            nodes = [(f"{piece}_{name}", 2) for name in LAYER]
            # Parallel branches run in any order.
            program.replay(nodes[:: 1 if len(program.work) % 24 < 12 else -1])
            program.launch("attention", 5)
        program.sync()
    (step,) = explain(program)["steps"]
    keys = ("kernels", "eager_kernels", "graph_launches", "repeats", "in_graph")
    assert [step[key] for key in keys] == [12, 2, 2, 10, True]


@pytest.mark.parametrize("name", ["step", "unmarked"])
@pytest.mark.parametrize("by_node", [True, False])
def test_the_warm_up_before_a_capture_promises_no_saving(explain, name, by_node):
    program = marked(name, 3)
    with program.capture():
        for _ in MODEL:
            program.call("cudaLaunchKernel")
    for _ in range(4):
        with program.range(name):
            program.replay([(each, 2) for each in MODEL], by_node=by_node)
        program.sync()
    found = explain(program)
    steps = [(each["repeats"], each["in_graph"], each["is_warm_up"]) for each in found["steps"]]
    assert steps == [(4, True, False), (3, False, True)]
    assert (found["graphs_would_help"], found["graph_candidates"]) == (False, [])


def test_a_long_start_up_does_not_hide_one_marked_step(explain):
    program = Program()
    launch_all(program, [f"initialise_{number}" for number in range(200)])
    _in_a_step(program)
    assert shapes(explain(program)) == [(43, 1, "marks")]


def test_a_forward_pass_is_no_step_where_a_backward_pass_follows(explain):
    program = Program()
    for _ in range(5):
        with program.range("forward"):
            launch_all(program, MODEL)
        launch_all(program, 4 * [f"{name}_backward" for name in LAYER])
        program.sync()
    assert shapes(explain(program)) == [(63, 5, "waits")]


def training():
    program = Program()
    for step in range(6):
        with program.range(f"step {step}"):
            with program.range("the_model"):
                launch_all(program, MODEL, 50 if step < 2 else 2)
            program.pause(3000)
            with program.range(f"update {step}"):
                launch_all(program, 3 * ["adam"])
        program.sync()
    return program


@pytest.mark.parametrize(
    ("name", "kernels"),
    [("the_model", 43), ("the_*", 43), ("update", 3), ("update N", 3), ("step", 46)],
)
def test_a_range_selects_its_work_and_marks_the_steps(explain, name, kernels):
    found = explain(training(), options=["--range", name])
    assert (found["kernel_count"], shapes(found)) == (6 * kernels, [(kernels, 6, "marks")])
    (device,) = found["devices"]
    # The pause lies in neither of the inner ranges.
    assert (device["host_work_ns"] > 0) == (name == "step")
    assert device["window_ns"] == device["busy_ns"] + device["idle_ns"]


def test_the_range_of_the_steps_changes_nothing(explain):
    assert explain(training(), options=["--range", "step"])["steps"] == explain(training())["steps"]


def test_a_range_around_marked_steps_keeps_them(explain):
    program = training()
    program.ranges.append((program.ranges[6][0], program.now, "measured", 10))
    assert shapes(explain(program, options=["--range", "measured"])) == [(46, 4, "marks")]


@pytest.mark.parametrize("has_marks", [True, False])
def test_skipping_the_warm_up(explain, has_marks):
    program = training()
    program.ranges *= has_marks
    found = explain(program, options=["--skip-first", "2"])
    assert (found["kernel_count"], found["total_kernel_ns"]) == (4 * 46, 4 * 46 * 2000)
    assert found["steps"][0]["repeats"] == 4


def test_turns_are_joined_into_steps_of_a_given_length(explain):
    program = Program()
    launch_all(program, 21 * LAYER)
    (turn,), (step,) = (
        explain(program, options=o)["steps"] for o in ([], ["--step-kernels", "20"])
    )
    assert (step["kernels"], step["repeats"], step["now_ns"]) == (20, 5, 4 * turn["now_ns"])


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--range", "the_modle"], "Did you mean 'the_model'?"),
        (["--range", "ProfilerStep#3"], "--skip-first"),
        (["--range", "idle"], "No GPU work"),
        (["--skip-first", "6"], "has 6 steps"),
        (["--step-kernels", "50"], "46 kernels"),
        (["--step-kernels", "460"], "6 times"),
    ],
)
def test_selections_that_leave_nothing(cli, tmp_path, options, said):
    program = training()
    program.ranges.append((0, 1, "idle", 10))
    outcome = cli("explain", export(tmp_path / "p.sqlite", program), *options)
    assert (outcome.code, outcome.out, said in flat(outcome.err)) == (2, "", True)


def rank(number, collective_us):
    """On a host of its own, where it has the same process and GPU number as every other."""
    program = loop([("gemm", 40), ("ncclDevKernel_AllReduce", collective_us), ("add", 2)], 6)
    program.rank = number
    return program


@pytest.mark.slow_except("trace.*")
@pytest.mark.parametrize(("write", "ending"), [(trace, "json.gz"), (export, "sqlite")])
def test_a_folder_of_ranks(cli, explain, tmp_path, write, ending):
    (folder := tmp_path / "traces").mkdir()
    for number, us in ((0, 10), (2, 90), (10, 30)):
        write(folder / f"rank{number}.{ending}", rank(number, us))
    (folder / "config.json").write_text('{"layers": 3}')
    (folder / "train.log").write_text("done")
    found, alone = explain(folder), explain(folder / f"rank2.{ending}")
    assert (found["kernel_count"], len(found["devices"]), len(found["processes"])) == (54, 3, 3)
    assert [each["rank"] for each in found["nccl"][0]["ranks"]] == [2, 10, 0]
    assert [row["file"] for row in found["devices"]] == [f"rank{n}.{ending}" for n in (0, 2, 10)]
    assert [step["rank"] for step in found["steps"]] == [2, 10, 0]
    for key in ("now_ns", "graph_ns", "time_by_cause_ns", "found_by"):
        assert found["steps"][0][key] == alone["steps"][0][key]
    assert any("config.json" in line for line in found["lacks"])
    assert cli("explain", folder, "--details", "--skip-first", "1", "--html", "p.html").code == 0


@pytest.mark.parametrize(
    ("add", "said"),
    [
        (lambda folder: trace(folder / "later.json", rank(0, 5)), "both of rank 0"),
        (lambda folder: export(folder / "b.sqlite", rank(1, 5)), "two profilers"),
        (lambda folder: (folder / "b.json").write_text('{"traceEvents": [{'), "b.json is damaged"),
    ],
)
def test_a_folder_that_is_not_one_run(cli, tmp_path, add, said):
    trace(tmp_path / "a.json", rank(0, 5))
    add(tmp_path)
    outcome = cli("explain", tmp_path)
    assert (outcome.code, said in flat(outcome.err)) == (2, True)


def test_a_report_beside_its_export_counts_once(cli, tmp_path):
    export(tmp_path / "a.sqlite", rank(0, 5))
    (tmp_path / "a.nsys-rep").write_text("report")
    assert json.loads(cli("explain", ".", "--json").out)["kernel_count"] == 18


def test_a_range_is_known_by_its_words_before_the_first_number(explain):
    program = Program()
    for first in range(0, 40, 10):
        with program.range(f"Round {first} to {first + 10}"):
            launch_all(program, MODEL)
    assert shapes(explain(program, options=["--range", "Round"])) == [(43, 4, "marks")]


def test_layers_that_end_in_nothing_but_a_token_are_one_step(explain):
    program, layer = Program(), [("gemm_a", 6), ("gelu", 2), ("gemm_b", 7), ("norm", 2)]
    for _ in range(24):
        for name, us in [*6 * layer, ("argmax", 3)]:
            program.pause(12)
            program.launch(name, us)
        program.download()
    (step,) = explain(program)["steps"]
    assert (step["kernels"], step["repeats"], step["found_by"]) == (25, 24, "waits")
