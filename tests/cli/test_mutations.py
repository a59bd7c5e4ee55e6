"""Every format that we read, damaged at random: no traceback, and no false all-clear."""

import json
import os
import random
import re
import shutil
import sqlite3
import tomllib
from contextlib import closing, suppress

import pytest
from helpers import ROOT, reseal
from programs import export, loop, trace
from sweep_helpers import two_kernels
from test_counter_files import SHAPES

import bench

STORED = ROOT / "tests/format-1"
TRIES = int(os.environ.get("LAUNCHBENCH_MUTATIONS", 40))
SEED = int(os.environ.get("LAUNCHBENCH_SEED", 0))
ODD_TEXT = [
    "",
    "0",
    "-1",
    "1e999",
    "nan",
    "9" * 400,
    "\0",
    '"',
    "../x",
    "/",
    "é\u202e",
    "\n",
    "[",
    "%s",
]
ODD_VALUES = [
    None,
    0,
    -1,
    1,
    1e-300,
    1e300,
    2**70,
    "",
    "../../x",
    "\0",
    "\ud800",
    [],
    {},
    [0],
    True,
]
# These two check nothing that a file holds. Only a case can be too large for the machine.
EXIT_CODES = {"explain": (0, 2), "run": (0, 2, 3)}
_TOKEN = re.compile(r"[\w.-]+")


def damaged_text(text, draw):
    for _ in range(draw.randint(1, 3)):
        tokens, lines = list(_TOKEN.finditer(text)), text.splitlines(keepends=True)
        if not tokens:
            break
        token, line = draw.choice(tokens), draw.randrange(len(lines))
        text = draw.choice(
            [
                text[: token.start()] + draw.choice(ODD_TEXT) + text[token.end() :],
                text[: token.start()] + draw.choice(tokens)[0] + text[token.end() :],
                text[: draw.randrange(len(text))],
                "".join(lines[:line] + lines[line + 1 :]),
                "".join(lines[: line + 1] + lines[line:]),
            ]
        )
    return text


def damaged_json(text, draw):
    """It stays JSON, so that the damage gets past the parser."""
    document = json.loads(text)
    for _ in range(draw.randint(1, 3)):
        parent, key, node = None, None, document
        while isinstance(node, dict | list) and node and (parent is None or draw.random() < 0.85):
            parent, key = (
                node,
                draw.choice(list(node) if isinstance(node, dict) else range(len(node))),
            )
            node = parent[key]
        if parent is None:
            break
        action = draw.random()
        if action < 0.3:
            del parent[key]
        elif action < 0.4 and isinstance(parent, dict):
            parent[draw.choice(["x", "x_graph", "a/b", *parent])] = parent.pop(key)
        else:
            parent[key] = json.loads(json.dumps(draw.choice(ODD_VALUES)))
    return json.dumps(document)


def checked(cli, *command):
    """The outcome, once it is seen to be a result, a failed check or a refusal."""
    outcome = cli(*command)
    assert outcome.code in EXIT_CODES.get(command[0], (0, 1, 2)), outcome
    if outcome.code >= 2:
        assert outcome.err
    elif outcome.code == 0 and "--json" in command:
        json.loads(outcome.out, parse_constant=pytest.fail)  # it has no NaN or Infinity
    else:
        assert outcome.out or outcome.err
    return outcome


def is_malformed(path):
    try:
        {".json": json.loads, ".toml": tomllib.loads}.get(path.suffix, str)(path.read_text())
    except ValueError:
        return True
    return False


def damaged(path, tries=TRIES):
    """Yields once for each damage that the file holds, and at the end makes it whole again."""
    whole = path.read_text()
    for number in range(tries):
        draw = random.Random(f"{SEED} {path.name} {number}")
        is_structured = path.suffix == ".json" and draw.random() < 0.85
        text = (damaged_json if is_structured else damaged_text)(whole, draw)
        if text != whole:
            path.write_text(text)
            yield
    path.write_text(whole)


def exit_codes(cli, path, commands, tries=TRIES, seal=lambda: None):
    """Yields the commands' exit codes for each damage. The whole file must pass them all."""
    assert [checked(cli, *command).code for command in commands] == len(commands) * [0]
    for _ in damaged(path, tries):
        seal()
        codes = [checked(cli, *command).code for command in commands]
        assert not (is_malformed(path) and 0 in codes), path.read_text()
        yield codes
    seal()


