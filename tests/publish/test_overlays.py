"""Several runs in the same charts."""

import html
import json
import shutil

import pytest
from figure_helpers import assert_legible, figure_of, widths
from helpers import H100_RUN, ROOT, edit_json
from matplotlib.colors import to_hex

import bench
from bench.paths import RESULTS
from bench.publish.cases.side_by_side import LabelledRun
from bench.publish.figures.catalogue import MAX_RUNS, overlaid_figures
from bench.publish.figures.style import RUN_COLOURS
from bench.records.saved_run import SavedRun

CASE = "dag-128-0-ragged"
STORED = ROOT / "tests/format-1"


def slowed(folder, name, factor, source=H100_RUN, change=None):
    """A bare summary in which every time is longer, as on another GPU."""

    def edit(summary):
        summary["run_id"] = f"{name}-id"
        if source == H100_RUN:
            for key in ("timing_cases", "cases"):
                summary[key] = {CASE: summary[key][CASE]}
        for timings in summary["timing_cases"].values():
            for metrics in timings["timing_variants"].values():
                for spread in metrics.values():
                    spread.update({key: factor * time for key, time in spread.items()})
        if change:
            change(summary)

    return edit_json(shutil.copy(source / "summary.json", folder / f"{name}.json"), edit)


def drawings(*paths):
    runs = [LabelledRun(path.stem, SavedRun(path)) for path in paths]
    return overlaid_figures(runs).drawings


def texts(figure):
    return [text.get_text() for text in figure.texts]


def test_each_run_has_its_own_marks_on_a_shared_axis(tmp_path):
    found = drawings(slowed(tmp_path, "fast", 1), slowed(tmp_path, "slow", 2))
    figure = figure_of(found, "gpu-time-dag")
    marks = figure.axes[0].collections[-1]
    (fast, above), (slow, below) = marks.get_offsets()[:2]
    assert (10**fast, 10**slow) == pytest.approx((10.01, 20.02), abs=0.01)
    assert -0.5 < above < below < 0.5
    keys = figure.legends[0]
    colours = [to_hex(each.get_facecolor()) for each in keys.legend_handles[:2]]
    assert [text.get_text() for text in keys.texts[:2]] == ["fast", "slow"]
    assert colours == list(map(to_hex, marks.get_edgecolors()[:2])) == list(RUN_COLOURS[:2])
    assert all(f"run {name}-id" in " ".join(texts(figure)) for name in ("fast", "slow"))

    bars = widths(figure_of(found, "bandwidth-dag").axes[0].collections[-1])
    assert bars[:8] == pytest.approx([2 * each for each in bars[8:]])


def test_runs_are_drawn_by_the_clock_that_they_all_have():
    runs = [LabelledRun(name, SavedRun(RESULTS / name)) for name in ("reference", "h100")]
    figure = figure_of(overlaid_figures(runs, [CASE]).drawings, "gpu-time-dag")
    drawn = [10**x for x, _ in figure.axes[0].collections[-1].get_offsets()[:2]]
    timings = [run.summary.timing_cases[CASE] for _, run in runs]
    intervals = [each.median("separate_graph", "event_interval_us") for each in timings]
    assert drawn == pytest.approx(intervals)


@pytest.mark.parametrize("key", ["elements", "bytes_moved"])
def test_one_name_for_other_work_shares_no_panel(tmp_path, key):
    def larger(summary):
        summary["cases"][CASE][key] *= 2

    found = drawings(slowed(tmp_path, "a", 1), slowed(tmp_path, "b", 1, change=larger))
    figure = figure_of(found, "completion-dag")
    assert len(figure.axes) == 2
    assert {f"{CASE} in a", f"{CASE} in b"} <= set(texts(figure))


def test_a_disturbance_is_put_down_to_its_own_run(tmp_path):
    def throttle(summary):
        summary["timing_cases"][CASE]["throttled_rounds"] = {"power cap": [0]}

    found = drawings(slowed(tmp_path, "calm", 1), slowed(tmp_path, "hot", 1, change=throttle))
    for drawing in found:
        said = [text for text in texts(figure_of(found, drawing.name)) if "throttled" in text]
        assert [text.partition(":")[0] for text in said] == ["hot"]


