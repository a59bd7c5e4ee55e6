"""Finished cases survive whatever stops a run, and no run is overwritten."""

import errno
import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, assert_manifest_matches, edit_json, mentions

from bench.devices.emulator.device import Emulator
from bench.records import folder

NAMES = ["row-2-8-balanced", "dag-1-0-balanced", "row-3-8-balanced"]
RUN = ["run", "--device", "cpu", *(word for name in NAMES for word in ("--case", name))]


def finished(run):
    return list(json.loads((run / "summary.json").read_text())["cases"])


def contents(run):
    return {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


def test_ctrl_c_keeps_finished_cases_and_resume_does_the_rest(cli, interrupted, tmp_path):
    outcome = interrupted(*RUN, "--seed", 7, "--keep-arrays")
    (run,) = (tmp_path / "results").iterdir()
    assert outcome.code == 130
    assert f"--resume --out results/{run.name}" in outcome.err
    assert finished(run) == NAMES[:1]
    assert_manifest_matches(run)
    assert "Unfinished: dag-1-0-balanced, row-3-8-balanced" in cli("show", run).out

    first_case = (run / f"arrays/{NAMES[0]}.npz").stat().st_mtime_ns
    resumed = json.loads(cli("run", "--resume", "--json").out)
    assert finished(run) == NAMES
    assert (run / f"arrays/{NAMES[0]}.npz").stat().st_mtime_ns == first_case
    assert_manifest_matches(run)
    whole = json.loads(cli(*RUN, "--seed", 7, "--keep-arrays", "--json", "--out", "whole").out)
    for key in ("settings", "cases", "saved_validation"):
        assert resumed[key] == whole[key]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (["--seed", 1], "seed ... 0 ... 1"),
        (["--variant", "copy"], "variants ... copy"),
        (["--variant", "tuned"], "cases ... dag-1-0-balanced"),  # which has no such variant
        (["--case", "row-9-9-balanced"], "cases ... row-9-9-balanced"),
    ],
)
def test_resume_refuses_other_settings(cli, interrupted, tmp_path, change, message):
    interrupted(*RUN, "--out", "run")
    before = contents(tmp_path / "run")
    outcome = cli(*RUN, *change, "--out", "run", "--resume")
    assert (outcome.code, contents(tmp_path / "run")) == (2, before)
    assert mentions(outcome.err, message)


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_text("changed")])
def test_resume_does_not_vouch_for_damaged_files(cli, interrupted, tmp_path, damage):
    interrupted(*RUN, "--out", "run")
    damage(tmp_path / f"run/graphs/{NAMES[0]}/fused.dot")
    outcome = cli("run", "--out", "run", "--resume")
    assert (outcome.code, mentions(outcome.err, "fused.dot ... changed")) == (2, True)


@pytest.mark.parametrize("has_manifest", [True, False])
def test_resume_does_not_vouch_for_an_edited_summary(cli, interrupted, tmp_path, has_manifest):
    interrupted(*RUN, "--out", "run")
    edit_json(tmp_path / "run/summary.json", lambda summary: summary.update(run_id="edited"))
    if not has_manifest:
        (tmp_path / "run/manifest.json").unlink()
    before = contents(tmp_path / "run")
    outcome = cli("run", "--out", "run", "--resume")
    assert (outcome.code, mentions(outcome.err, "summary.json ... manifest")) == (2, True)
    assert contents(tmp_path / "run") == before


@pytest.mark.parametrize(
    ("file", "right", "code"), [("reduce.cuh", "struct Max", 2), ("chain.cu", "int link", 0)]
)
def test_resume_refuses_other_kernels_of_its_own(
    cli, interrupted, monkeypatch, plant, file, right, code
):
    interrupted(*RUN, "--out", "run")
    changed = Emulator(plant(file, right, right.replace(" ", "  ")))
    monkeypatch.setattr("bench.devices.selection.open_device", lambda *_: changed)
    assert cli("run", "--out", "run", "--resume").code == code


