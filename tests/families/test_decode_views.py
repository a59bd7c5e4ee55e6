"""A decode run's table, ladder and verification, on the stand-in driver with made-up times."""

import re
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from decode_helpers import VARIANTS, seeded_problem
from helpers import edit_json, reseal

from bench.devices.emulator.device import Emulator
from bench.families.decode.ladder import rungs
from bench.families.decode.shapes import SHAPES
from bench.families.decode.views import DecodeViews
from bench.model.tasks import WAITING
from bench.publish.cases.case_view import CaseView
from bench.publish.figures.page_layout import Source
from bench.publish.figures.timelines import Launch, timeline_figure
from bench.records.saved_run import SavedRun
from bench.records.summary import read_summary
from bench.records.traces import Trace

CASE = "decode-tiny-3"
OURS = ["separate", "fused", "fused_pdl", "megakernel"]


@pytest.fixture
def run(shared_run, tmp_path):
    from standin import Script

    script = Script(kernel_ns={"megakernel": 20_000, "read_all": 16_000}, launch_ns=4000)
    shared_run(script, "--case", CASE, "--rounds", 6)
    return tmp_path / "run"


@pytest.mark.slow
def test_the_table_gives_time_tokens_bandwidth_and_the_share_of_read(run, cli):
    shown = cli("show", run).out
    moved = read_summary(run).cases[CASE].bytes_moved
    rows = {line.split()[0]: line.split()[1:] for line in shown.splitlines() if line}
    assert rows["megakernel"][0] == "1"
    assert rows["megakernel"][3:7] == ["20.00", "50,000", f"{moved / 20_000:.0f}", "80%"]
    assert rows["read"][3:6] == ["16.00", "-", f"{moved / 16_000:.0f}"]
    # Every other kernel takes 3 µs.
    nodes = int(rows["separate"][0])
    assert float(rows["separate"][3]) == 3 * nodes
    assert rows["megakernel"][7:] == [f"{3 * nodes / 20:.2f}x", "faster"]


def figure_texts(summary):
    (figure,) = DecodeViews().figures(summary, [CaseView(summary, CASE)])
    return [each.get_text() for each in figure.draw(figure.title, Source("")).figure.texts]


@pytest.mark.slow
def test_the_ladder_sets_each_step_against_the_one_before(run):
    summary = read_summary(run)
    steps = rungs(view := CaseView(summary, CASE))
    assert [str(step.series) for step in steps] == [
        "separate_stream",
        *(f"{v}_graph" for v in OURS),
    ]
    before, after = (view.completion_us(each, "graph") for each in OURS[2:])
    texts = figure_texts(summary)
    at = texts.index("megakernel, graph")
    assert texts[at + 1 : at + 4] == [
        f"{after:.2f}",
        f"{before - after:.1f}",
        f"{before / after:.2f}x",
    ]


@pytest.mark.slow
def test_the_ladder_names_the_fastest_peer(run):
    summary = read_summary(run)
    series = summary.timing_cases[CASE].timing_variants
    series["torch_graph"], series["torch_compile_graph"] = (series[f"{v}_graph"] for v in OURS[:2])
    said = f"torch_compile: {series['fused_graph']['host_single_us'].median:.2f}"
    assert any(said in text for text in figure_texts(summary))


def without(summary, *variants):
    series = summary.timing_cases[CASE].timing_variants
    for name in [each for each in series if each.rpartition("_")[0] in variants]:
        del series[name]
    return summary


@pytest.mark.slow
def test_the_ladder_steps_over_a_variant_that_did_not_run(run):
    view = CaseView(without(read_summary(run), "separate", "fused_pdl"), CASE)
    steps = rungs(view)
    assert [str(step.series) for step in steps] == [
        "fused_stream",
        "fused_graph",
        "megakernel_graph",
    ]
    assert steps[-1].before_us == view.completion_us("fused", "graph")


@pytest.mark.slow
def test_a_run_of_floors_alone_has_no_ladder(run):
    summary = without(read_summary(run), *OURS)
    assert list(DecodeViews().figures(summary, [CaseView(summary, CASE)])) == []


@pytest.mark.slow
def test_the_figures_include_the_ladder_and_the_timelines(run, cli, tmp_path):
    assert cli("figures", run, "--out", "figures").code == 0
    drawn = {path.stem for path in (tmp_path / "figures").glob("*.png")}
    assert {"ladder-decode", "bandwidth-decode", f"timeline-sm-{CASE}"} <= drawn


@pytest.mark.parametrize(
    "edit",
    [
        lambda case: case.update(bytes_moved=case["bytes_moved"] + 2),
        lambda case: case["sizes"].update(has_qk_norm=0),
        lambda case: case["sizes"].pop("layers"),
        # The bytes still add up, but the name says otherwise.
        lambda case: (
            case["sizes"].update(position=4),
            case.update(bytes_moved=case["bytes_moved"] + 2 * 2 * 128 * 2),
        ),
    ],
)
@pytest.mark.slow
def test_verify_finds_sizes_that_do_not_add_up(run, cli, edit):
    assert cli("verify", run).code == 0
    edit_json(run / "summary.json", lambda summary: edit(summary["cases"][CASE]))
    reseal(run)
    outcome = cli("verify", run)
    assert outcome.code == 1
    assert re.search("sizes", outcome.out + outcome.err)


@pytest.mark.slow
def test_verify_finds_a_trace_that_lacks_a_layer(run):
    saved = SavedRun(run)
    record, trace = saved.summary.cases[CASE], saved.trace(saved.summary.traces[0])
    assert DecodeViews().covers(record, trace)
    record.sizes["layers"] += 1
    assert not DecodeViews().covers(record, trace)


@pytest.mark.slow
def test_diff_does_not_compare_two_shapes_that_move_the_same_bytes(run, cli):
    recorded = shutil.copytree(run, run.with_name("recorded"))
    swap = {"heads": 2, "kv_heads": 1, "head_width": 128}
    assert cli("diff", recorded, run).code == 0
    edit_json(run / "summary.json", lambda summary: summary["cases"][CASE]["sizes"].update(swap))
    reseal(run)
    outcome = cli("diff", recorded, run)
    assert outcome.code == 1
    assert "shape" in outcome.out


def test_a_deep_models_timeline_by_sm_shows_two_layers_with_waits_in_grey():
    problem, emulator = seeded_problem(replace(SHAPES["tiny"], layers=9)), Emulator()
    tasks = VARIANTS["megakernel"].plan(problem, emulator, traced=True).tasks
    stamps = tasks.stamps.initial.copy()
    for kind in tasks.graph.kinds:
        # Each layer takes 10 µs, and waits for the first 4 of them.
        slots, start = tasks.slots[kind.name], 10_000 * tasks.groups[kind.name]
        stamps["start_ns"][slots] = start + (0 if kind.label == WAITING else 4000)
        stamps["end_ns"][slots] = start + (4000 if kind.label == WAITING else 10_000)
    launch = Launch(SimpleNamespace(variant="megakernel"), Trace.from_stamps(stamps, tasks))
    by_sm, by_layer = (
        timeline_figure("", Source(""), [launch], lanes, emulated=False).figure.axes[0]
        for lanes in ("sm", "group")
    )
    assert by_sm.get_xlim()[1] == pytest.approx(20, rel=0.02)
    assert by_layer.get_xlim()[1] == pytest.approx(100, rel=0.02)
    lane = by_sm.images[0].get_array()[0]
    assert np.mean((lane == 0xC8).all(axis=1)) == pytest.approx(0.4, abs=0.02)
    # No line marks the end of a first phase, since every layer has all the phases.
    assert not by_sm.lines
