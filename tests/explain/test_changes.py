"""`explain BEFORE AFTER`."""

import json

import pytest
from helpers import flat
from programs import Program, export, loop, trace
from pytest import approx  # noqa: PT013
from test_ladder import MODEL, replayed

FUSED = [(f"{name}_fused", us + 1) for name, us in MODEL if us > 2]


@pytest.fixture
def change(cli, tmp_path):
    def between(*sides):
        paths = [
            trace(tmp_path / f"{at}.json", side) if isinstance(side, Program) else side
            for at, side in enumerate(sides)
        ]
        outcome = cli("explain", *paths, "--json")
        assert outcome.code == 0, outcome.err
        return json.loads(outcome.out)["change"]

    return between


def test_the_change_by_cause_adds_up(change):
    found = change(loop(MODEL, 8), replayed(MODEL, 5))
    before, after = map(sum, zip(*found["by_cause_ns"].values(), strict=True))
    assert (before, after) == approx((found["before_ns"], found["after_ns"]), abs=3)
    assert found["by_cause_ns"]["kernels"] == 2 * [1000 * sum(us for _, us in MODEL)]
    assert found["by_cause_ns"]["late"][1] == 0
    assert found["predicted_saving_ns"] == approx(found["saving_ns"], rel=0.08)
    assert found["warnings"] == []


def test_the_change_by_kernel(change):
    slower = [(name, 3 * us if name == "gemv_up" else us) for name, us in MODEL if name != "rope"]
    found = change(loop(MODEL, 8), loop(slower, 8))
    assert [list(each.values()) for each in found["by_kernel"][:2]] == [
        ["gemv_up", 4, 4, 80_000, 240_000],
        ["rope", 4, 0, 8_000, 0],
    ]
    assert found["saving_ns"] < 0


def overlapped():
    program = replayed(MODEL, 6)
    program.work = [(kind, name, start - 1, *rest) for kind, name, start, *rest in program.work]
    return program


@pytest.mark.parametrize(
    ("after", "rung"),
    [
        (replayed(MODEL, 6), "graph_ns"),
        (overlapped(), "pdl_ns"),
        (replayed(FUSED, 6), "fused_ns"),
        (loop(FUSED, 6), "fused_without_graph_ns"),
        (loop([("everything", 250)], 6), "persistent_ns"),
        (loop(MODEL, 6), None),
    ],
)
def test_the_estimate_that_fits_the_change(change, explain, after, rung):
    """Both sides have the profiler's cost, as an estimate has whose --step-time is profiled."""
    found = change(loop(MODEL, 6), after)
    (step,) = explain(loop(MODEL, 6), options=["--step-time", f"{found['before_ns']}ns"])["steps"]
    assert (found["predicted_by"], found["predicted_ns"]) == (rung, step.get(rung))


@pytest.mark.parametrize("names", ["ab", "xyz"])
def test_unmarked_turns_are_joined_to_match_the_other_profile(change, names):
    turns = Program()
    for name in 200 * "ab":
        turns.launch(name, 1)
    graphs = replayed([(name, 1) for name in 10 * names], 20)
    for found, side in ((change(turns, graphs), "before_ns"), (change(graphs, turns), "after_ns")):
        assert (found[side], len(found["warnings"])) == (20 * 4000, 1)


def test_every_format_and_what_cannot_be_compared(cli, tmp_path):
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
    before, after = (
        trace(tmp_path / "old/p", loop(MODEL, 4)),
        export(tmp_path / "new/p", replayed(MODEL, 4)),
    )
    screen = cli("explain", before, after, "--html", "page.html").out
    assert all(part in flat(screen) for part in ("old/p", "new/p", "different profilers"))
    assert len(screen.splitlines()) <= 30
    assert (tmp_path / "page.html").read_text().count("<img") == 2
    assert [cli("explain", before, after, each).code for each in ("--markdown", "--details")] == [
        0,
        0,
    ]
    assert cli("explain", before, after, "--html", after).code == 2
    assert cli("explain", before, after, "--step-time", "1ms").code == 2
    lone = Program()
    lone.launch("once", 5)
    assert "no step" in cli("explain", before, trace(tmp_path / "lone.json", lone)).err


def test_real_pairs(change, corpus):
    tiny = change(*(corpus / f"pairs/tiny_ops_{each}.json.gz" for each in ("eager", "graph")))
    assert (tiny["before_ns"], tiny["after_ns"]) == approx((637_000, 139_000), rel=0.01)
    mlp = change(*(corpus / f"pairs/mlp_training_{each}.json.gz" for each in ("eager", "graph")))
    assert (mlp["before_ns"], mlp["after_ns"]) == approx((2_429_000, 903_000), rel=0.02)
    blocks = change(*(corpus / f"pairs/blocks_{each}.json.gz" for each in ("eager", "compiled")))
    counts = [
        sum(row[f"{side}_count"] for row in blocks["by_kernel"]) for side in ("before", "after")
    ]
    assert counts == [40, 25]
