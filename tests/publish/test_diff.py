import json

import numpy as np
import pytest
from helpers import H100_RUN, edit_json, flat, mentions, recorded_copy, study_record
from markdown_it import MarkdownIt
from pytest import approx  # noqa: PT013

from bench.paths import RESULTS
from bench.publish.diff.judging import judge
from bench.records import statistics
from bench.records.samples import Samples
from bench.records.saved_run import SavedRun
from bench.records.summary import encode_json

CASE = "dag-128-0-ragged"


@pytest.fixture
def changed(tmp_path):
    """The recorded summary alone, after an edit."""

    def write(change):
        (tmp_path / "new.json").write_bytes((H100_RUN / "summary.json").read_bytes())
        return edit_json(tmp_path / "new.json", change)

    return write


def scaled(factor, spread=0.0, metric="gated_us"):
    def change(summary):
        metrics = summary["timing_cases"][CASE]["timing_variants"]["dataflow_graph"]
        median = factor * metrics[metric]["median"]
        metrics[metric] = {
            "p10": median * (1 - spread),
            "median": median,
            "p90": median * (1 + spread),
        }

    return change


def change_of(outcome, variant="dataflow_graph"):
    changes = json.loads(outcome.out)["changes"]
    (found,) = (each for each in changes if (each["case"], each["variant"]) == (CASE, variant))
    return found


@pytest.mark.parametrize(
    ("change", "options", "verdict"),
    [
        (scaled(1.0), [], "same"),
        (scaled(1.03), [], "same"),
        (scaled(1.08), [], "slower"),
        (scaled(0.9), [], "faster"),
        (scaled(1.08, spread=0.5), [], "undecided"),
        (scaled(1.08), ["--threshold", "12"], "same"),
        (scaled(2, metric="host_single_us"), ["--metric", "gated_us"], "same"),
        (scaled(1.03), ["--threshold", "0.5%"], "slower"),
        (scaled(2, metric="host_batch_us"), [], "same"),
        (scaled(2, metric="host_batch_us"), ["--metric", "host_batch_us"], "slower"),
    ],
)
def test_a_regression_is_beyond_both_threshold_and_noise(cli, changed, change, options, verdict):
    outcome = cli("diff", H100_RUN, changed(change), *options, "--json")
    assert (outcome.code, change_of(outcome)["verdict"]) == (int(verdict == "slower"), verdict)


def test_against_the_study_from_any_folder(cli, tmp_path):
    outcome = cli("diff", "results/reference", H100_RUN, "--json")
    queue = change_of(outcome, "dag_graph")
    assert (queue["metric"], queue["old_us"]) == ("event_interval_us", approx(1023, abs=1))
    assert queue["low"] < queue["ratio"] == queue["new_us"] / queue["old_us"] < queue["high"]
    assert change_of(cli("diff", study_record(tmp_path), H100_RUN, "--json"), "dag_graph") == queue
    # On the smallest case a stream's events measure the host, which is no time of the GPU's.
    found = json.loads(outcome.out)
    assert "staged_stream" in found["host_only"][0]["variants"]
    assert max(change["ratio"] for change in found["changes"]) < 1.1
    text = cli("diff", "results/reference", H100_RUN).out
    assert max(map(len, text.splitlines())) <= 80
    assert "cudnn 9.10 9.19.0" in flat(text)
    assert mentions(flat(text), "torch ... triton ... tuned ... copy ... empty")
    assert mentions(flat(text), "old ... no ... samples")


def test_what_cannot_be_compared_is_listed(cli, changed):
    def change(summary):
        for cases in (summary["timing_cases"], summary["cases"], summary["settings"]["cases"]):
            del cases["row-1-128-balanced"]
        summary["cases"][CASE]["row_lengths"][:2] = [
            1,
            sum(summary["cases"][CASE]["row_lengths"][:2]) - 1,
        ]
        summary["cases"]["row-32-1024-balanced"]["configs"]["tuned"]["parameters"]["threads"] = 1

    found = json.loads(cli("diff", H100_RUN, changed(change), "--json").out)
    reasons = {each["case"]: each["reason"] for each in found["unmatched"]}
    assert reasons.keys() == {"row-1-128-balanced", CASE}
    assert mentions(reasons["row-1-128-balanced"], "only ... old")
    assert mentions(reasons[CASE], "shape")
    assert (found["not_compared"], found["old_timings"]) == (16 + 18, 204)
    (difference,) = found["environment"]
    assert mentions(difference["what"], "tuned ... row-32-1024-balanced")


