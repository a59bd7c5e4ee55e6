"""Each kind of damage to a run is found, also when the manifest has been made to vouch for it."""

import json
import re
import shutil

import pytest
from helpers import (
    H100_RUN,
    cut_down,
    edit_json,
    flat,
    mentions,
    recorded_copy,
    reseal,
    study_record,
)

CASE = "dag-128-0-ragged"
SAMPLES = f"samples/{CASE}.csv"
TRACE = f"traces/{CASE}/separate_graph_2_trace.csv"
GRAPH = f"graphs/{CASE}/separate.dot"
STUDY_KEYS = {
    *("run_id", "checked_at", "article_sha256", "article_words", "hash_verification"),
    *("timing_cases", "article_values", "traces", "graph_nodes", "sources", "row_fused_resources"),
    *("balanced_ragged_counts_match", "ragged_group_elements", "saved_validation"),
    *("verification_scope", "figure_output_hashes_verified"),
}


@pytest.fixture(scope="module")
def two_cases(tmp_path_factory):
    return cut_down(recorded_copy(tmp_path_factory.mktemp("cut")), CASE, "dag-128-0-balanced")


@pytest.fixture
def run(two_cases, tmp_path):
    return shutil.copytree(two_cases, tmp_path / "h100")


def faults(cli, *arguments):
    outcome = cli("verify", *arguments, "--json")
    record = json.loads(outcome.out)
    assert (outcome.code, record["passed"]) == (1, False)
    return "\n".join(fault for check in record["checks"] for fault in check["faults"])


def test_the_run_that_the_other_tests_damage_is_verified(cli, run):
    assert json.loads(cli("verify", run, "--json").out)["verified"]


def test_a_recorded_run_passes_and_its_record_is_a_summary(cli, tmp_path):
    run = recorded_copy(tmp_path)
    outcome = cli("verify", run, "--out", "record.json")
    assert outcome.code == 0
    assert mentions(flat(outcome.out), "order ... 96 traces")
    record = json.loads((tmp_path / "record.json").read_text())
    assert set(record) >= STUDY_KEYS
    assert record["hash_verification"] == {"verified_files": 163, "remote_only_files": 0}
    assert (record["balanced_ragged_counts_match"], record["ragged_group_elements"]) == (
        True,
        65536,
    )
    assert record["row_fused_resources"]["registers"] == 55
    assert (record["article_sha256"], record["figure_output_hashes_verified"]) == (None, None)
    assert str(tmp_path) not in json.dumps(record)
    assert cli("show", "record.json").out == cli("show", run).out
    assert cli("verify", "record.json").code == 0


@pytest.mark.slow
def test_an_emulated_run_passes(cli):
    cases = ("--case", "dag-8-0-ragged", "--case", "dag-8-0-balanced", "--case", "dag-3-0-zipf")
    cli("run", "--device", "cpu", *cases, "--keep-arrays", "--out", "run")
    record = json.loads(cli("verify", "run", "--json").out)
    assert (record["passed"], record["kernels_changed"]) == (True, False)
    assert record["balanced_ragged_counts_match"]


def test_absent_arrays_and_stray_files_are_named_but_pass(cli, tmp_path):
    cli("run", "--device", "cpu", "--case", "row-2-8-balanced", "--keep-arrays", "--out", "run")
    (tmp_path / "run/arrays/row-2-8-balanced.npz").rename(tmp_path / "run/graphs/notes.txt")
    record = json.loads(cli("verify", "run", "--json").out)
    assert (record["passed"], record["hash_verification"]["remote_only_files"]) == (True, 1)
    assert "graphs/notes.txt" in record["verification_scope"]


@pytest.mark.parametrize("name", [SAMPLES, TRACE, GRAPH, "manifest.json"])
def test_a_missing_file(cli, run, name):
    (run / name).unlink()
    assert mentions(faults(cli, run), f"{name} ... missing")


@pytest.mark.slow_except("0.5-.*")
@pytest.mark.parametrize("name", [SAMPLES, TRACE, GRAPH])
@pytest.mark.parametrize("kept", [0, 0.02, 0.5])
def test_a_truncated_file(cli, run, name, kept):
    data = (run / name).read_bytes()
    (run / name).write_bytes(data[: int(len(data) * kept)])
    assert mentions(faults(cli, run), f"{name} ... changed")
    reseal(run)
    assert ("graph_nodes" if name == GRAPH else name) in faults(cli, run)


