"""What wins, from made-up samples and on the scripted clock."""

import json
import re
import runpy

import msgspec
import numpy as np
import pytest
from helpers import ROOT, edit_json, reseal
from pytest import approx  # noqa: PT013
from standin import Script
from sweep_helpers import two_kernels

import bench
from bench.model.modes import USUAL_MODES
from bench.publish.cases.case_view import CaseView
from bench.publish.cases.run_view import body
from bench.publish.decision.of_case import decide
from bench.publish.decision.of_sweep import changes_of, decisions_of
from bench.publish.decision.sentences import case_decision, sweep_decision
from bench.publish.document import Table
from bench.publish.figures.page_layout import Source, house_style
from bench.publish.figures.sweep_chart import sweep_charts
from bench.records.samples import Samples
from bench.records.summary import METRICS, CaseRecord, Summary
from bench.records.sweep_record import PointFailure, SweepRecord

norm_scale = runpy.run_path(str(ROOT / "tests/families/workloads/mlp.py"))["norm_scale"]


def add_case(summary, name, times, noise=0.0, rounds=15, seed=0, **keys):
    """`times` has each variant's stream time and graph time, and may add its GPU time."""
    roles = dict.fromkeys([keys.get("baseline", next(iter(times))), *times], "contender")
    usual = {"baseline": next(iter(roles)), "twins": {}, "passed": dict.fromkeys(times, 0.0)}
    record = CaseRecord("workload", roles=roles, modes=list(USUAL_MODES), **usual | keys)
    names = [f"{variant}_{mode.name}" for variant in times for mode in USUAL_MODES]
    values = np.array(
        [
            [each[-1] if metric == "gated_us" else each[mode] for metric in METRICS]
            for each in times.values()
            for mode in (0, 1)
        ]
    )
    values = values * np.random.default_rng(seed).lognormal(0, noise, (rounds, *values.shape))
    samples = Samples(names, np.tile(np.arange(len(names)), (rounds, 1)), values)
    summary.cases[name], summary.timing_cases[name] = record, samples.summarise(record)


def view_of(times, **options):
    summary = Summary(run_id="made-up", timing_cases={})
    add_case(summary, "work", times, **options)
    return CaseView(summary, "work")


def sweep_of(times_by_size):
    """None stands for a point that failed."""
    sweep = SweepRecord("work", {f"n-{n}": {"n": n} for n in times_by_size})
    summary = Summary(run_id="made-up", timing_cases={}, sweeps=[sweep])
    for n, times in times_by_size.items():
        if times is None:
            sweep.failures[f"n-{n}"] = PointFailure("machine", "It ran out of memory.")
        else:
            add_case(summary, f"n-{n}", times)
    return summary, sweep


def figures_in(note):
    return re.findall(r"\d+(?:\.\d+)?x?", note.text)


# An older run has no twins, and its ratios to the fastest way must be multiplied out.
@pytest.mark.parametrize("twins", [{}, None])
def test_the_winner_its_mode_and_its_leads(twins):
    view = view_of({"plain": (80, 40), "fused": (22, 30), "whole": (26, 20)}, twins=twins)
    found = decide(view)
    assert (found.outcome, found.winner, found.mode) == ("win", "whole", "graph")
    assert (found.runner_up, found.baseline) == (("fused", "stream"), ("plain", "stream"))
    assert (found.microseconds, found.lead.median, found.over_baseline.median) == approx(
        (20, 1.1, 4)
    )
    assert [figures_in(note) for note in case_decision(view)] == [["20.00"], ["1.10x", "4.00x"]]


def test_a_tie_has_no_winner():
    found = decide(view_of({"plain": (80, 40), "fused": (30, 20.1), "whole": (26, 20)}))
    assert (found.outcome, found.winner, found.mode) == ("tie", None, "graph")
    assert found.best == [("whole", "graph"), ("fused", "graph")]
    assert (found.runner_up, found.lead.median) == (("plain", "graph"), approx(2))


def test_a_variant_can_win_while_its_modes_tie():
    found = decide(view_of({"plain": (80, 40), "fused": (20.1, 20)}))
    assert (found.outcome, found.winner, found.mode) == ("tie", "fused", None)


