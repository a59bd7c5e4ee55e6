"""Conclusions that are easy to get wrong, each on a program whose cause is known."""

import pytest
from helpers import flat
from programs import Program, loop, trace
from pytest import approx  # noqa: PT013

TINY = [(f"kernel_{number}", 2) for number in range(10)]


def by_kind(found):
    return {each["kind"]: each for each in found["findings"]}


@pytest.mark.parametrize("lead_us", [25, 4000, -25, -4000])
def test_clocks_that_disagree_change_no_conclusion(explain, lead_us):
    program = loop(TINY, 12, between_us=24)
    agreed = explain(program)
    program.work = [
        (k, n, start + lead_us + 5000, end + lead_us + 5000, *rest)
        for k, n, start, end, *rest in program.work
    ]
    program.calls = [(start + 5000, end + 5000, *rest) for start, end, *rest in program.calls]
    program.ranges = [(start + 5000, end + 5000, *rest) for start, end, *rest in program.ranges]
    found = explain(program)
    assert found["devices"] == agreed["devices"]
    assert found["steps"][0]["graph_ns"] == agreed["steps"][0]["graph_ns"]
    assert len(found["lacks"]) == len(agreed["lacks"]) + 1


def test_a_queue_is_not_mistaken_for_a_clock(explain):
    program = Program()
    for number in range(100):
        program.launch("waits_for_a_peer", 2, not_before=5000 + 300 * number)
    found = explain(program)
    assert found["devices"][0]["idle_ns_by_cause"]["queued"] == found["devices"][0]["idle_ns"]
    assert found["graphs_would_help"] is False


@pytest.mark.parametrize(("us", "would_help"), [(12, None), (500, False)])
def test_a_busy_gpu_rules_graphs_out_only_if_its_gaps_are_negligible(explain, us, would_help):
    program = Program()
    for number in range(100):
        program.launch(f"only_once_{number}", us)
    assert explain(program)["graphs_would_help"] is would_help


def test_changing_grids_make_the_saving_conditional(explain):
    program = Program()
    for step in range(20):
        for name, us in TINY:
            program.launch(name, us, grid=1 + step)
            program.pause(10)
        program.sync()
    found = explain(program)
    assert (found["graphs_would_help"], "padded" in found["verdict"]) == (None, True)
    assert found["steps"][0]["blockers"] == [
        {"kind": "grid", "name": "other grid sizes", "repeats": 19}
    ]


def captured(program):
    with program.capture():
        for _ in range(50):
            program.call("cudaLaunchKernel", 3)
    program.call("cudaGraphInstantiate", 600)


def test_a_capture_is_not_a_slow_launch(explain):
    program = Program()
    program.launch("set_up", 2)
    captured(program)
    program.replay(5 * TINY)
    found = explain(program)
    causes = found["devices"][0]["idle_ns_by_cause"]
    assert (causes["capture"], causes["late"]) == (752_000, 0)
    assert (found["findings"][0]["kind"], found["graphs_would_help"]) == ("capture", False)
    assert not any("The work of" in line for line in found["lacks"])


def test_a_process_is_not_held_up_by_the_capture_of_another(explain):
    capturing, late = Program(), Program(process=20, device=1)
    for program, between in ((capturing, captured), (late, lambda program: program.pause(750))):
        program.launch("first", 2)
        between(program)
        program.launch("second", 2)
    processes = explain(capturing, late)["processes"]
    assert [each["longest_gaps"][0]["cause"] for each in processes] == ["capture", "late"]


def _lost(program):
    for _ in range(50):
        program.call("cudaLaunchKernel", 3)


@pytest.mark.parametrize(("rest", "said"), [(captured, "were captured"), (_lost, "CUPTI")])
def test_launches_that_ran_nothing_cannot_tell(explain, rest, said):
    program = Program()
    program.launch("warm_up", 500)
    program.launch("warm_up", 500)
    rest(program)
    found = explain(program)
    assert found["graphs_would_help"] is None
    assert all(part in found["verdict"] for part in ("50 of its 52", said))


def test_a_driver_call_inside_a_runtime_call_is_one_launch(explain):
    program = loop(TINY, 5)
    program.calls += [
        (start + 1, end - 1, "cuLaunchKernel", thread, 1000 + number)
        for start, end, name, thread, number in program.calls
        if name == "cudaLaunchKernel"
    ]
    assert explain(program)["lacks"] == []