@pytest.fixture
def no_processes(monkeypatch):
    """Draws each figure here, and encodes none, which is most of the time and none of the risk."""

    def drawn(drawings, *kinds):
        return [{f"{each.name}.svg": bytes(bool(each.draw()))} for each in drawings]

    monkeypatch.setattr("bench.publish.report.page.encode_all", drawn)


@pytest.fixture(params=["softmax", "chain", "user"])
def run(request, tmp_path):
    return shutil.copytree(STORED / request.param, tmp_path / request.param)


@pytest.fixture
def counters(tmp_path):
    return shutil.copytree(STORED / "counters", tmp_path / "counters")


def medians_in(run):
    cases = json.loads((run / "summary.json").read_text())["timing_cases"]
    return {
        (case, series, metric): spread["median"]
        for case, timings in cases.items()
        for series, metrics in timings["timing_variants"].items()
        for metric, spread in metrics.items()
    }


def assert_readers_agree(cli, run, whole):
    """On damage to the summary that the manifest vouches for. No changed time may be verified."""
    commands = [("show", run, "--details"), ("show", run, "--csv"), ("verify", run)]
    commands.append(("diff", whole, run))
    right, verified = medians_in(run), []
    for shown, as_csv, verify, diff in exit_codes(
        cli, run / "summary.json", commands, seal=lambda: reseal(run)
    ):
        assert (shown == 2) == (as_csv == 2) == (verify == 2)
        assert diff == 2 or shown != 2
        assert verify or medians_in(run) == right
        verified.append(verify == 0)
    assert not all(verified)


def assert_report_agrees(cli, run, path, seal):
    for report, verify in exit_codes(
        cli, path, [("report", run), ("verify", run)], TRIES // 4, seal
    ):
        assert report == verify


@pytest.mark.slow_except("softmax")
def test_a_summary(cli, run):
    assert_readers_agree(cli, run, STORED / run.name)


def test_a_record_of_counters(cli, counters):
    commands = [("profile", "--from", counters, option) for option in ("--details", "--json")]
    found = list(exit_codes(cli, counters / "replay_jobs.json", [*commands, ("verify", counters)]))
    assert all(len({code == 2 for code in codes}) == 1 for codes in found)
    assert any(verify for *_, verify in found)


@pytest.mark.slow_except("user")
@pytest.mark.parametrize("name", ["softmax", "chain", "user", "counters"])
def test_a_report_agrees_with_verify(cli, tmp_path, no_processes, name):
    run = shutil.copytree(STORED / name, tmp_path / name)
    if name == "counters":
        assert_report_agrees(cli, run, run / "replay_jobs.json", lambda: None)
    else:
        assert_report_agrees(cli, run, run / "summary.json", lambda: reseal(run))


def one_raw_file_of_each_kind(run):
    paths = (path for path in sorted(run.glob("*/**/*.*")) if path.suffix != ".npz")
    return {(path.relative_to(run).parts[0], path.suffix): path for path in paths}.values()