def test_windows_line_ends_are_named_as_the_cause(cli, run):
    (run / SAMPLES).write_bytes((run / SAMPLES).read_bytes().replace(b"\n", b"\r\n"))
    assert mentions(faults(cli, run), f"{SAMPLES} ... Windows")


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        (SAMPLES, r"(?m)(,dag_graph,)9", r"\g<1>8", "dag_graph ... host_single_us ... p10"),
        (SAMPLES, r"(?m)^3,\d+,dag_graph.*\n", "", "round ... lacks"),
        (SAMPLES, r"(?m)^3,0,", "3,1,", "positions ... round"),
        (SAMPLES, r"(?m)(^3,0,empty_sync,)", r"\1x", "could not convert"),
        (TRACE, r"(?m)^C,\d+,700,.*\n", "", "C ... tile 700 ... missing"),
        (TRACE, r"(?m)^(A,\d+,5,.*\n)", r"\1\1", "A ... tile 5 ... place"),
        (TRACE, r"(?m)^(C,\d+,700,)\d+", r"\g<1>1", "C ... tile 700 ... before ... B"),
        (TRACE, r"(?m)^(B,9,-1,.*),1$", r"\1,2", "B ... row 9 ... once"),
        (TRACE, r"(?m)^([AC]),0,0,", r"\1,1,0,", "tasks ... cover"),
        (TRACE, r"(?m)^(C,\d+,700,\d+,)\d+", r"\g<1>99968", "span_us ... 8.48 ... 99.968"),
        (GRAPH, r"node_2\"\[", 'gone"[', "graph_nodes ... separate ... 3 ... 2"),
    ],
)
def test_edited_evidence(cli, run, name, old, new, message):
    (run / name).write_text(re.sub(old, new, (run / name).read_text()))
    reseal(run)
    assert mentions(faults(cli, run), message)


def _set(path, value):
    def change(document):
        *parents, last = path
        for key in parents:
            document = document[key]
        document[last] = value(document[last]) if callable(value) else value

    return change


_TIMINGS = "timing_cases", CASE
_GAIN = *_TIMINGS, "paired_completion_ratios", "dag_stream/dag_graph"


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (
            (*_TIMINGS, "timing_variants", "dag_graph", "gated_us", "median"),
            lambda median: median + 1e-4,
            "dag_graph ... gated_us ... median",
        ),
        (
            (*_GAIN, "p90"),
            lambda p90: p90 + 1e-6,
            "dag_stream/dag_graph ... p90",
        ),
        ((*_GAIN, "verdict"), "faster", "dag_stream/dag_graph ... verdict ... faster"),
        (
            (*_TIMINGS, "gated_ratios", "copy_graph/dag_graph", "low"),
            1e-3,
            "copy_graph/dag_graph ... low ... 0.001",
        ),
        ((*_TIMINGS, "paired_completion_ratios"), {}, "dag_stream/dag_graph ... missing"),
        ((*_TIMINGS, "rounds"), 21, "rounds ... 21"),
        (("graph_nodes", CASE, "dag"), 1, "graph_nodes ... dag ... 1 ... 2"),
        (("cases", CASE, "bytes_moved"), 2**30, f"{CASE} ... bytes ... rows"),
        (("cases", CASE, "row_lengths"), sorted, "ragged ... groups"),
        (("cases", CASE, "elements"), 2**21, f"{CASE} ... dag-128-0-balanced"),
        (("cases", CASE, "failed"), {"dag": "wrong"}, "dag ... failed ... wrong"),
        (("traces", 0, "c_before_last_a"), 5, "phases ... overlap"),
        (("traces", 0, "observed_sms"), [1], "observed_sms"),
        (("traces", -1, "tasks"), 7, "7 tasks"),
        (("saved_validation", "timing_records"), 5, "timing_records ... 5"),
        (("cases",), {}, "summary.json ... account"),
        (("graph_nodes", CASE), {}, f"summary.json ... graphs/{CASE}"),
        (("emulated",), True, f"timing_cases ... {CASE} ... not"),
    ],
)
def test_an_edited_summary(cli, run, path, value, message):
    edit_json(run / "summary.json", _set(path, value))
    reseal(run)
    assert mentions(faults(cli, run), message)


def test_a_manifest_must_list_the_evidence_and_stay_in_its_folder(cli, run, tmp_path):
    (tmp_path / "private").write_text("secret")
    edit_json(
        run / "manifest.json", lambda listed: listed.update({"../private": listed.pop(TRACE)})
    )
    found = faults(cli, run)
    assert mentions(found, f"manifest.json ... {TRACE}")
    assert mentions(found, "private ... outside")


