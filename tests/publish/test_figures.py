import json
import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pytest
from figure_helpers import assert_legible, figure_of, widths
from helpers import H100_RUN, ROOT, edit_json, flat, mentions, recorded_copy, study_record
from matplotlib.colors import to_hex

from bench.contract.problem import TIMED_FIXTURE
from bench.contract.registry import families
from bench.paths import RESULTS
from bench.publish.figures.catalogue import run_figures
from bench.publish.figures.page_layout import house_style
from bench.publish.figures.style import TASK_COLOURS, looks
from bench.publish.figures.timelines import Launch
from bench.records.saved_run import SavedRun

CASE = "dag-128-0-ragged"


def contents(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }


def words(svg):
    return " ".join(ElementTree.parse(svg).getroot().itertext())


def drawn(run, name):
    return figure_of(run_figures(SavedRun(run), [CASE]).drawings, name)


def keep_one_case(summary):
    summary["timing_cases"] = {CASE: summary["timing_cases"][CASE]}


def awkward(folder):
    def change(summary):
        cases = summary["timing_cases"]
        timings = cases["W" * 60] = cases["größe.2"] = cases.pop("row-1-128-balanced")
        variants = timings["timing_variants"]
        variants["W" * 50 + "_graph"] = variants["fused_graph"]
        del variants["cudnn_stream"]["host_single_us"]
        summary["run_id"] = "$x^$ <b>\x1b & " + "long " * 60

    return edit_json(study_record(folder), change)


@pytest.mark.slow
@pytest.mark.parametrize("run", [H100_RUN, RESULTS / "h100-wide", study_record, awkward])
def test_no_label_overlaps_another_or_leaves_the_page(tmp_path, run):
    for drawing in run_figures(SavedRun(run(tmp_path) if callable(run) else run)).drawings:
        assert_legible(drawing)


