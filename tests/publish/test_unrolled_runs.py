"""What `diff`, `verify`, `show` and articles make of `unrolled_us`."""

import csv
import io
import json
import shutil

import pytest
from helpers import ROOT, edit_json, reseal
from pytest import approx  # noqa: PT013
from standin import Script, installed_driver

from bench.errors import UsageError
from bench.publish.article.measurements import Binding, Measurements
from bench.publish.cases.case_view import CaseView
from bench.records.summary import read_summary

CASE = "row-2-8-balanced"
PAIR = "staged_graph/fused_graph"


@pytest.fixture
def record(scripted_cli, scripted, monkeypatch, tmp_path):
    """The GPU takes 20 us to start a graph, which hides a kernel's change in `gated_us`."""
    scripted(Script())
    usual = installed_driver()._run_graph
    monkeypatch.setattr(
        installed_driver(), "_run_graph", lambda one, at, batch: usual(one, at + 20_000, batch)
    )

    def recorded(out, fused_ns=3000, batch=16):
        options = ("--variant", "staged", "--variant", "fused", "--rounds", 6, "--batch", batch)
        script = Script({"fused": fused_ns}, noise=0.002)
        assert scripted_cli(script, "run", "--case", CASE, *options, "--out", out).code == 0
        return tmp_path / out

    return recorded


def diff(cli, *arguments):
    outcome = cli("diff", *arguments, "--json")
    assert (
        cli("diff", *arguments).code == cli("diff", *arguments, "--markdown").code == outcome.code
    )
    return outcome.code, json.loads(outcome.out)


def edit_timings(run, change):
    edit_json(run / "summary.json", lambda summary: change(summary["timing_cases"][CASE]))
    reseal(run)


def test_a_change_that_the_launch_hides_fails_the_diff(record, cli):
    old, same, slower = record("old"), record("same", 3050), record("slower", 3600)
    code, found = diff(cli, old, same)
    assert (code, {each["verdict"] for each in found["unrolled_changes"]}) == (0, {"same"})
    code, found = diff(cli, old, slower)
    failing = [each for each in found["unrolled_changes"] if each["verdict"] == "slower"]
    gated = next(each for each in found["changes"] if each["variant"] == "fused_graph")
    assert (code, gated["verdict"]) == (1, "same")
    assert [(each["variant"], each["ratio"]) for each in failing] == [
        ("fused_graph", approx(4.85 / 4.25, abs=0.01))
    ]
    code, found = diff(cli, old, slower, "--metric", "unrolled_us")
    assert (code, found["regressions"], len(found["changes"])) == (1, 1, 4)


def test_other_batches_are_not_taken_for_a_change(record, cli):
    _, found = diff(cli, record("old"), record("new", batch=15))
    assert len(found["unrolled_changes"]) == 4
    _, found = diff(cli, record("short", batch=2), "new")
    assert (found["unrolled_changes"], len(found["not_unrolled"])) == ([], 4)


def test_a_run_from_before_the_metric_is_compared_by_the_others(record, cli):
    old, new = ROOT / "tests/format-1/softmax", record("new")
    for pair, lacking in (((old, new), False), ((new, old), True)):
        _, found = diff(cli, *pair, "--threshold", "1000%")
        assert (found["passed"], found["unrolled_changes"]) == (True, [])
        assert found["changes"]
        assert bool(found["not_unrolled"]) == lacking
    assert cli("diff", old, new, "--metric", "unrolled_us").code == 1


def test_losing_the_metric_is_reported_and_fails_where_it_was_asked_for(record, cli, tmp_path):
    def lose(timings):
        del timings["timing_variants"]["fused_graph"]["unrolled_us"]
        timings["missing_unrolled"]["fused_graph"] = "the gate expired"

    old = record("old")
    edit_timings(new := shutil.copytree(old, tmp_path / "new"), lose)
    code, found = diff(cli, old, new)
    assert (code, [each["variants"] for each in found["not_unrolled"]]) == (0, [["fused_graph"]])
    code, found = diff(cli, old, new, "--metric", "unrolled_us")
    assert (code, [each["variants"] for each in found["lost"]]) == (1, [["fused_graph"]])


EDITS = [
    lambda t: t["timing_variants"]["fused_graph"]["unrolled_us"].update(p10=1),
    lambda t: t["unrolled_ratios"]["staged_graph/fused_graph"].update(verdict="slower"),
    lambda t: t["control"]["ratios"]["unrolled_us"].update(high=2),
    lambda t: t["timing_variants"]["empty_graph"].pop("unrolled_us"),
    lambda t: t["unrolled"].pop("fused"),
    lambda t: t["unrolled"]["fused"].update(calls=17),
    lambda t: t["unrolled"]["fused"].update(copies=2),
    lambda t: t["missing_unrolled"].update(fused_graph="the gate expired"),
    lambda t: t.update(unrolled_rounds=5),
    lambda t: t.update(unrolled_rounds=7),
]


def test_verify_finds_each_edit(record, cli, tmp_path):
    run = record("run")
    assert cli("verify", run).code == 0
    for number, change in enumerate(EDITS):
        edit_timings(edited := shutil.copytree(run, tmp_path / str(number)), change)
        assert cli("verify", edited).code == 1, number


def test_only_a_loops_iterations_multiply_a_bandwidth(record):
    run = record("run")
    before = CaseView(read_summary(run), CASE).bandwidth_at(1)
    edit_json(run / "summary.json", lambda it: it["cases"][CASE].update(sizes={"iterations": 9}))
    assert CaseView(read_summary(run), CASE).bandwidth_at(1) == before > 0


def test_tables_and_bindings_have_it(record, cli):
    run = record("run")
    lines = csv.DictReader(io.StringIO(cli("show", run, "--csv").out))
    medians = {(line["variant"], line["metric"]): float(line["median"]) for line in lines}
    time, ratio = medians["fused_graph", "unrolled_us"], medians[PAIR, "unrolled_ratio"]
    assert (time, ratio) == approx((4.25, 13.25 / 4.25), abs=0.01)
    rows = [line.split() for line in cli("show", run, "--details").out.splitlines()]
    assert ["fused", "16", "1", "flat", "4.25", "3.12x", "faster", "0.03"] in rows
    values = Measurements(read_summary(run))
    for variant, expected in (("fused_graph", time), (PAIR, ratio)):
        assert values.value(binding := Binding(CASE, variant, "unrolled_us")) == expected
        assert binding in values.bindings()
    with pytest.raises(UsageError):
        values.value(Binding(CASE, "fused_stream", "unrolled_us"))
