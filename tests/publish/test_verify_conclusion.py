"""What `verify` and `report` conclude, and what their records must not give away."""

import html
import json
import shutil

import pytest
from helpers import ROOT, edit_json, flat, mentions, reseal, study_record

STORED = ROOT / "tests/format-1"
ROW, DAG = "row-2-8-balanced", "two-rows"


@pytest.fixture
def stored(tmp_path):
    def copied(name="softmax", *changes):
        run = shutil.copytree(STORED / name, tmp_path / "private" / name)
        for change in changes:
            edit_json(run / "summary.json", change)
            reseal(run)
        return run

    return copied


@pytest.fixture
def concluded(cli, tmp_path, monkeypatch):
    """The exit code and the record, once the terminal and the report are seen to say the same."""
    monkeypatch.setattr("bench.publish.report.page._figures", lambda run: [])

    def conclude(run):
        shown, record = cli("verify", run), json.loads(cli("verify", run, "--json").out)
        reported = cli("report", run, "--json")
        page = html.unescape((tmp_path / "report.html").read_text())
        assert flat(shown.out + shown.err).endswith(record["conclusion"])
        assert page.index(record["conclusion"]) < page.index("<table")
        assert record["verification_scope"].startswith(record["conclusion"])
        assert (reported.code, json.loads(reported.out)["verified"]) == (
            shown.code,
            record["verified"],
        )
        for text in (shown.out, json.dumps(record), page):
            assert ("Verified." in text) == record["verified"]
        return shown.code, record

    return conclude


def faults_of(record):
    return "\n".join(fault for check in record["checks"] for fault in check["faults"])


def put(path, value):
    """A value of None deletes the key."""

    def change(document):
        *parents, last = path.split("|")
        for key in parents:
            document = document[int(key) if key.isdecimal() else key]
        if value is None:
            del document[last]
        else:
            document[last] = value

    return change


def halve(summary):
    for timings in summary["timing_cases"].values():
        for metrics in timings["timing_variants"].values():
            for spread in metrics.values():
                spread |= {key: value / 2 for key, value in spread.items()}


@pytest.mark.parametrize("name", ["softmax", "chain", "user", "counters"])
def test_a_whole_run_is_verified(concluded, name):
    code, record = concluded(STORED / name)
    assert (code, record["verified"], record["conclusion"]) == (0, True, "Verified.")


def test_a_summary_without_its_evidence_is_not(concluded, stored, tmp_path):
    (tmp_path / "halved").mkdir()
    shutil.copy(stored("softmax", halve) / "summary.json", tmp_path / "halved")
    for run in ("halved", study_record(tmp_path)):
        code, record = concluded(run)
        assert (code, record["passed"], record["verified"]) == (0, True, False)
        assert mentions(record["conclusion"].partition(". ")[0], "nothing ... recomputed")


def test_nor_are_counters_without_their_raw_files(concluded, stored):
    run = stored("counters")
    shutil.rmtree(run / "runs")
    code, record = concluded(run)
    assert (code, record["verified"]) == (0, False)


def test_an_unfinished_run_says_so_first(cli, concluded, stored):
    run = stored("softmax", put("settings|cases|row-4-8-balanced", "hash"))
    code, record = concluded(run)
    assert (code, record["passed"], record["verified"]) == (0, True, False)
    for text in (record["conclusion"], cli("verify", run).out):
        assert mentions(flat(text).partition(". ")[0], "unfinished ... row-4-8-balanced")


def test_a_run_that_contradicts_itself_fails_for_each_reason(concluded, stored):
    changes = (
        put(f"cases|{ROW}|passed|staged", 50),
        put(f"cases|{DAG}|skipped|separate", "no reason"),
        put("settings|rounds", 7),
    )
    code, record = concluded(stored("softmax", *changes))
    assert (code, record["passed"], record["verified"]) == (1, False, False)
    for said in ("staged ... 50 ... tolerance", "passed ... separate ... not", "7 rounds"):
        assert mentions(faults_of(record), said)