def test_resume_needs_the_same_case_file(cli, interrupted, tmp_path):
    text = '[[case]]\nname="a"\nrow_lengths=[1]\n[[case]]\nname="b"\nrow_lengths=[{}]'
    (tmp_path / "own.toml").write_text(text.format(2))
    arguments = ("run", "--device", "cpu", "--case", "own.toml", "--out", "run")
    interrupted(*arguments)
    assert mentions(cli("run", "--resume", "--out", "run").err, "same --case")
    (tmp_path / "own.toml").write_text(text.format(3))
    assert mentions(cli(*arguments, "--resume").err, "case b ... shape")
    (tmp_path / "own.toml").write_text(text.format(2))
    assert cli(*arguments, "--resume").code == 0
    assert finished(tmp_path / "run") == ["a", "b"]


def test_a_full_disk_leaves_the_folder_as_it_was(cli, tmp_path, monkeypatch):
    write = folder._write_durably

    def write_until_full(path, data):
        write(path, data)
        if data.startswith(b"kind,row"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(folder, "_write_durably", write_until_full)
        outcome = cli(*RUN, "--out", "run")
    assert outcome.code == 3
    assert "No space left on device" in outcome.err
    assert mentions(outcome.err, "1 of 3 ... saved")
    assert_manifest_matches(tmp_path / "run")
    assert cli(*RUN, "--out", "run", "--resume").code == 0
    assert finished(tmp_path / "run") == NAMES


KILL_AT_A_RENAME = """
import os, pathlib, sys
left, replace = int(sys.argv.pop(1)), pathlib.Path.replace
def replace_or_die(self, target):
    global left
    left -= ".staging" in self.parts
    return os._exit(9) if left == 0 else replace(self, target)
pathlib.Path.replace = replace_or_die
import bench.__main__
"""


# Two renames start the run. The first case has five graphs, then the summary, then the manifest.
@pytest.mark.slow_except("5-0")
@pytest.mark.parametrize(("rename", "cases"), [(2, 0), (5, 0), (8, 0), (9, 1), (20, 1)])
def test_a_kill_at_any_point_can_be_resumed(cli, tmp_path, rename, cases):
    command = [sys.executable, "-c", KILL_AT_A_RENAME, str(rename), *RUN, "--out", tmp_path / "run"]
    assert subprocess.run(command, cwd=ROOT, capture_output=True).returncode == 9
    assert finished(tmp_path / "run") == NAMES[:cases]
    assert cli("show", "run").code == 0
    assert cli("run", "--resume", "--out", "run").code == 0
    assert finished(tmp_path / "run") == NAMES
    assert_manifest_matches(tmp_path / "run")


def test_an_existing_run_is_never_overwritten(cli, tmp_path):
    cli(*RUN, "--out", "run")
    before = contents(tmp_path / "run")
    outcome = cli(*RUN, "--out", "run")
    assert (outcome.code, contents(tmp_path / "run")) == (2, before)
    assert mentions(outcome.err, "--out ... --resume")


def test_other_peoples_files_are_left_alone(cli, tmp_path):
    (tmp_path / "manifest.json").write_text("mine")
    assert mentions(cli(*RUN, "--out", ".").err, "empty")
    assert cli(*RUN, "--out", "manifest.json").code == 2
    assert (tmp_path / "manifest.json").read_text() == "mine"


def test_two_runs_cannot_share_a_folder(cli, tmp_path):
    (tmp_path / "run").mkdir()
    other_run = os.open(tmp_path / "run", os.O_RDONLY)
    fcntl.flock(other_run, fcntl.LOCK_EX)
    assert mentions(cli(*RUN, "--out", "run").err, "another run")
    os.close(other_run)


def test_runs_in_the_same_second_get_their_own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder.default_folder("now").mkdir(parents=True)
    assert folder.default_folder("now").name == "now-2"