def test_changed_kernels_are_said_but_are_no_fault(cli, run):
    edit_json(run / "summary.json", _set(("environment", "kernel_sha256"), "other"))
    reseal(run)
    outcome = cli("verify", run)
    assert (outcome.code, mentions(outcome.out, "kernels ... changed ... since")) == (0, True)
    assert json.loads(cli("verify", run, "--json").out)["kernels_changed"] is True


def test_the_studys_record_passes_as_it_is(cli, tmp_path):
    record = json.loads(cli("verify", study_record(tmp_path), "--json").out)
    assert (record["passed"], len(record["article_values"])) == (True, 12)
    assert (record["hash_verification"], record["ragged_group_elements"]) == (None, 65536)
    assert mentions(record["verification_scope"], "no ... samples")


@pytest.mark.parametrize("index", range(12))
def test_any_altered_value_of_the_study_fails(cli, tmp_path, index):
    def printed(step):
        return lambda text: f"{float(text.replace(',', '')) + step:,.2f}"

    for key, change in (
        ("printed", printed(0.01)),
        ("printed", printed(-0.01)),
        ("printed", "fast"),
        ("median", lambda median: median + 0.001),
    ):
        path = edit_json(study_record(tmp_path), _set(("article_values", index, key), change))
        assert "article value" in faults(cli, path)


def test_a_bare_summary_is_checked_against_itself(cli, tmp_path):
    for key, message in (
        ("p10", "p10 ... order"),
        ("median", "dag_stream/dag_graph ... 1.3 ... timings"),
    ):
        path = edit_json(study_record(tmp_path), _set((*_GAIN, key), 1.3))
        assert mentions(faults(cli, path), message)


def test_a_record_cannot_launder_what_failed(cli, run, tmp_path):
    (run / GRAPH).unlink()
    cli("verify", run, "--out", "record.json")
    assert str(tmp_path) not in (tmp_path / "record.json").read_text()
    assert mentions(faults(cli, "record.json"), "verification ... failed")
    path = edit_json(study_record(tmp_path), _set(("ragged_group_elements",), 1))
    assert mentions(faults(cli, path), "ragged_group_elements ... 1 ... 65536")
    path = edit_json(path, _set(_GAIN, lambda gain: gain | {"low": 5, "high": 9}))
    assert mentions(faults(cli, path), "dag_stream/dag_graph ... interval ... verdict")


@pytest.mark.parametrize(
    "path", [("environment", "l2_bytes"), ("cases", CASE, "bytes_moved"), (*_TIMINGS, "samples")]
)
@pytest.mark.parametrize("value", [-1, 10**30])
def test_impossible_counts_are_refused(cli, run, path, value):
    edit_json(run / "summary.json", _set(path, value))
    outcome = cli("report", run)
    assert (outcome.code, path[-1] in outcome.err) == (2, True)


def test_an_empty_summary_does_not_pass(cli, tmp_path):
    (tmp_path / "empty.json").write_text('{"run_id": "x", "timing_cases": {}}')
    assert mentions(faults(cli, "empty.json"), "empty.json ... nothing")


@pytest.mark.parametrize("command", ["show", "figures", "report", "verify", "diff"])
def test_every_reader_names_a_bad_summary(cli, run, command):
    arguments = [command, H100_RUN, run] if command == "diff" else [command, run]
    summary = run / "summary.json"
    text = summary.read_text()
    for damaged, code, message in (
        (text.replace('"sms": 132', '"sms": 133'), 1, "changed"),
        (text[:5000], 2, "truncated"),
        (text.replace('"format_version": 1', '"format_version": 3'), 2, "version ... 3"),
    ):
        summary.write_text(damaged)
        outcome = cli(*arguments)
        assert outcome.code == code
        # A fault goes into records and pages, so it names the file within its run.
        named = summary.name if code == 1 and command in ("verify", "report") else summary
        assert mentions(outcome.out + outcome.err, f"{named} ... {message}")


@pytest.mark.parametrize("name", ["summary.json", "manifest.json", SAMPLES])
@pytest.mark.parametrize("command", ["verify", "report"])
def test_no_output_replaces_evidence(cli, run, command, name):
    before = (run / name).read_bytes()
    assert cli(command, run, "--out", run / name).code == 2
    assert (run / name).read_bytes() == before