TIMINGS = f"timing_cases|{ROW}"
GAIN = f"{TIMINGS}|paired_completion_ratios|staged_stream/staged_graph"
TIMES = {"p10": 1, "median": 2, "p90": 3}


@pytest.mark.parametrize(
    ("name", "path", "value", "said"),
    [
        ("softmax", f"cases|{ROW}|passed|staged", -1, "staged ... -1 ... tolerance"),
        ("softmax", f"cases|{ROW}|passed|staged", None, "passed ... staged ... missing"),
        ("softmax", f"cases|{ROW}|passed|fused", 0.1, "passed ... fused ... not"),
        ("softmax", f"cases|{ROW}|failed|staged", "wrong", "passed ... staged ... not"),
        ("softmax", f"cases|{ROW}|skipped|fused", "no reason", "skipped ... fused ... not"),
        ("softmax", f"cases|{ROW}|skipped|separate", "no reason", "skipped ... separate ... not"),
        ("softmax", f"cases|{ROW}|family", "dag", "family ... name"),
        ("softmax", f"cases|{ROW}", None, f"timing_cases ... {ROW} ... not"),
        ("softmax", f"graph_nodes|{ROW}|staged", None, "graph_nodes ... staged ... missing"),
        ("softmax", f"timing_cases|{ROW}", None, f"timing_cases ... {ROW} ... missing"),
        ("softmax", f"settings|cases|{ROW}", None, f"settings ... {ROW}"),
        (
            "softmax",
            "settings|variants",
            ["separate", "staged", "fused"],
            "passed ... fused ... missing",
        ),
        ("softmax", "settings|rounds", None, "settings ... not ... rounds"),
        ("softmax", "settings|batch", 32, "--batch ... 32"),
        ("softmax", "settings|cold", True, "--cold ... 1"),
        ("softmax", "settings|traces", "none", "--traces none"),
        ("softmax", "saved_validation|output_checks", -1, "output_checks ... negative"),
        ("softmax", f"{TIMINGS}|stopped_by", "precision", "precision ... settings"),
        ("softmax", f"{TIMINGS}|sampling_ms", 0.01, "rounds ... ms ... calls"),
        ("softmax", f"{TIMINGS}|throttled_rounds", {"heat": [6]}, "round 6 ... throttled"),
        ("softmax", f"{TIMINGS}|batches|staged|gated", 0, "batch ... staged"),
        ("softmax", f"{TIMINGS}|setup|staged|capture_us", -1, "set-up ... staged"),
        ("user", "timing_cases|step|control", None, "control ... missing"),
        ("softmax", f"{TIMINGS}|missing_samples|fused_graph", "why", "fused_graph ... not"),
        ("softmax", f"{TIMINGS}|life", {"capture_us": TIMES}, "life ... not"),
        (
            "softmax",
            f"{TIMINGS}|timing_variants|copy_stream",
            None,
            "copy_stream/copy_graph ... not",
        ),
        (
            "softmax",
            f"{TIMINGS}|timing_variants|empty_graph|gated_us",
            None,
            "missing_samples ... empty_graph",
        ),
        (
            "softmax",
            f"{TIMINGS}|timing_variants|staged_stream|host_batch_us",
            TIMES,
            "staged_stream ... batch ... submit",
        ),
        (
            "softmax",
            GAIN,
            {"p10": 1, "median": 1, "p90": 1, "verdict": "faster"},
            "interval ... verdict",
        ),
        ("softmax", "traces|0|repeated_a", 1, "repeats ... separate"),
        ("softmax", "traces|0|span_us", -1, "duration ... negative"),
        ("softmax", "traces|0|observed_sms", list(range(9)), "9 SMs"),
        ("softmax", "traces|0|file", "separate_graph_2_trace.csv", "2 times"),
        ("softmax", "traces|0|file", "dag_graph_2_trace.csv", "dag ... passed"),
        ("chain", "timing_cases|chain-1-0-line|life|capture_us|p10", 1e9, "capture_us ... order"),
        ("user", "cases|step|assurances|step|verified", False, "verdict ... not"),
        ("user", "cases|step|assurances|step|checked", [], "step ... verified ... check"),
        ("user", "cases|step|assurances", {}, "assurances ... step ... missing"),
    ],
)
def test_a_summary_alone_shows_a_contradiction(cli, tmp_path, name, path, value, said):
    shutil.copy(STORED / name / "summary.json", tmp_path / "bare.json")
    outcome = cli("verify", edit_json(tmp_path / "bare.json", put(path, value)), "--json")
    assert outcome.code == 1
    assert mentions(faults_of(json.loads(outcome.out)), said)