@pytest.mark.slow
def test_a_runs_raw_files(cli, run):
    for path in one_raw_file_of_each_kind(run):
        for _ in damaged(path, TRIES // 4):
            assert checked(cli, "verify", run).code == 1
            manifest = (run / "manifest.json").read_bytes()
            # Now only reading the file can find the damage, and some damage is harmless.
            reseal(run)
            assert checked(cli, "verify", run).code in (0, 1)
            checked(cli, "diff", STORED / run.name, run)
            (run / "manifest.json").write_bytes(manifest)


def test_the_raw_files_of_counters(cli, counters):
    commands = [("verify", counters), ("profile", "--from", counters, "--json")]
    for path in one_raw_file_of_each_kind(counters):
        for _ in damaged(path, TRIES // 4):
            assert [checked(cli, *command).code for command in commands] == [1, 0]


def test_a_manifest(cli, run):
    manifest = run / "manifest.json"
    whole = json.loads(manifest.read_text())
    evidence = {(name, sha256) for name, sha256 in whole.items() if not name.endswith(".npz")}
    for _ in damaged(manifest, TRIES // 4):
        checked(cli, "show", run, "--details")
        if checked(cli, "verify", run).code == 0:
            assert json.loads(manifest.read_text()).items() >= evidence


@pytest.mark.slow
def test_a_sweep(cli, toy, no_processes):
    def make(n, kind):
        step = two_kernels(1024 // n)
        return bench.Point({"a": step, "b": lambda: step.x * 2 + 2}, inputs=step.x)

    whole = bench.sweep(make, n=[0, 1, 1024], kind=["k"], rounds=6).save("whole")
    run = shutil.copytree(whole, whole.with_name("run"))
    assert_readers_agree(cli, run, whole)
    assert_report_agrees(cli, run, run / "summary.json", lambda: reseal(run))


def test_a_case_file(cli, tmp_path, monkeypatch):
    for step in ("cli.running.run_suite", "measure.suite.require_success"):
        monkeypatch.setattr(f"bench.{step}", lambda *_: None)
    (tmp_path / "own.toml").write_text(
        '[[case]]\nname = "row-2-8-balanced"\n[[case]]\nname = "chain-4-0-fork2"\n[[case]]\n'
        'name = "a"\nfamily = "dag"\nrow_lengths = [1, 3]\n[[case]]\nname = "b-bf16"\nrows = 2\n'
        "cols = 3\n"
    )
    command = ("run", "--device", "cpu", "--case", "own.toml")
    assert [2] in list(exit_codes(cli, tmp_path / "own.toml", [command]))


@pytest.mark.slow
def test_an_article(cli, tmp_path):
    (article := tmp_path / "article.md").write_text(
        "# Title\n\nIt takes **6.6**<!-- chain-1-0-line native_graph host_single_us p90 --> µs,\n"
        "1.00x<!-- chain-2-0-line native_stream/native_graph gated_us --> as fast. Then 12 µs.\n\n"
        "| a | µs |\n|---|--:|\n| b | 7.0<!-- chain-1-0-line life capture_us --> |\n"
        "![figure](figures/a.png) `3<!-- reference:row-1-128-balanced fused bandwidth -->`\n"
    )
    verify = ("verify", STORED / "chain", "--article", "article.md")
    found = list(exit_codes(cli, article, [verify, (*verify, "--update"), verify]))
    # An update passes exactly when it leaves an article that passes.
    assert all(update == after for _, update, after in found)
    assert {before for before, *_ in found} >= {0, 1}


@pytest.mark.slow_except("text|raw")
@pytest.mark.parametrize("shape", SHAPES)
def test_nsight_computes_output(cli, tmp_path, shape):
    (tmp_path / "out.txt").write_text(SHAPES[shape]("de"))
    commands = [("profile", "--from", "out.txt", option) for option in ("--details", "--json")]
    assert set(map(tuple, exit_codes(cli, tmp_path / "out.txt", commands))) == {(0, 0), (2, 2)}


def test_a_pytorch_trace(cli, tmp_path):
    path = trace(tmp_path / "trace.json", loop([("a", 2), ("b", 3), ("c", 2)], 6))
    assert [2] in list(exit_codes(cli, path, [("explain", path)]))


def test_an_nsight_systems_export(cli, tmp_path):
    whole = export(tmp_path / "whole.sqlite", loop([("a", 2), ("b", 3), ("c", 2)], 6))
    assert checked(cli, "explain", whole).code == 0
    for number in range(TRIES):
        draw = random.Random(f"{SEED} {number}")
        path = shutil.copy(whole, tmp_path / "export.sqlite")
        with closing(sqlite3.connect(path)) as database, database, suppress(sqlite3.Error):
            (table,) = draw.choice(database.execute("SELECT name FROM sqlite_master").fetchall())
            column = draw.choice(database.execute(f"PRAGMA table_info({table})").fetchall())[1]
            value = draw.choice([None, -1, 0, 2**63 - 1, -(2**63), 1.5, "text", b"\xff"])
            database.execute(f'UPDATE {table} SET "{column}" = ? WHERE rowid % 3 = 1', [value])
        checked(cli, "explain", path)