def test_a_variant_that_now_fails_its_checks_is_a_regression(cli, changed):
    outcome = cli(
        "diff", H100_RUN, changed(lambda s: s["cases"][CASE]["failed"].update(dag="wrong"))
    )
    assert (outcome.code, mentions(flat(outcome.out), f"failed ... dag on {CASE}")) == (1, True)


@pytest.mark.parametrize(
    ("rounds", "factor", "spread", "code"),
    [
        (5, 1.0, 0.01, 0),
        (5, 1.1, 0.1, 0),
        (5, 1.2, 0.01, 1),
        (2, 1.2, 0.01, 0),
        (1, 10, 0, 1),
        (5, 10, 0.95, 1),
    ],
)
def test_too_few_rounds_decide_nothing_but_let_no_clear_slowdown_pass(
    cli, changed, rounds, factor, spread, code
):
    def change(summary):
        scaled(factor, spread)(summary)
        summary["timing_cases"][CASE]["rounds"] = rounds

    outcome = cli("diff", H100_RUN, changed(change), "--json")
    found = change_of(outcome)
    assert (outcome.code, found["verdict"], found["suspect"]) == (code, "undecided", bool(code))


@pytest.mark.parametrize(
    ("metric", "factor", "options", "code"),
    [
        ("host_single_us", 1.18, [], 0),
        ("host_single_us", 1.3, [], 1),
        ("host_single_us", 1.18, ["--host-threshold", "10%"], 1),
        ("host_single_us", 1.3, ["--host-threshold", "40%"], 0),
        ("host_single_us", 1.3, ["--threshold", "40%"], 0),
        ("host_enqueue_us", 1.8, [], 0),
        ("host_enqueue_us", 2.2, [], 1),
    ],
)
def test_the_host_has_a_threshold_of_its_own(cli, changed, metric, factor, options, code):
    outcome = cli("diff", H100_RUN, changed(scaled(factor, metric=metric)), *options, "--json")
    assert (outcome.code, json.loads(outcome.out)["regressions"]) == (code, code)
    assert change_of(outcome)["verdict"] == "same"


@pytest.mark.parametrize(("factor", "is_named"), [(1, False), (2, True), (0.5, True)])
def test_another_cpu_is_named_beside_a_change_of_the_hosts_time(cli, changed, factor, is_named):
    old = changed(lambda summary: summary["environment"].update(cpu="Older")).rename("old.json")

    def change(summary):
        scaled(factor, metric="host_single_us")(summary)
        summary["environment"]["cpu"] = "Newer"

    conclusion = cli("diff", old, changed(change), "--markdown").out.partition("|")[0]
    assert (mentions(conclusion, "Older ... Newer")) == is_named


@pytest.mark.parametrize(("factor", "code"), [(1.5, 0), (10, 1)])
def test_a_smaller_batch_is_not_taken_for_slower_kernels(cli, changed, factor, code):
    def change(summary):
        scaled(factor)(summary)
        summary["timing_cases"][CASE]["batches"]["dataflow"]["gated"] = 1

    outcome = cli("diff", H100_RUN, changed(change), "--json")
    (apart,) = json.loads(outcome.out)["host_only"]
    assert (outcome.code, "dataflow_graph" in apart["variants"]) == (code, not code)


def test_a_variant_with_no_gpu_time_left_in_any_mode_fails(cli, changed):
    def change(summary):
        timings = summary["timing_cases"][CASE]
        for name in ("dataflow_stream", "dataflow_graph"):
            del timings["timing_variants"][name]["gated_us"]
            timings["missing_samples"][name] = "the gate expired"

    outcome = cli("diff", H100_RUN, changed(change), "--json")
    (lost,) = json.loads(outcome.out)["lost"]
    assert (outcome.code, lost["variants"]) == (1, ["dataflow_stream", "dataflow_graph"])


@pytest.mark.parametrize(
    ("variant", "settings", "skipped", "code"),
    [
        ("cudnn", {}, {"cudnn": "it does not load"}, 1),
        ("cudnn", {}, {}, 1),
        ("cudnn", {"variants": ["cudnn", "fused"]}, {}, 1),
        ("cudnn", {"variants": ["fused"]}, {}, 0),
        ("torch", {"peers": True}, {}, 1),
        ("torch", {"peers": False}, {}, 0),
    ],
)
def test_a_variant_is_lost_only_if_it_was_asked_for(cli, changed, variant, settings, skipped, code):
    def change(summary):
        summary["settings"] |= settings
        record = summary["cases"]["row-1-128-balanced"]
        record["skipped"] = skipped
        del record["passed"][variant]
        timed = summary["timing_cases"]["row-1-128-balanced"]["timing_variants"]
        del timed[f"{variant}_stream"], timed[f"{variant}_graph"]

    outcome = cli("diff", H100_RUN, changed(change), "--json")
    found = json.loads(outcome.out)
    assert (outcome.code, len(found["lost"]), found["not_compared"]) == (code, code, 2)


