"""Every candidate is right, and the tuner finds a planted winner on a scripted clock."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
from fakes import toy
from helpers import BY_NAME, H100, matrix, mentions, packed, run, scipy_softmax
from standin import Script, installed_driver

from bench.contract.registry import select_tunable
from bench.devices.cuda.compilers import cubin_path
from bench.devices.cuda.nvrtc import compile_module
from bench.devices.emulator.device import Emulator
from bench.families.softmax.problem import SoftmaxProblem
from bench.measure.case_files import shipped_cases
from bench.measure.output_check import OutputCheck, load_variant
from bench.measure.planning import plan_variant
from bench.measure.tuning import search as tuning
from bench.model.modes import USUAL_MODES
from bench.model.plan import Module
from bench.paths import KERNELS, cache_folder
from bench.records.rankings import OUT_OF_TIME
from bench.records.summary import Validation

CASE = "row-3-40-balanced"
WINNER = {"lanes": 4, "threads": 64, "ld_cs": 0, "st_cs": 1}
PLANTED = {"LANES": 4, "THREADS": 64}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("tuned", matrix(19, 131)),
        ("tuned", matrix(3, 9001, dtype="fp16")),
        ("copy", matrix(7, 781, dtype="bf16")),
        *((name, packed(5, 70_001, 4096)) for name in ("dataflow", "pipelined", "rowwise")),
        ("pipelined_pdl", packed(300_000, 8)),
    ],
)
def test_every_candidate_compiles_and_is_right(device, name, case):
    layout, variant = SoftmaxProblem(case, 0), BY_NAME[name]
    if name == "pipelined_pdl" and device.architecture < 90:
        pytest.skip("needs sm_90")
    counts, configs = Validation(), variant.configs(layout, device)
    for config in configs:
        contender = load_variant(plan_variant(variant, layout, device, config), device)
        # Each gets a check of its own, because configurations sum in different orders.
        OutputCheck(device, layout, 2, layout.fixture(2), counts).check(contender, USUAL_MODES)
        if isinstance(device, Emulator):
            for launch in contender.program.plan.launches:
                assert "warning" not in compile_module(launch.kernel.module, 90).log
    device.release()
    # The emulator runs both modes alike, and so checks only one.
    modes = 1 if isinstance(device, Emulator) else 2
    assert len(configs) >= 6
    assert counts.output_checks >= modes * len(configs)


def test_every_shipped_case_has_distinct_candidates_that_a_gpu_can_launch():
    for case in (case for case in shipped_cases() if case.family in ("row", "dag")):
        layout = SoftmaxProblem(case, 0)
        for variant in select_tunable(case, [], peers=False):
            configs = variant.configs(layout, H100) if variant.configs else []
            assert len({str(config) for config in configs}) == len(configs)
            for config in configs:
                for launch in variant.plan(layout, H100, config).launches:
                    assert launch.kernel.threads in range(32, 1025, 32)
                    assert launch.kernel.cluster_blocks <= 16
                    assert launch.blocks % launch.kernel.cluster_blocks == 0


@pytest.fixture
def tune(cli, scripted, monkeypatch, tmp_path):
    """Runs a command on a scripted GPU, with no deadline and with winners of its own."""
    monkeypatch.setattr("bench.measure.tuning.winners.cache_folder", lambda: tmp_path)
    monkeypatch.setattr(tuning, "BUILD_SECONDS", 600)
    monkeypatch.setattr(tuning, "LOAD_SECONDS", 600)

    def invoke(script, *arguments, command="tune", **device):
        opened = scripted(script, **device)
        monkeypatch.setattr("bench.devices.selection.open_device", lambda *_: opened)
        return cli(command, "--case", CASE, "--variant", "tuned", *arguments)

    return invoke


def ranking_of(outcome):
    return json.loads(outcome.out)["cases"][0]["rankings"][0]


def entries_with(ranking, **config):
    return [entry for entry in ranking["entries"] if config.items() <= entry["config"].items()]


def used_by_run(tune):
    outcome = tune(Script(), "--json", "--rounds", 1, command="run")
    return json.loads(outcome.out)["cases"][CASE]["configs"]["tuned"]


def test_a_planted_winner_is_found_through_noise_and_used_by_run(tune, tmp_path):
    assert used_by_run(tune)["source"] == "default"
    script = Script(build_ns=((PLANTED, 2850),), noise=0.05, instance_luck_ns=200)
    ranking = ranking_of(tune(script, "--json"))
    assert ranking["winner"] == WINNER
    (winner,) = entries_with(ranking, **WINNER)
    assert winner["afresh"]
    assert winner["microseconds"] == pytest.approx(2.95, abs=0.05)
    assert used_by_run(tune) == {"source": "tuned", "parameters": WINNER}
    (copy_winner,) = tmp_path.glob("winners/*-copy.json")
    copy_winner.unlink()
    shown = tune(Script(), "--rounds", 1, command="run").out
    assert "The tuner's winners ran for tuned, but not for copy." in shown


def test_the_ranking_reads_like_pytorchs(tune):
    lines = tune(Script(build_ns=((PLANTED, 1500),))).out.splitlines()
    assert lines[0] == f"AUTOTUNE tuned({CASE})"
    assert " ".join(lines[3].split()) == "lanes=4 threads=64 ld_cs=0 st_cs=1 1.50 * 100.0% kept"
    assert " ".join(lines[4].split()).endswith("3.00 * 50.0% default")
    assert any("s racing" in line for line in lines)
    assert max(map(len, lines)) <= 80


def test_clear_losers_are_dropped_early(tune):
    ranking = ranking_of(tune(Script(build_ns=((PLANTED, 1500),), kernel_ns={"copy": 1}), "--json"))
    samples = [
        each.graph[0].kernel.name == "tuned"
        for each in installed_driver().instances
        if len(each.graph) == 1
    ]
    # Each is loaded and sampled once; then the winner and the default have their final.
    assert sum(samples) == 2 * (len(ranking["entries"]) - 1) + 2 * 21


def test_a_gain_within_the_noise_keeps_the_default(tune):
    ranking = ranking_of(tune(Script(build_ns=((PLANTED, 2985),)), "--json"))
    assert ranking["winner"] == ranking["default"]


def test_a_candidate_that_spills_cannot_win(tune):
    ranking = ranking_of(tune(Script(build_ns=((PLANTED, 1000),), spills_with=PLANTED), "--json"))
    (dropped,) = entries_with(ranking, **WINNER)
    assert (dropped["dropped"], dropped["microseconds"]) == ("spills registers", None)
    assert ranking["winner"] == ranking["default"]


@pytest.mark.slow
def test_a_wrong_candidate_cannot_win_and_fails_the_command(tune, plant):
    kernels = plant("tuned.cu", "if (row < rows)", "if (row < rows - (LANES == 4))")
    outcome = tune(Script(build_ns=((PLANTED, 1000),)), "--json", kernels=kernels)
    ranking = ranking_of(outcome)
    assert {entry["dropped"] for entry in entries_with(ranking, lanes=4)} == {"wrong output"}
    assert (outcome.code, ranking["winner"]) == (1, ranking["default"])


def test_out_of_time_leaves_the_default(tune, monkeypatch):
    monkeypatch.setattr(tuning, "BUILD_SECONDS", 0)
    outcome = tune(Script(build_ns=((PLANTED, 1000),)), "--json")
    ranking = ranking_of(outcome)
    assert mentions(entries_with(ranking, **WINNER)[0]["dropped"], "built ... time")
    assert ranking["winner"] == ranking["default"]
    assert mentions(outcome.err, f"tuned ... {CASE} ... --exhaustive")


@pytest.mark.parametrize("slow", ["peer", "contender"])
def test_neither_a_peer_nor_our_variant_pays_for_the_others_time(tune, scripted, monkeypatch, slow):
    """On a made-up clock, each candidate of one side takes longer than the whole allowance."""
    device, now = scripted(Script()), [0]
    usual = device.load

    def load(plan):
        now[0] += 1000 * (plan.launches[0].kernel.module in slow_modules)
        return usual(plan)

    problem, tuned = SoftmaxProblem(matrix(3, 40), 0), BY_NAME["tuned"]
    configs = tuned.configs(problem, device)
    sides = {"contender": configs[:3], "peer": configs[3:6]}
    slow_modules = [tuned.plan(problem, device, it).launches[0].kernel.module for it in sides[slow]]
    variants = [
        replace(tuned, name=role, role=role, configs=lambda *_, own=own: own)
        for role, own in sides.items()
    ]
    monkeypatch.setattr(device, "load", load)
    monkeypatch.setattr(tuning, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    found = tuning.tune_case(problem, variants, device, device.instruments)
    assert found.variants_dropped(OUT_OF_TIME) == [slow]


def test_an_exhaustive_search_has_no_deadline(tune, monkeypatch):
    monkeypatch.setattr(tuning, "BUILD_SECONDS", 0)
    monkeypatch.setattr(tuning, "LOAD_SECONDS", 0)
    ranking = ranking_of(tune(Script(build_ns=((PLANTED, 1000),)), "--json", "--exhaustive"))
    assert ranking["winner"] == WINNER


@pytest.mark.slow_except("-0.0009765625-1-False")
@pytest.mark.parametrize(
    ("suffix", "error", "code", "is_timed"),
    [
        ("", 0, 0, True),
        ("", 2**-10, 1, False),
        ("-fp16", 2**-11, 0, False),
        ("-fp16", 0.1, 1, False),
    ],
)
def test_a_library_with_wrong_output_fails_the_command_as_it_would_a_run(
    scripted_cli, monkeypatch, tmp_path, suffix, error, code, is_timed
):
    """An error of one more rounding only rules cuDNN out, and only in a half type."""
    monkeypatch.setattr("bench.measure.tuning.winners.cache_folder", lambda: tmp_path)

    def launch_on(stream, work):
        with toy.Stream(ptr=stream):
            toy.launch(work)

    def softmax_call(layout, memory, stream, cleanup):
        def softmax():
            right = scipy_softmax(memory.read(layout.input), layout.row_lengths)
            memory.write(layout.output, (right * (1 + error)).astype(layout.output.dtype))

        return lambda: launch_on(stream, softmax)

    monkeypatch.setattr("bench.families.softmax.cudnn.softmax_call", softmax_call)
    outcome = scripted_cli(
        Script(), "tune", "--case", CASE + suffix, "--variant", "tuned", "--json"
    )
    (cudnn,) = (each for each in ranking_of(outcome)["entries"] if each["variant"] == "cudnn")
    assert (outcome.code, cudnn["microseconds"] is not None) == (code, is_timed)
    assert ("cudnn" in outcome.err) == bool(code)


def test_a_winner_holds_for_its_own_shape_and_kernels_only(tune, scripted, plant):
    tune(Script(build_ns=((PLANTED, 1000),)))
    changed = plant("tuned.cu", "// Row softmax", "// Changed row softmax")
    unrelated = shutil.copytree(KERNELS, changed.with_name("unrelated"))
    (unrelated / "softmax/fused.cu").write_text("// changed")
    for case, device, source in (
        (matrix(3, 40), lambda: scripted(Script()), "tuned"),
        (matrix(4, 40), lambda: scripted(Script()), "default"),
        (matrix(3, 40, dtype="fp16"), lambda: scripted(Script()), "default"),
        (matrix(3, 40), lambda: scripted(Script(), changed), "default"),
        (matrix(3, 40), lambda: scripted(Script(), unrelated), "tuned"),
        (matrix(3, 40), Emulator, "default"),
    ):
        assert run(case, device(), "tuned").record.configs["tuned"].source == source


@pytest.mark.slow
@pytest.mark.parametrize("damage", [b"", b'{"lanes": 4', b"\xff\xfe", b'{"lanes": 3}', b"[]"])
def test_a_damaged_winner_is_ignored_and_then_rebuilt(tune, tmp_path, damage):
    script = Script(build_ns=((PLANTED, 1000),))
    tune(script)
    (file,) = tmp_path.glob("winners/*-tuned.json")
    file.write_bytes(damage)
    assert used_by_run(tune)["source"] == "default"
    tune(script)
    assert json.loads(file.read_bytes())["config"] == WINNER


def test_a_damaged_build_is_rebuilt():
    path = cubin_path(Module.of("harness/empty.cu", ONLY_FOR_THIS_TEST=1), 90)
    assert path.is_relative_to(cache_folder())
    whole = path.read_bytes()
    path.write_bytes(whole[:100])
    assert cubin_path(Module.of("harness/empty.cu", ONLY_FOR_THIS_TEST=1), 90).read_bytes() == whole


def test_what_cannot_be_tuned(cli):
    outcome = cli("tune", "--case", CASE, "--device", "cpu")
    assert (outcome.code, mentions(outcome.err, "NVIDIA GPU")) == (3, True)
    outcome = cli("tune", "--case", CASE, "--variant", "fused")
    assert (outcome.code, mentions(outcome.err, "fused ... nothing")) == (2, True)
