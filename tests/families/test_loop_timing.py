"""The loop family on the stand-in driver: its timings, its views, and drivers that refuse it."""

import json
from dataclasses import replace

import pytest
from helpers import edit_json, flat, reseal, run
from standin import INVALID_VALUE, NOT_SUPPORTED, Script, installed_driver

from bench.contract.problem import TIMED_FIXTURE
from bench.contract.registry import families, named_case
from bench.errors import CheckError, DeviceFaultError
from bench.families.loop.costs import fit_costs, solves_of_run, winner_of
from bench.measure.case_run import CaseRun, run_case
from bench.measure.output_check import write_inputs
from bench.model.modes import STREAM, Series
from bench.publish.article.measurements import Binding, Measurements
from bench.publish.cases.family_views import views_of
from bench.records.summary import Settings, read_summary

OUT_OF_MEMORY = 2
LOOPS = families()["loop"]
NAMES = [each.name for each in LOOPS.variants]
# A sweep takes 3 µs, a launch 2 µs or 0.5 µs as a graph, and a sync or a poll 1.5 µs.
SCRIPT = Script(graph_launch_ns=500, kernel_ns={"solve_whole": 30_000})


@pytest.fixture
def summary(shared_run, tmp_path):
    cases = [part for count in (2, 5, 12) for part in ("--case", f"loop-8-{count}")]
    shared_run(SCRIPT, *cases, "--rounds", 6)
    return read_summary(tmp_path / "run")


def test_the_costs_and_the_winners_are_those_of_the_script(summary):
    solves = solves_of_run(summary)
    costs = {str(each.series): (each.iteration_us, each.fixed_us) for each in fit_costs(solves)}
    expected = {
        "host_stream": (6.5, 1.5),
        "host_graph": (5, 1.5),
        # The first sweep lies before the WHILE node, and before the first tail launch.
        "while_graph": (4, 1),
        "tail_graph": (5.5, -0.5),
        "unrolled_graph": (0, 51.5),
        "persistent_graph": (0, 32),
    }
    for series, line in expected.items():
        assert costs[series] == pytest.approx(line, abs=0.01)
    assert {"while_stream", "tail_stream"}.isdisjoint(costs)
    winners = [winner_of(view) for view in solves.values()]
    assert [(str(each.series), str(each.runner_up), each.is_clear) for each in winners] == [
        ("while_graph", "tail_graph", True),
        ("while_graph", "host_graph", True),
        ("persistent_graph", "while_graph", True),
    ]
    bound = views_of("loop").bound_value(summary, "loop-8-5", Series.graph("tail"), "iteration_us")
    assert bound == pytest.approx(5.5, abs=0.01)

    # A lead that the spread of the rounds covers is no clear win.
    view = list(solves.values())[1]
    view.timings.timing_variants["while_graph"]["host_single_us"].p90 = 27
    assert not winner_of(view).is_clear


def test_a_run_is_shown_drawn_compared_and_held_to_its_sizes(summary, cli, tmp_path):
    assert json.loads(cli("verify", "run", "--json").out)["verified"]
    for command in (("show", "run", "--details"), ("report", "run"), ("diff", "run", "run")):
        assert cli(*command).code == 0
    (drawn,) = json.loads(cli("figures", "run", "--json").out).values()
    assert [each["name"] for each in drawn["figures"]] == ["winners-loop"]

    def work_faults():
        checks = json.loads(cli("verify", "run", "--json").out)["checks"]
        return [fault for check in checks if check["name"] == "work" for fault in check["faults"]]

    assert work_faults() == []
    path = tmp_path / "run/summary.json"
    edit_json(path, lambda stored: stored["cases"]["loop-8-5"]["sizes"].update(iterations=50))
    reseal(tmp_path / "run")
    assert len(work_faults()) == 1