@pytest.mark.parametrize("as_ranges", [True, False])
@pytest.mark.parametrize("is_inside", [True, False])
def test_a_long_gap_inside_the_launching_operator_is_not_other_work(
    explain, tmp_path, is_inside, as_ranges
):
    program = Program()
    with program.range("step"):
        for at, (name, us) in enumerate(5 * TINY):
            pause = 2000 * (at % 10 == 5)
            with program.operator("aten::stack"):
                program.pause(1 + pause * (not is_inside))
            with program.operator("aten::linear"):
                program.pause(1)
                with program.operator("aten::mm"):
                    program.pause(pause * is_inside)
                    program.launch(name, us)
    # Nsight Systems gets PyTorch's operators as NVTX ranges.
    program.ranges += program.operators * as_ranges
    found = explain(program if as_ranges else trace(tmp_path / "t.json", program))
    assert ("host_work" in by_kind(found)) == (not is_inside)
    assert [(row["name"], row["count"]) for row in found["slow_operators"]] == [
        ("aten::linear", 5)
    ] * is_inside
    assert found["steps"][0]["graph_ns"] == approx(120_000 if is_inside else 10_100_000, rel=0.1)


def test_stacks_are_named_and_the_account_is_one(explain, tmp_path):
    program = loop(TINY, 10, between_us=60)
    program.frames = [(start, end, "model.py(1): forward", 10) for start, end, *_ in program.calls]
    findings = by_kind(explain(trace(tmp_path / "t.json", program)))
    assert "110 stack events" in findings["late_launches"]["evidence"]
    assert "launch_storm" not in findings


@pytest.mark.parametrize(
    ("name", "operation"),
    [
        (
            "void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(int)",
            "AllReduce",
        ),
        ("void vllm::cross_device_reduce_1stage<half, 2>(int)", "AllReduce"),
        ("two_shot_allgather", "AllGather"),
        ("void softmax<BlockAllReduce>(AllReduceOp)", None),
        ("scatter_reduce_kernel", None),
    ],
)
def test_collectives_of_other_libraries(explain, name, operation):
    found = explain(loop([(name, 20), ("gemm", 80)], 3))
    assert [row["operation"] for row in found["nccl"]] == [operation] * bool(operation)


def test_a_few_long_gaps_are_not_averaged_over_the_many(explain):
    program = Program(call_us=1)
    for number in range(1001):
        wait = 9000 * (number % 200 == 199)
        program.launch("kernel", 30, not_before=program.free_at.get(7, 0) + wait)
    found = explain(program)
    assert found["gap_lengths"] == {
        "count": 1000,
        "median_ns": 1000,
        "over_1_ms": 5,
        "over_1_ms_ns": 45_000_000,
    }
    assert by_kind(found)["queued_waits"]["time_at_stake_ns"] == 45_000_000
    assert "queued_gaps" not in by_kind(found)


def test_slow_starts_on_an_idle_gpu_are_not_waits_for_another_stream(explain):
    program = Program()
    for _ in range(10):
        with program.range("step"):
            for at, (name, us) in enumerate(TINY):
                program.pause(10 + 200 * (at == 1))
                program.launch(name, us, not_before=program.now + 100 * (at == 0))
        program.sync()
    found = explain(program)
    assert found["devices"][0]["idle_ns_by_cause"]["queued"] > 9 * 100_000
    assert (found["devices"][0]["long_queued_ns"], "queued_waits" in by_kind(found)) == (0, False)
    assert found["steps"][0]["graph_ns"] < 100_000


@pytest.mark.parametrize(("launches", "is_said"), [(3, False), (30, True)])
def test_a_few_launches_do_not_show_that_the_host_is_slow(explain, launches, is_said):
    program = Program()
    for number in range(launches):
        program.pause(40)
        program.launch(f"only_once_{number}", 2)
    found = explain(program)
    assert ("late_launches" in by_kind(found), found["graphs_would_help"]) == (is_said, None)