@pytest.mark.parametrize("options", [{"rounds": 5}, {"noise": 0.3}])
def test_too_few_or_too_noisy_rounds_name_no_winner(options):
    found = decide(view_of({"plain": (22, 21), "fused": (21, 20)}, **options))
    assert (found.outcome, found.winner) == ("undecided", None)


def test_variants_are_paired_although_the_baseline_did_not_run():
    times = {"fused": (30, 25), "whole": (26, 20)}
    view = view_of(times, baseline="plain", failed={"plain": "wrong"})
    found = decide(view)
    assert (found.winner, found.lead.median, found.over_baseline) == ("whole", approx(1.25), None)
    assert "plain" in case_decision(view)[-1].text
    assert decide(view_of(times, baseline="plain", twins=None)).winner is None


def test_another_winner_in_gpu_time_is_named():
    view = view_of({"plain": (80, 40, 10), "fused": (30, 20, 15)})
    assert (decide(view).winner, decide(view).gpu_winner) == ("fused", "plain")
    assert "plain" in case_decision(view)[2].text


@pytest.mark.parametrize(
    ("twin", "winner", "runner_up", "alike"),
    [
        ((30, 19.9), "fused", "plain", ["fused_pdl"]),
        ((30, 21), "fused", "plain", []),
        ((30, 18), "fused_pdl", "fused", []),
        ((30, 20, 15), "fused", "plain", []),
    ],
)
@pytest.mark.parametrize("twins", [{"fused_pdl": "fused"}, None])
def test_a_twin_counts_only_where_it_differs(twin, winner, runner_up, alike, twins):
    view = view_of({"plain": (80, 40), "fused": (30, 20), "fused_pdl": twin}, twins=twins)
    found = decide(view)
    assert (found.winner, found.runner_up.variant, view.alike_twins) == (winner, runner_up, alike)


def test_too_few_rounds_hide_no_twin():
    times = {"fused": (30, 20), "fused_pdl": (30, 10)}
    assert view_of(times, rounds=3, twins={"fused_pdl": "fused"}).alike_twins == []


def test_a_users_own_variant_is_no_twin_whatever_its_name():
    work = norm_scale()
    work.variant("fused_pdl").launch(
        "norm_scale", 1, 256, work.variants["fused"].steps[0].arguments
    )
    summary = bench.run(work, device="cpu", variants="fused", traces="none").summary
    assert next(iter(summary.cases.values())).twins == {"separate_pdl": "separate"}


@pytest.mark.slow
@pytest.mark.parametrize(("twins", "least_found"), [({}, 190), (None, 160)])
def test_noise_names_no_winner_and_a_true_lead_is_found(twins, least_found):
    def winners(lead):
        times = {"plain": (80, 40), "a": (30, 20 * lead), "b": (30, 20 * lead), "c": (30, 20)}
        views = (view_of(times, noise=0.02, rounds=30, seed=s, twins=twins) for s in range(200))
        return [decide(view).winner for view in views]

    assert set(winners(1)) == {None}
    ahead = winners(1.05)
    assert set(ahead) <= {"c", None}
    assert ahead.count("c") >= least_found


SMALL = {"plain": (80, 40), "fused": (35, 22), "whole": (26, 20)}
LARGE = {"plain": (120, 125), "fused": (75, 80), "whole": (100, 105)}


def test_a_sweep_says_where_the_winner_changes():
    summary, sweep = sweep_of({64: LARGE, 1: SMALL, 8: SMALL})
    (change,) = changes_of(sweep, decisions_of(summary, sweep))
    assert change == ({}, 8, 64, [("whole", "graph")], [("fused", "stream")])
    notes = sweep_decision(summary, sweep)
    assert list(body(summary))[2:5] == notes
    assert list(map(figures_in, notes)) == [
        ["1", "8", "1.10x", "4.00x"],
        ["64", "1.33x", "1.60x"],
        ["8", "64"],
    ]


def test_an_undecided_size_widens_a_change():
    summary, sweep = sweep_of({1: SMALL, 8: SMALL, 64: LARGE})
    add_case(summary, "n-8", SMALL, rounds=3)
    assert [each[1:3] for each in changes_of(sweep, decisions_of(summary, sweep))] == [(1, 64)]