def test_the_tables_say_where_persistent_has_no_grid_barrier(summary, cli, tmp_path):
    # Each of the three cases has a table, and so have their costs.
    assert flat(cli("show", "run").out).count("no grid barrier") == 4

    def give_two_blocks(stored):
        for record in stored["cases"].values():
            record["resources"]["persistent"][0]["blocks"] = 2

    edit_json(tmp_path / "run/summary.json", give_two_blocks)
    reseal(tmp_path / "run")
    shown = cli("show", "run")
    assert (shown.code, flat(shown.out).count("no grid barrier")) == (0, 0)


def test_bandwidth_counts_the_bytes_of_every_iteration(summary):
    """A solve of 12 sweeps moves the 8 x 8 cells twice in each, and `persistent` takes 30 µs."""
    rate = Measurements(summary).value(Binding("loop-8-12", "persistent", "bandwidth"))
    assert rate == pytest.approx(12 * 2 * 4 * 64 / 30 / 1000)


@pytest.mark.slow_except("change0.*")
@pytest.mark.parametrize(
    ("change", "slower", "host_only"),
    [
        ({"sync_ns": 2000}, [], ["host_stream", "host_graph", "unrolled_stream"]),
        ({"kernel_ns": {"sweep_and_answer": 3500}}, ["host_stream", "host_graph"], []),
        # A slower host excuses no more than it can explain.
        (
            {"sync_ns": 2000, "kernel_ns": {"sweep_and_answer": 3500}},
            ["host_stream", "host_graph"],
            ["unrolled_stream"],
        ),
        # A faster host excuses nothing.
        (
            {"sync_ns": 1000, "kernel_ns": {"sweep_and_answer": 4200}},
            ["host_stream", "host_graph"],
            ["unrolled_stream"],
        ),
        ({"while_ns": 1400}, ["while_graph"], []),
        ({"kernel_ns": {"sweep": 3300}}, ["unrolled_stream", "unrolled_graph"], []),
    ],
)
def test_a_diff_blames_the_gpu_only_for_what_the_host_cannot_explain(
    scripted_cli, cli, change, slower, host_only
):
    for out, script in (("old", Script()), ("new", Script(**change))):
        options = ("--case", "loop-8-5", "--rounds", 6, "--out", out)
        assert scripted_cli(script, "run", *options).code == 0
    outcome = cli("diff", "old", "new", "--json")
    found = json.loads(outcome.out)
    assert [each["variant"] for each in found["changes"] if each["verdict"] == "slower"] == slower
    assert [name for each in found["host_only"] for name in each["variants"]] == host_only
    assert outcome.code == bool(slower)


def test_a_host_that_decides_opens_the_gate_and_its_waits_count_as_gpu_time(scripted):
    timings = run("loop-8-5", scripted(SCRIPT), "host").timings
    assert timings.missing_samples == {}
    # Only the first launch is hidden behind the gate.
    assert timings.median("host_graph", "gated_us") == pytest.approx(5 * 5 - 0.5, abs=0.01)


@pytest.mark.slow_except("change0.*")
@pytest.mark.parametrize(
    ("change", "skipped", "failed"),
    [
        ({"driver_version": 12030}, ["while"], []),
        ({"refuses": {"cuGraphConditionalHandleCreate": NOT_SUPPORTED}}, ["while"], []),
        ({"refuses": {"device launch": NOT_SUPPORTED}}, ["tail"], []),
        ({"refuses": {"cuGraphAddNode": INVALID_VALUE}}, [], ["while"]),
        ({"refuses": {"device launch": INVALID_VALUE}}, [], ["tail"]),
        ({"refuses": {"tail launch": INVALID_VALUE}}, [], ["tail"]),
        # The host must not wait for ever for an answer that no kernel gives.
        ({"drops_captured": "sweep_and_answer"}, [], ["host", "unrolled"]),
    ],
)
def test_what_the_driver_lacks_or_refuses_costs_only_that_variant(
    scripted, change, skipped, failed
):
    device = scripted(SCRIPT)
    # Opening the device would refuse a driver that is older than the installed packages.
    installed_driver().script = replace(SCRIPT, **change)
    result = run("loop-8-3", device)
    assert (list(result.record.skipped), list(result.record.failed)) == (skipped, failed)
    assert result.timings.variants == [name for name in NAMES if name not in skipped + failed]