def test_the_programs_own_ranges_name_its_idle_time(explain):
    program = Program()
    for step in range(10):
        with program.range(f"step {step}"):
            with program.range("host side"):
                with program.range(f"IO {step}"):
                    program.pause(9000)
                program.pause(100)
            with program.range("log"):
                program.pause(3000)
            for name, us in TINY:
                program.launch(name, us)
    found = explain(program)
    named = [(row["name"], row["total_ns"]) for row in found["host_work_ranges"]]
    assert named == [("IO N", approx(9 * 9_000_000, rel=0.001)), ("log", 9 * 3_000_000)]
    assert "'IO N'" in by_kind(found)["host_work"]["evidence"]


@pytest.mark.parametrize(("us", "cure"), [(3, "Fuse it"), (300, "faster kernel")])
def test_a_tiny_kernel_is_to_be_fused_and_a_long_one_to_be_made_faster(explain, us, cure):
    program = Program()
    for _ in range(2000):
        program.launch("busiest", us)
        program.pause(20)
    assert cure in by_kind(explain(program))["top_kernel"]["advice"]


@pytest.mark.parametrize("in_graph", [False, True])
@pytest.mark.parametrize(("start", "end"), [(0, 1e6), (1e6, 1e6), (-900, 0), (-900, -900)])
def test_an_impossible_record_is_said_and_the_rest_is_judged(cli, explain, start, end, in_graph):
    program = Program()
    for _ in range(10):
        with program.range("step"):
            if in_graph:
                program.replay(TINY)
            for name, us in TINY:
                program.pause(20)
                program.launch(name, us)
    sound = explain(program)
    for at in (42, 43):
        kind, name, began, ended, *rest = program.work[at]
        program.work[at] = (kind, name, began + start, ended + end, *rest)
    found = explain(program)
    assert (sound["record_faults"], len(found["record_faults"])) == ([], 1)
    assert found["record_faults"][0] in flat(cli("explain", "profile.sqlite").out)
    assert found["devices"][0]["window_ns"] == sound["devices"][0]["window_ns"]
    assert found["steps"][0]["now_ns"] == sound["steps"][0]["now_ns"]
    assert (found["graphs_would_help"], set(by_kind(found))) == (True, set(by_kind(sound)))


def test_a_last_kernel_cannot_outlast_the_sync_after_it(explain):
    program = loop(TINY, 10, between_us=20)
    kind, name, start, _, *rest = program.work.pop()
    program.work.append((kind, name, start, start + 1e6, *rest))
    found = explain(program)
    assert (found["graphs_would_help"], len(found["record_faults"])) == (True, 1)


def test_replays_whose_records_are_cut_short_keep_their_time(explain):
    program = Program()
    for _ in range(6):
        program.replay(100 * [("gemm", 100)])
        del program.work[-97:]
        program.sync()
    found = explain(program)
    (step,) = found["steps"]
    assert step["graph_range_ns"][0] > 10_000_000
    assert [step["pdl_ns"], step["fused_ns"], step["persistent_ns"]] == [None] * 3
    assert (found["graphs_would_help"], len(found["record_faults"])) == (None, 1)
    assert set(by_kind(found)) == {"already_graphed"}


def test_the_time_of_lost_kernels_is_no_finding(explain):
    program = loop([("gemm", 3000), *((name, 300) for name, _ in TINY)], 6)
    program.work = [each for at, each in enumerate(program.work) if at % 11 != 5]
    found = explain(program)
    assert found["devices"][0]["idle_ns_by_cause"]["unknown"] == 6 * 302_000
    assert (set(by_kind(found)), len(found["record_faults"])) == ({"top_kernel"}, 1)


@pytest.mark.parametrize("is_marked", [True, False])
@pytest.mark.parametrize("in_first_step", [True, False])
def test_the_first_wait_for_another_rank_decides_nothing(explain, in_first_step, is_marked):
    program = Program()
    if not in_first_step:
        program.launch("ncclKernel_Broadcast", 1e6)
        program.sync()
    for step in range(10):
        with program.range("step" if is_marked else "turn"):
            for name, us in TINY:
                program.pause(20)
                program.launch(name, us)
            program.launch("ncclKernel_AllReduce", 1e6 if in_first_step and not step else 2)
        program.sync()
    found = explain(program)
    assert found["graphs_would_help"]
    assert max(each["time_at_stake_ns"] for each in found["findings"]) < 10_000_000