@pytest.mark.slow
def test_the_same_inputs_give_the_same_bytes_whatever_the_users_style(cli, tmp_path):
    cli("figures", H100_RUN, "--case", CASE, "--out", "one")
    (tmp_path / "matplotlibrc").write_text("font.size: 30\nsavefig.dpi: 10\nsavefig.bbox: tight")
    command = [sys.executable, "-m", "bench", "figures", H100_RUN, "--case", CASE, "--out", "two"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONHASHSEED": "7"}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, capture_output=True)
    assert contents(tmp_path / "one") == contents(tmp_path / "two")
    pictures = list((tmp_path / "one").glob("*.svg"))
    assert len(pictures) == len(list((tmp_path / "one").glob("*.png"))) == 6
    assert all("NVIDIA H100 80GB HBM3, 2027-01-02, run 2027" in words(svg) for svg in pictures)


def test_marks_stand_at_the_measured_values():
    timings = SavedRun(H100_RUN).summary.timing_cases[CASE]
    (axes,) = drawn(H100_RUN, "completion-dag").axes
    marks, labels = axes.collections[-1], axes.get_xticklabels()
    medians = [
        timings.median(f"{variant}_{mode}", "host_single_us")
        for variant in timings.variants
        for mode in ("stream", "graph")
    ]
    # Read as a reader would: from the nearest tick, on either side of the cut.
    ticks = {label.get_position()[0]: float(label.get_text().replace(",", "")) for label in labels}
    for x, median in zip(marks.get_offsets()[:, 0], medians, strict=True):
        place = max(ticks) if median > 100 else min(ticks)
        assert ticks[place] * 10 ** (x - place) == pytest.approx(median)
    record = SavedRun(H100_RUN).summary.cases[CASE]
    colours = {variant: looks(record, variant)[0] for variant in timings.variants}
    assert list(map(to_hex, marks.get_edgecolors()[::2])) == list(colours.values())

    (axes,) = drawn(H100_RUN, "ratios-dag").axes
    gains = [gain.median for gain in timings.paired_completion_ratios.values()]
    assert axes.collections[-1].get_offsets()[:, 0].tolist() == gains


def test_the_gains_of_small_and_large_cases_are_drawn_to_one_scale():
    run = SavedRun(H100_RUN)
    panels = figure_of(run_figures(run).drawings, "ratios-row").axes
    ((low, high),) = {axes.get_xlim() for axes in panels}
    cases = [each for name, each in run.summary.timing_cases.items() if name.startswith("row-")]
    gains = [gain for each in cases for gain in each.paired_completion_ratios.values()]
    assert len(panels) == len(cases) > 1
    assert low < min(gain.p10 for gain in gains) < max(gain.p90 for gain in gains) < high


def test_a_bandwidth_bar_is_as_long_as_its_share_of_the_highest():
    timings = SavedRun(H100_RUN).summary.timing_cases[CASE]
    times = [timings.median(f"{each}_graph", "gated_us") for each in timings.variants[:-1]]
    figure = drawn(H100_RUN, "bandwidth-dag")
    tracks, bars = (widths(each) for each in figure.axes[0].collections)
    assert np.divide(bars, tracks) == pytest.approx([min(times) / time for time in times])
    rate = 2**23 / timings.median("dataflow_graph", "gated_us") / 1000
    assert {CASE, f"{rate:,.0f}"} <= {text.get_text() for text in figure.texts}


def test_the_bandwidth_of_every_wide_case_has_a_name_on_its_side_of_l2():
    run = SavedRun(RESULTS / "h100-wide")
    (drawing,) = (each for each in run_figures(run).drawings if each.name == "bandwidth-row")
    with house_style():
        heights = {text.get_text(): text.get_position()[1] for text in drawing.draw().figure.texts}
    (line,) = (height for text, height in heights.items() if "50 MiB" in text)
    for name, case in run.summary.cases.items():
        if case.family == "row":
            assert (heights[name] < line) == (case.bytes_moved > 50 * 2**20)


def test_the_breakdown_has_one_scale_and_cuts_an_outlier_short():
    timings = SavedRun(H100_RUN).summary.timing_cases[CASE]
    (axes,) = drawn(H100_RUN, "breakdown-dag").axes
    end = axes.get_xlim()[1]
    expected = [
        min(end, timings.median(f"{variant}_graph", metric))
        for variant in timings.variants
        for metric in ("host_single_us", "gated_us", "gated_us")
    ]
    assert widths(axes.collections[-1]) == pytest.approx(expected)
    assert end < 25
    (label,) = axes.texts
    assert f"{timings.median('dag_graph', 'host_single_us'):.2f}" in label.get_text()


@pytest.mark.parametrize(("share", "shown"), [(0.4, 0.4), (1.02, 1)])
def test_the_darkest_bar_is_the_unrolled_time_within_the_gpus(tmp_path, share, shown):
    def change(summary):
        timings = summary["timing_cases"][CASE]
        metrics = timings["timing_variants"]["separate_graph"]
        metrics["unrolled_us"] = {key: share * time for key, time in metrics["gated_us"].items()}
        timings["unrolled"] = {"separate": {"calls": 8}}

    run = edit_json(shutil.copy(H100_RUN / "summary.json", tmp_path / "run.json"), change)
    bars = drawn(run, "breakdown-dag").axes[0].collections[-1]
    _, device, work = widths(bars)[:3]
    assert work == pytest.approx(shown * device)
    brightness = bars.get_facecolors()[:3].sum(axis=1).tolist()
    assert brightness == sorted(brightness, reverse=True)


def test_the_index_shows_every_picture_and_keeps_a_users_page(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("bench.cli.figures.published_folders", lambda: [record])
    record = edit_json(study_record(tmp_path), keep_one_case)
    assert cli("figures").code == 0
    index = tmp_path / "figures/README.md"
    links = {
        tmp_path / "figures" / link for link in re.findall(r"\]\((\w.*?)\)", index.read_text())
    }
    assert links == {*tmp_path.glob("figures/*/*.png"), *tmp_path.glob("figures/*/*.svg")} != set()
    fresh = index.read_text()
    index.write_text(fresh + "stale")
    assert (cli("figures").code, index.read_text()) == (0, fresh)
    index.write_text("mine")
    assert (cli("figures").code, index.read_text()) == (0, "mine")


def test_a_timeline_paints_each_task_in_its_lane_and_nothing_between_phases():
    run = SavedRun(H100_RUN)
    launch = next(
        Launch(each, run.trace(each))
        for each in run.summary.traces
        if each.case == CASE and each.is_of("graph", TIMED_FIXTURE)
    )
    image = drawn(H100_RUN, f"timeline-sm-{CASE}").axes[0].images[0]
    pixels, end_us = np.asarray(image.get_array()), image.get_extent()[1]

    def painted(sm, nanoseconds):
        return to_hex(pixels[2 * sm, int(nanoseconds / 1000 / end_us * pixels.shape[1])] / 255)

    stamps = launch.trace.stamps
    for colour, tasks in zip(TASK_COLOURS, stamps.values(), strict=False):
        found = {painted(task["sm"], (task["start_ns"] + task["end_ns"]) / 2) for task in tasks}
        assert found == {colour}
    between = (stamps["A"]["end_ns"].max() + stamps["B"]["start_ns"].min()) / 2
    assert {painted(sm, between) for sm in range(132)} == {"#ffffff"}


@pytest.mark.parametrize("family", [each for each in families().values() if each.variants])
def test_variants_of_a_family_differ_in_colour_and_in_shape(family):
    record = SavedRun(H100_RUN).summary.cases[CASE]
    record.family = family.name
    record.describe(family.variants)
    colours, shapes = zip(*(looks(record, name) for name in record.roles), strict=True)
    assert len(set(colours)) == len(set(shapes)) == len(family.variants)


@pytest.mark.slow
def test_chrome_traces_hold_every_task_and_no_thread_overlaps(cli, tmp_path):
    cli("figures", H100_RUN, "--case", CASE, "--mode", "stream", "--out", "out")
    for path in (tmp_path / "out/perfetto" / CASE).iterdir():
        slices = [each for each in json.loads(path.read_text())["traceEvents"] if each["ph"] == "X"]
        lines = (H100_RUN / "traces" / CASE / f"{path.stem}.csv").read_text().splitlines()[1:]
        assert "_stream_2_" in path.name
        assert [
            f"{s['name']},{s['args']['row']},{s['args'].get('tile', -1)},{round(s['ts'] * 1000)},"
            f"{round((s['ts'] + s['dur']) * 1000)},{s['pid'] - 1},{s['args']['worker']},"
            f"{s['args']['visits']}"
            for s in slices
        ] == lines
        threads = defaultdict(list)
        for each in slices:
            threads[each["tid"]].append((each["ts"], each["ts"] + each["dur"]))
        assert all(a[1] < b[0] for spans in threads.values() for a, b in pairwise(sorted(spans)))
    assert len(list((tmp_path / "out/perfetto" / CASE).iterdir())) == 6


def test_an_emulated_run_shows_order_and_no_time(cli, tmp_path):
    cli("run", "--device", "cpu", "--case", "dag-2-0-ragged", "--out", "run")
    assert mentions(flat(cli("figures", "run").out), "emulated ... no ... timings")
    pictures = list((tmp_path / "figures/run").glob("*.svg"))
    assert len(pictures) == 2
    assert all(
        mentions(words(svg), "emulator ... no ... clock") and "µs" not in words(svg)
        for svg in pictures
    )
    exports = (tmp_path / "figures/run").rglob("*_trace.json")
    assert {mentions(path.read_text(), "ordering") for path in exports} == {True}


@pytest.mark.slow
def test_a_bare_summary_names_what_it_cannot_give(cli, tmp_path):
    outcome = cli("figures", awkward(tmp_path), "--case", CASE, "--case", "gr*", "--out", "out")
    assert mentions(flat(outcome.out), f"timelines ... {CASE} ... summary ... traces")
    assert mentions(flat(outcome.out), "bandwidth ... größe.2 ... size")
    assert "run $x^$ <b>" in words(tmp_path / "out/ratios-other.svg")


@pytest.mark.slow
def test_verify_holds_figures_to_their_provenance(cli, tmp_path):
    run = recorded_copy(tmp_path)
    cli("figures", run, "--case", CASE, "--out", "figures/h100")
    assert json.loads(cli("verify", run, "--json").out)["figure_output_hashes_verified"] == 12
    foreign = cli("verify", "results/reference", "--figures", "figures/h100")
    assert (foreign.code, mentions(flat(foreign.out), "h100 ... another run")) == (1, True)
    cli("verify", run, "--out", "record.json")
    assert cli("verify", "record.json", "--figures", "figures/h100").code == 0
    (tmp_path / "figures/h100/ratios-dag.png").write_bytes(b"retouched")
    retouched = cli("verify", run)
    assert (retouched.code, mentions(retouched.out, "ratios-dag.png ... changed")) == (1, True)

    (tmp_path / "again").mkdir()
    again = edit_json(
        recorded_copy(tmp_path / "again") / "summary.json", lambda s: s.update(run_id="2")
    )
    (tmp_path / "provenance.json").write_text("somebody else's")
    for image in ("![](figures/h100/a.svg) ![](b.png)", '<img width=9 src="figures/h100/a.svg">'):
        (tmp_path / "a.md").write_text(image)
        assert mentions(flat(cli("verify", again, "--article", "a.md").out), "h100 ... another run")


@pytest.mark.slow
def test_redrawing_removes_stale_figures_and_nothing_of_the_users(cli, tmp_path):
    cli("figures", H100_RUN, "--case", CASE, "--out", "out")
    (tmp_path / "out/notes.txt").write_text("mine")
    (tmp_path / "out/ratios-dag.svg").write_text("edited")
    cli("figures", H100_RUN, "--case", "row-1-128-balanced", "--out", "out")
    left = {name for name in contents(tmp_path / "out") if "-row." not in name}
    assert left == {"notes.txt", "ratios-dag.svg", "provenance.json"}


def test_nothing_is_drawn_from_an_edited_trace(cli, tmp_path):
    trace = recorded_copy(tmp_path) / f"traces/{CASE}/dag_graph_2_trace.csv"
    trace.write_text(trace.read_text().replace("A,0,0,", "A,0,0,1"))
    outcome = cli("figures", "h100")
    assert (outcome.code, mentions(outcome.err, "dag_graph_2_trace.csv ... changed")) == (1, True)
    assert not (tmp_path / "figures").exists()