@pytest.mark.slow_except("tail launch.*")
@pytest.mark.parametrize(
    ("step", "status", "failed"),
    [
        ("tail launch", INVALID_VALUE, ["tail"]),
        ("device launch", INVALID_VALUE, []),
        ("device launch", OUT_OF_MEMORY, []),
        ("cuGraphAddNode", INVALID_VALUE, []),
    ],
)
def test_a_refusal_in_the_rounds_alone_fails_a_variant_only_if_it_cut_a_solve_short(
    scripted, step, status, failed
):
    script = replace(SCRIPT, refuses={})

    def on_stage(stage):
        script.refuses[step] = status * (stage == "timing")

    case, settings = named_case("loop-8-3"), Settings(rounds=2)
    result = run_case(case, LOOPS.variants, scripted(script), settings, on_stage)
    assert list(result.record.failed) == failed
    assert result.timings.variants == [name for name in NAMES if name not in failed]
    assert result.timings.median("while_graph", "host_single_us") == pytest.approx(13)


def test_a_check_in_stream_mode_alone_skips_what_is_only_a_graph(scripted):
    """`profile` checks in this way."""
    case_run = CaseRun(named_case("loop-8-3"), scripted(SCRIPT), Settings())
    case_run.load(LOOPS.variants)
    case_run.check(TIMED_FIXTURE, case_run.timed_input, [STREAM])
    assert list(case_run.result.record.skipped) == ["while", "tail"]


def test_a_kernel_that_faults_while_the_host_polls_ends_the_run(scripted):
    with pytest.raises(DeviceFaultError, match="ILLEGAL_ADDRESS"):
        run("loop-8-3", scripted(replace(SCRIPT, faults_in="sweep_and_answer")))


@pytest.mark.slow
def test_the_tuned_length_of_a_pass_serves_every_count_on_that_grid(
    scripted_cli, monkeypatch, tmp_path
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    chosen = ("--variant", "unrolled")
    assert scripted_cli(SCRIPT, "tune", "--case", "loop-8-8", *chosen, "--exhaustive").code == 0
    outcome = scripted_cli(SCRIPT, "run", "--case", "loop-8-3", *chosen, "--rounds", 1, "--json")
    config = json.loads(outcome.out)["cases"]["loop-8-3"]["configs"]["unrolled"]
    assert (config["source"], config["parameters"]["sweeps"]) == ("tuned", 8)


class TestTheStandInEnforcesTheRules:
    @pytest.fixture
    def load(self, scripted):
        self.device, problem = scripted(SCRIPT), LOOPS.problem(named_case("loop-8-3"), 0)
        write_inputs(problem, self.device, problem.fixture(TIMED_FIXTURE))

        def loaded(variant, **changes):
            plan = LOOPS.variants[NAMES.index(variant)].plan(problem, self.device)
            self.device.load(replace(plan, **changes))
            return plan

        return loaded

    def test_a_graph_with_a_while_node_has_one_instance_and_no_device_launch(self, load):
        load("while")
        graph = len(installed_driver().graphs) - 1  # its body came last
        with pytest.raises(DeviceFaultError, match="NOT_SUPPORTED"):
            self.device.stream.instantiate(graph)
        installed_driver().instances.clear()
        with pytest.raises(DeviceFaultError, match="INVALID_VALUE"):
            self.device.stream.instantiate(graph, flags=4)

    def test_a_kernel_that_launches_graphs_runs_neither_in_a_body_nor_on_a_stream(self, load):
        with pytest.raises(CheckError, match="INVALID_VALUE"):
            load("tail", repeat=load("while").repeat)
        with pytest.raises(DeviceFaultError, match="NOT_SUPPORTED"):
            load("tail", repeat=None)

    def test_a_graph_must_be_uploaded_before_the_device_launches_it(self, scripted, monkeypatch):
        device = scripted(SCRIPT)
        monkeypatch.setattr(installed_driver(), "cuGraphUpload", lambda *_: 0)
        assert list(run("loop-8-3", device, "tail").record.failed) == ["tail"]