def test_chains_share_their_panels(tmp_path):
    runs = [slowed(tmp_path, name, k, STORED / "chain") for name, k in (("a", 1), ("b", 3))]
    axes = figure_of(drawings(*runs), "launch-cost").axes[0]
    stream, _, slower, _ = (each.get_offsets()[:, 1].tolist() for each in axes.collections)
    assert slower == pytest.approx([3 * time for time in stream])


def test_sweeps_share_their_chart(toy, tmp_path):
    from sweep_helpers import two_kernels

    bench.sweep(two_kernels, n=[1, 2], rounds=6).save(tmp_path / "run")
    runs = [slowed(tmp_path, name, k, tmp_path / "run") for name, k in (("a", 1), ("b", 2))]
    (drawing,) = drawings(*runs)
    figure = figure_of([drawing], "sweep-two_kernels")
    times = [list(each.get_ydata()) for each in figure.axes[0].lines]
    assert times == [[16.5, 17.5], [5.5, 7.5], [33, 35], [11, 15]]
    assert [text.get_text()[:2] for text in figure.legends[0].texts[:2]] == ["a:", "b:"]


def test_the_most_runs_with_the_longest_labels_stay_legible(tmp_path):
    runs = [slowed(tmp_path, f"{at}{'W' * 39}", 1 + at) for at in range(MAX_RUNS)]
    for drawing in drawings(*runs):
        assert_legible(drawing)


def test_verify_holds_an_overlay_to_each_of_its_runs(cli, tmp_path):
    first, second, third = (slowed(tmp_path, name, 1) for name in "abc")
    outcome = cli("figures", first, second, "--label", "H100", "--label", "H200", "--json")
    drawn = json.loads(outcome.out)["figures/a-vs-b"]
    assert [(run["label"], run["run_id"]) for run in drawn["runs"]] == [
        ("H100", "a-id"),
        ("H200", "b-id"),
    ]

    def faults(run):
        record = json.loads(cli("verify", run, "--figures", "figures/a-vs-b", "--json").out)
        return [len(check["faults"]) for check in record["checks"] if check["name"] == "figures"]

    assert list(map(faults, (first, second, third))) == [[0], [0], [1]]
    slowed(tmp_path, "b", 2)
    assert list(map(faults, (first, second))) == [[0], [1]]
    (tmp_path / "figures/a-vs-b/ratios-dag.png").write_bytes(b"retouched")
    assert faults(first) == [1]


@pytest.mark.parametrize("command", ["figures", "report"])
@pytest.mark.parametrize("labels", [["a"], ["a", "a "], ["a", " "], ["a", "b" * 41], list("abc")])
def test_labels_that_do_not_tell_the_runs_apart_are_refused(cli, tmp_path, command, labels):
    outcome = cli(command, H100_RUN, H100_RUN, *(f"--label={label}" for label in labels))
    assert (outcome.code, "--label" in outcome.err, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.parametrize("others", [[STORED / "counters"], MAX_RUNS * [H100_RUN]])
def test_runs_that_cannot_share_a_chart_are_refused(cli, tmp_path, others):
    assert (cli("figures", H100_RUN, *others).code, list(tmp_path.iterdir())) == (2, [])


def test_a_report_takes_labels_as_text_and_more_runs_than_a_chart(cli, tmp_path, monkeypatch):
    shown = []
    monkeypatch.setattr(
        "bench.publish.report.page._pictures", lambda found: shown.append(found) or []
    )
    runs = (MAX_RUNS + 1) * [STORED / "softmax"]
    labels = [f"<b>{at}" for at in range(len(runs))]
    assert cli("report", *runs, *(f"--label={label}" for label in labels)).code == 0
    page = (tmp_path / "report.html").read_text()
    assert "<b>" not in page
    assert all(f">{html.escape(label)}</td>" in page for label in labels)
    # The shared charts come first, and the oldest run keeps its own.
    has_ratios = [any(each.name == "ratios-row" for each in found.drawings) for found in shown]
    assert has_ratios == [True, True, *MAX_RUNS * [False]]