def test_nothing_is_claimed_or_drawn_across_a_failed_point():
    summary, sweep = sweep_of({1: SMALL, 2: SMALL, 4: None, 8: SMALL})
    won, left_out = sweep_decision(summary, sweep)
    assert ("n=1 to 2 and n=8" in won.text, figures_in(left_out)) == (True, ["4"])
    (chart,) = sweep_charts({"": summary}, summary.timing_cases)
    with house_style():
        times, gains, winners = chart.draw("", Source("")).figure.axes

    def drawn(axes):
        return {tuple(line.get_xdata()) for line in axes.lines}

    assert drawn(times) == drawn(gains) - {(0, 1)} == {(1, 2), (8,)}
    assert drawn(winners) - {()} == {(1, 2), (8,), (4,)}


def test_many_winners_still_take_five_lines():
    def times(winner):
        return {f"v{at}": (50, 20 if at == winner else 30) for at in range(8)}

    summary, sweep = sweep_of({n: times(min(n, 7)) for n in range(10)} | {10: None})
    notes = sweep_decision(summary, sweep)
    assert len(notes) == 5
    assert [note.text.split()[0] for note in notes[:2]] == ["v0", "v7"]
    assert figures_in(notes[2]) == ["6"]


def test_a_stored_workload_opens_with_its_decision_everywhere(cli, tmp_path):
    run = ROOT / "tests/format-2/workload"
    summary = msgspec.json.decode((run / "summary.json").read_bytes(), type=Summary)
    first, second = (note.text for note in case_decision(CaseView(summary, "norm_scale")))
    assert cli("show", run).out.splitlines()[3] == first
    assert cli("show", run, "--markdown").out.split("\n\n")[3:5] == [
        f"**{first}**",
        f"**{second}**",
    ]
    assert cli("report", run, "--out", "page.html").code == 0
    page = (tmp_path / "page.html").read_text()
    assert page.index(first) < page.index("<table")
    table = next(block for block in body(summary) if isinstance(block, Table))
    assert [row[0] for row in table.rows] == ["separate", "fused", "copy", "empty"]


@pytest.mark.usefixtures("without_libraries")
def test_python_gets_a_workloads_decision_and_verify_holds_its_ratios(scripted, monkeypatch, cli):
    script = Script(launch_ns=4000)
    monkeypatch.setattr("bench.devices.selection.open_device", lambda *_: scripted(script))
    result = bench.run(norm_scale(300), rounds=6, traces="none")
    found = result.decision
    assert (found.best, found.runner_up) == ([("fused", "graph")], ("separate", "graph"))
    assert (found.lead.median, found.over_baseline.median) == approx((9.5 / 6.5, 12.5 / 6.5))
    run = result.save("run")
    assert json.loads(cli("verify", run, "--json").out)["verified"]

    def drop(summary):
        (timings,) = summary["timing_cases"].values()
        del timings["paired_completion_ratios"]["separate_stream/fused_graph"]

    edit_json(run / "summary.json", drop)
    reseal(run)
    assert cli("verify", run).code == 1


def test_an_emulated_run_has_no_decision():
    with pytest.raises(bench.UsageError, match="emulated"):
        _ = bench.run(norm_scale(300), device="cpu", variants="fused", traces="none").decision


@pytest.mark.usefixtures("toy")
def test_a_callable_with_other_outputs_cannot_win():
    step = two_kernels(8)
    works = {"three": lambda: step() * 1, "two": step, "wrong": lambda: step.x * 2}
    result = bench.compare(works, rounds=6)
    found = result.decision
    assert (found.best, found.runner_up) == ([("two", "graph")], ("three", "graph"))
    won, _, left_out = (note.text for note in result.blocks()[3:6])
    assert (won.split()[0], "wrong" in left_out) == ("two", True)


@pytest.mark.usefixtures("toy")
def test_the_copies_into_a_graph_count_against_it():
    def make(n):
        step = two_kernels(n)
        return bench.Point(step, inputs=step.x)

    result = bench.sweep(make, n=[1, 64], rounds=6)
    modes = [(point["n"], decision.mode) for point, decision in result.decisions]
    assert modes == [(1, "graph"), (64, "stream")]