@pytest.mark.slow_except("5")
@pytest.mark.parametrize("rounds", [1, 3, 5, None])
def test_two_parts_of_one_real_run_differ_by_noise_alone(cli, tmp_path, rounds):
    """None stands for half of each case's rounds."""
    whole = SavedRun(H100_RUN)
    for part in (0, 1):
        summary = SavedRun(H100_RUN).summary
        (tmp_path / f"{part}/samples").mkdir(parents=True)
        for case, timings in summary.timing_cases.items():
            samples, timings.rounds = whole.samples(case), rounds or timings.rounds // 2
            kept = slice(part * timings.rounds, (part + 1) * timings.rounds)
            samples = Samples(samples.names, samples.positions[kept], samples.microseconds[kept])
            timings.timing_variants = {name: samples.spreads_of(name) for name in samples.names}
            (tmp_path / f"{part}/samples/{case}.csv").write_bytes(samples.to_csv())
        (tmp_path / f"{part}/summary.json").write_bytes(encode_json(summary))
    assert cli("diff", "0", "1").code == 0


def test_an_edited_summary_gets_no_all_clear(cli, tmp_path):
    run = recorded_copy(tmp_path)
    edit_json(run / "summary.json", scaled(0.5))
    outcome = cli("diff", H100_RUN, run, "--markdown")
    assert (outcome.code, outcome.out) == (1, "")


def test_edited_samples_are_named(cli, tmp_path):
    run = recorded_copy(tmp_path)
    (run / f"samples/{CASE}.csv").write_text("")
    assert mentions(cli("diff", H100_RUN, run).err, f"{CASE}.csv ... changed")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([RESULTS / "h100-wide"], "no timing"),
        ([H100_RUN, "--metric", "gated"], "'gated_us'"),
        ([H100_RUN, "--threshold", "0.05"], "5% ... 0.05%"),
        ([H100_RUN, "--threshold", "nan"], "--threshold ... percentage"),
        ([H100_RUN, "--host-threshold", "0.3"], "--host-threshold ... 0.3 ... ambiguous"),
        (
            [H100_RUN, "--host-threshold", "30%", "--metric", "gated_us"],
            "--metric ... --host-threshold",
        ),
        (["nowhere"], "nowhere"),
    ],
)
def test_bad_usage(cli, arguments, message):
    outcome = cli("diff", H100_RUN, *arguments)
    assert (outcome.code, mentions(outcome.err, message)) == (2, True)


def test_an_emulated_run_is_refused(cli):
    cli("run", "--device", "cpu", "--case", "row-1-128-balanced", "--out", "run")
    assert mentions(cli("diff", H100_RUN, "run").err, "emulated")


def test_markdown_keeps_names_as_text(cli, changed):
    name = "a|b <img src=x> **c** [d](e) `f` _g_ @someone"

    def change(summary):
        scaled(1.5)(summary)
        summary["environment"]["gpu"] = name

    outcome = cli("diff", H100_RUN, changed(change), "--markdown")
    page = MarkdownIt().enable("table").render(outcome.out)
    assert mentions(outcome.out.partition(". ")[0], "slower ... 1 of 204")
    assert "<td>a|b &lt;img src=x&gt; **c** [d](e) `f` _g_ <code>@someone</code></td>" in page
    assert len(outcome.out) < 65536


@pytest.mark.parametrize("from_samples", [True, False])
def test_the_interval_holds_its_confidence(from_samples):
    """Skewed samples with outliers, 21 a side: at no threshold, 2.5% may be false alarms."""
    generator = np.random.default_rng(0)

    def median_within(scale):
        taken = scale * generator.lognormal(0, 0.03, 21) * (1 + (generator.random(21) < 0.05))
        spread = statistics.percentiles(taken)
        estimate = statistics.interval_from_percentiles(spread, 21)
        low, high = statistics.median_interval(taken) if from_samples else estimate
        return low, spread.median, high

    def alarms(scale, threshold):
        pairs = [(median_within(scale), median_within(1)) for _ in range(1000)]
        intervals = [
            (new[1] / old[1], *statistics.unpaired_interval(new, old)) for new, old in pairs
        ]
        return np.mean([judge(*interval, threshold) == "slower" for interval in intervals])

    assert alarms(1, threshold=0) <= 0.025
    assert alarms(1.1, threshold=0.05) >= 0.9
