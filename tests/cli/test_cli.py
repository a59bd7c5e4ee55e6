import csv
import io
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, assert_manifest_matches, mentions, study_record

from bench.measure.case_files import select_cases, study_cases
from bench.paths import RESULTS
from bench.records.saved_run import SavedRun

CPU = ("run", "--device", "cpu")


def test_the_main_command_on_the_emulator(cli, tmp_path):
    outcome = cli(*CPU, "--case", "dag-128-0-ragged")
    assert outcome.code == 0
    lines = outcome.out.splitlines()
    assert "no timings" in lines[0]
    assert max(map(len, lines)) <= 80
    assert len(lines + outcome.err.splitlines()) <= 40
    own, _, recorded = outcome.out.partition("Not measured here")
    assert "µs" not in own
    h100, study = (SavedRun(RESULTS / name).summary for name in ("h100", "reference"))
    assert (h100.run_id in recorded, study.run_id in recorded) == (True, False)
    time = h100.timing_cases["dag-128-0-ragged"].median("dataflow_graph", "gated_us")
    assert recorded.index(f"{time:.2f}") < recorded.index("pipelined_pdl")

    (folder,) = (tmp_path / "results").iterdir()
    assert study.run_id in cli("show", folder, "--details").out
    summary = json.loads((folder / "summary.json").read_text())
    assert (summary["run_id"], summary["emulated"]) == (folder.name, True)
    assert summary["timing_cases"] == {}
    assert {(trace["tasks"], trace["span_us"]) for trace in summary["traces"]} == {(2176, None)}
    assert summary["saved_validation"] == {
        "output_checks": 2 * 8 + 6,
        "intermediate_checks": 3 * (5 * 4 + 2),
        "trace_checks": 6,
        "timing_records": 0,
    }
    assert {path.name for path in (folder / "traces/dag-128-0-ragged").iterdir()} == {
        f"{variant}_graph_2_trace.csv"
        for variant in ("separate", "phased", "dag", "pipelined", "pipelined_pdl", "dataflow")
    }
    assert_manifest_matches(folder)
    assert str(tmp_path) not in json.dumps(summary)
    assert cli("show", folder).out.splitlines() == lines[:-5]


def test_json_is_alone_on_standard_output(cli, tmp_path):
    outcome = cli(*CPU, "--case", "row-7-781-balanced", "--json", "--out", "run", "--keep-arrays")
    assert json.loads(outcome.out) == json.loads((tmp_path / "run/summary.json").read_text())
    assert "no timings" in outcome.err.splitlines()[0]
    arrays = np.load(tmp_path / "run/arrays/row-7-781-balanced.npz")
    assert {name: arrays[name].shape for name in arrays} == dict.fromkeys(
        ["input", "staged", "fused", "tuned"], (7, 781)
    )


def test_a_variant_selects_its_cases_and_keeps_the_floors(cli):
    cases = ("--case", "row-1-128-*", "--case", "dag-1-0-balanced")
    outcome = cli(*CPU, *cases, "--variant", "fused", "--json")
    summary = json.loads(outcome.out)
    assert mentions(outcome.err, "left out ... dag-1-0-balanced")
    assert summary["graph_nodes"] == {"row-1-128-balanced": {"fused": 1, "copy": 1, "empty": 1}}


def test_large_traces_are_checked_but_saved_only_on_request(cli, tmp_path):
    (tmp_path / "many.toml").write_text('[[case]]\nname="m"\nfamily="dag"\nrows=129\ncols=2')
    arguments = (*CPU, "--case", "many.toml", "--variant", "dataflow", "--json")
    summary = json.loads(cli(*arguments, "--out", "default").out)
    assert [trace["saved"] for trace in summary["traces"]] == [False]
    assert not (tmp_path / "default/traces").exists()
    cli(*arguments, "--out", "all", "--traces", "all")
    assert len(list((tmp_path / "all/traces/m").iterdir())) == 1


def test_the_seed_decides_an_emulated_run(cli, tmp_path):
    def trace(out, seed):
        cli(*CPU, "--case", "dag-2-0-balanced", "--variant", "dag", "--seed", seed, "--out", out)
        return (tmp_path / out / "traces/dag-2-0-balanced/dag_graph_2_trace.csv").read_text()

    assert trace("a", 1) == trace("b", 1) != trace("c", 2)