def test_samples_said_to_be_missing_must_be(cli, stored):
    run = stored("softmax", put(f"{TIMINGS}|missing_samples|staged_graph", "the gate expired"))
    assert mentions(cli("verify", run).out, "missing_samples ... staged_graph ... not")


@pytest.mark.parametrize(
    ("change", "code", "verified"),
    [
        (put("origin", "elsewhere"), 0, True),
        (put("settings|cases|row-4-8-balanced", "hash"), 0, False),
        (put("settings|rounds", 7), 1, False),
        (None, 0, False),
    ],
)
def test_a_cited_run_counts_too(cli, stored, tmp_path, change, code, verified):
    main, cited = stored("chain"), stored("softmax", *filter(None, [change]))
    if change is None:
        (cited / "summary.json").rename(cited.with_suffix(".json"))
        shutil.rmtree(cited)
    binding = f"softmax:{ROW} staged_graph host_single_us"
    (tmp_path / "a.md").write_text(f"It takes 15.5 µs<!-- {binding} -->.")
    outcome = cli("verify", main, "--article", "a.md", "--json")
    record = json.loads(outcome.out)
    assert (outcome.code, record["verified"]) == (code, verified)
    assert ("softmax" in record["conclusion"] + faults_of(record)) != verified


@pytest.mark.slow
def test_no_record_or_page_says_where_files_are_kept(cli, stored, tmp_path):
    run, other = stored("softmax", put("settings|rounds", 7)), stored("user")
    figures = tmp_path / "private/pictures"
    cli("figures", run, "--case", DAG, "--out", figures)
    (figures / "ratios-dag.png").write_bytes(b"retouched")
    (figures / "ratios-dag.svg").unlink()
    (run / f"samples/{ROW}.csv").write_text("damaged")
    (run / f"graphs/{ROW}/copy.dot").unlink()
    (run / f"graphs/{ROW}/staged.dot").write_text("")
    trace = run / f"traces/{DAG}/separate_graph_2_trace.csv"
    trace.write_text(trace.read_text().replace(",1\n", ",2\n"))
    outside = {str(other / "summary.json"): "0", "../../private/absent": "0"}
    edit_json(run / "manifest.json", lambda listed: listed.update(outside))
    (other / "manifest.json").unlink()

    outcome = cli("verify", run, "--figures", figures, "--json", "--out", "record.json")
    found = faults_of(json.loads(outcome.out))
    for named in (
        f"samples/{ROW}.csv ... damaged",
        "pictures/ratios-dag.png",
        "copy.dot ... missing",
    ):
        assert mentions(found, named)
    cli("report", run, other)
    texts = [
        outcome.out,
        *((tmp_path / name).read_text() for name in ("record.json", "report.html")),
    ]
    texts.append(cli("verify", other, "--figures", figures, "--json").out)
    texts += [cli("diff", other, other, option).out for option in ("--json", "--markdown")]
    assert all(texts)
    assert not any("private" in text or str(tmp_path) in text for text in texts)


def test_nor_do_the_faults_of_an_article_or_of_stored_values(cli, tmp_path):
    study = edit_json(study_record(tmp_path), put("article_values|0|printed", "1"))
    (tmp_path / "a.md").write_text("No value is bound here.")
    outcome = cli("verify", study, "--article", tmp_path / "a.md", "--json")
    found = faults_of(json.loads(outcome.out))
    assert ("a.md" in found, "study-record.json" in found) == (True, True)
    assert str(tmp_path) not in outcome.out