def test_no_finding_offers_a_graph_where_the_verdict_rules_it_out(explain):
    program = Program()
    for _ in range(50):
        program.pause(300)
        program.replay(TINY)
    found = explain(program)
    assert found["graphs_would_help"] is False
    assert "graph" not in by_kind(found)["late_launches"]["advice"]


@pytest.mark.parametrize(("stream", "is_said"), [(7, True), (9, False)])
def test_a_kernel_that_runs_beside_others_needs_no_faster_kernel(explain, stream, is_said):
    program = Program()
    for _ in range(10):
        program.launch("exchange_halos", 1000, stream=stream)
        for name, _ in TINY:
            program.launch(name, 99)
    assert ("top_kernel" in by_kind(explain(program))) == is_said


def generate(program, tokens):
    program.launch("prefill", 50)
    for _ in range(tokens):
        for name in ("position", "embed", *4 * ["norm", "gemm", "attention"], "gemm_head"):
            program.launch(name, 2)
            if name == "position" and len(program.work) > 2:
                program.download()
        program.launch("reduce_kernel<ArgMaxOps>", 2)
    program.launch("position", 2)
    program.download()


@pytest.mark.parametrize(("marks", "kernels", "tokens"), [(0, 16, 1), (1, 16, 1), (3, 130, 8)])
def test_turns_that_end_in_an_argmax_and_a_wait_are_tokens(explain, marks, kernels, tokens):
    program = Program()
    for _ in range(max(1, marks)):
        with program.range("step" if marks else "request"):
            generate(program, 8)
    step = explain(program)["steps"][0]
    assert (step["kernels"], step["tokens"]) == (kernels, tokens)
    assert step["found_by"] == ("marks" if tokens > 1 else "waits")
    assert step["layers"] == (None if tokens > 1 else {"kernels": 3, "count": 4})


@pytest.mark.parametrize(("wait", "is_said"), [(Program.download, True), (Program.sync, False)])
def test_a_loop_that_reads_a_value_back_is_pointed_to_while_nodes(cli, tmp_path, wait, is_said):
    program = Program()
    for _ in range(100):
        program.launch("sweep", 5)
        wait(program)
    screen = flat(cli("explain", trace(tmp_path / "t.json", program)).out)
    assert ("WHILE" in screen, "--case loop" in screen) == (is_said, is_said)


def test_every_real_profile_fits_a_screen_and_has_no_faulty_record(cli, explain, corpus):
    for path in sorted([*corpus.glob("*/*.json.gz"), *corpus.glob("*/*.sqlite")]):
        assert len(cli("explain", path).out.splitlines()) <= 30, path
        assert not any("impossible" in each for each in explain(path)["record_faults"]), path


def test_real_files(explain, corpus):
    forward = explain(corpus / "torch/tracelens_b200_eager.json.gz")
    assert sum(row["count"] for row in forward["slow_operators"]) == 5
    assert forward["devices"][0]["host_work_ns"] == 0
    communication = sum(row["total_ns"] for row in forward["nccl"])
    assert communication / forward["total_kernel_ns"] == approx(0.2, abs=0.005)
    assert [(step["kernels"], step["repeats"]) for step in forward["steps"]] == [(768, 1)]
    lengths = explain(corpus / "torch/hta_a100_cudagraph_nccl.json.gz")["gap_lengths"]
    assert (lengths["median_ns"], lengths["over_1_ms"]) == (3000, 95)
    (named,) = explain(corpus / "nsys/nsightful_2025.3_cupy_nvtx.sqlite")["host_work_ranges"]
    assert (named["name"], named["total_ns"]) == ("IO N", approx(644e6, abs=1e6))


def test_what_the_host_does_after_a_wait_is_not_slow_launching(explain):
    program = Program()
    for _ in range(10):
        with program.range("tokenize"):
            program.pause(600)
        for at in range(24):
            program.pause(12)
            program.launch(f"kernel_{at}", 4)
        program.sync()
    found = by_kind(explain(program))
    assert found["host_work"]["time_at_stake_ns"] == approx(9 * 600_000, rel=0.05)
    assert found["late_launches"]["time_at_stake_ns"] == approx(10 * 23 * 12_000, rel=0.05)