def test_globs_and_repeats():
    chosen = select_cases(["dag-128-*d", "dag-128-0-ragged", "row-9-9-balanced"])
    assert [case.name for case in chosen] == [
        "dag-128-0-balanced",
        "dag-128-0-ragged",
        "row-9-9-balanced",
    ]


def test_all_is_the_studys_twelve():
    reference = json.loads((RESULTS / "reference/summary.json").read_text())
    assert [case.name for case in study_cases()] == list(reference["timing_cases"])
    assert len(study_cases()) == 12


def test_list(cli):
    listed = json.loads(cli("list", "--json").out)
    text = cli("list").out
    assert all(entry["name"] in text for entry in listed["cases"] + listed["variants"])
    assert {"tuned", "dataflow"} < {variant["name"] for variant in listed["variants"]}


def test_show_reads_a_summary_with_only_the_studys_keys(cli, tmp_path):
    study_record(tmp_path).rename(tmp_path / "record")
    text = " ".join(cli("show", "record", "--details").out.split())
    assert text.startswith("GPU not recorded, 2026-10-19")
    assert "separate 17.50 15.37 1.13x 9.89" in text
    lines = csv.DictReader(io.StringIO(cli("show", "record", "--csv").out))
    medians = {(line["case"], line["variant"], line["metric"]): line["median"] for line in lines}
    assert medians["dag-128-0-ragged", "dag_graph", "host_single_us"] == "1027.87"


@pytest.mark.slow
def test_reading_results_imports_no_cuda_and_emulating_only_the_compiler(tmp_path):
    def exit_code(blocked, *arguments):
        program = f"import sys; sys.modules.update(dict.fromkeys({blocked})); "
        program += f"sys.path.insert(0, {str(ROOT)!r}); import bench.__main__"
        return subprocess.run([sys.executable, "-c", program, *arguments], cwd=tmp_path).returncode

    for_a_gpu = ["cupy", "numba", "pynvml"]
    assert exit_code(for_a_gpu, *CPU, "--case", "dag-1-0-balanced", "--out", "r") == 0
    readers = [[command, "r"] for command in ("show", "verify", "figures", "report")]
    for arguments in (["list"], ["diff", "results/reference", "results/reference"], *readers):
        assert exit_code(["cuda", *for_a_gpu], *arguments) == 0


def test_a_closed_pipe_or_an_ascii_terminal_is_not_a_failed_check():
    command = [sys.executable, "-m", "bench", "show", RESULTS / "reference"]
    reader, writer = os.pipe()
    os.close(reader)
    assert subprocess.run(command, cwd=ROOT, stdout=writer).returncode == -signal.SIGPIPE
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert subprocess.run(command, cwd=ROOT, env=ascii_only, capture_output=True).returncode == 0


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("pro", "profile"),
        ("run --case dag-128-0-r", "dag-128-0-ragged"),
        ("run --variant data", "dataflow"),
    ],
)
def test_shell_completion(words, offered):
    asked = {"COMP_WORDS": f"launchbench {words}", "COMP_CWORD": str(len(words.split()))}
    program = "import sys; from bench.cli.app import main; sys.argv = ['launchbench']; main()"
    environment = os.environ | asked | {"_LAUNCHBENCH_COMPLETE": "complete_bash"}
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert offered in done.stdout.split()


@pytest.mark.slow_except("--help|run")
@pytest.mark.parametrize(
    "words",
    [
        "--version",
        "--help",
        "list",
        "run --case row-1-8-balanced --variant x",
        "run",
        "run --case x",
        "tune --case x",
        "profile --case x",
        "compare x",
        "show x",
        "verify x",
        "diff x y",
        "explain x",
        "figures x",
        "report x",
    ],
)
def test_help_and_usage_errors_do_not_wait_for_numpy(words):
    command = [sys.executable, "-X", "importtime", "-m", "bench", *words.split()]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, " numpy\n" in done.stderr) == (0 if words[0] in "-l" else 2, False)
