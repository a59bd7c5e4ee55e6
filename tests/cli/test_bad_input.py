"""Each mistake gets one message, the right exit code, and leaves no run folder."""

import json
import os
import shutil

import ml_dtypes
import numpy as np
import pytest
from helpers import ROOT

SMALL = "row-2-8-balanced"


def refused(cli, tmp_path, *arguments, code=2):
    outcome = cli("run", "--device", "cpu", *arguments)
    assert (outcome.code, outcome.out) == (code, "")
    assert not (tmp_path / "results").exists()
    return outcome.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Say which cases"),
        ("--case dag-128-0-raged", "Did you mean 'dag-128-0-ragged'?"),
        ("--case DAG-512-0-BALANCED", "Did you mean 'dag-512-0-balanced'?"),
        ("--case row-0-8-balanced", "row-ROWS-COLS-balanced"),
        ("--case nothing*", "Unknown case 'nothing*'"),
        ("--case missing.toml", "missing.toml: No such file"),
        (f"--case {SMALL} --variant tunned", "Did you mean 'tuned'?"),
        (f"--case {SMALL} --variant dataflow", "No case given has a variant dataflow"),
        (f"--case {SMALL} --rounds 0", "--rounds"),
        (f"--case {SMALL} --seed -1", "--seed"),
        (f"--case {SMALL} --device gpu", "--device takes auto, cpu or a GPU's number"),
        ("--case row-1-99999999999-balanced", "the limit is 1,073,741,824"),
        ("--case row-2-8-balanced-fp8", "-fp16 or -bf16"),
        ("--case dag-9999999-0-zipf", "elements in a row, and the limit is"),
        (f"--case {SMALL} --out {300 * 'x'}", "File name too long"),
        ("--resume", "no unfinished run"),
    ],
)
def test_bad_usage(cli, tmp_path, arguments, message):
    assert message in refused(cli, tmp_path, *arguments.split())


def test_a_case_too_large_for_the_device_is_refused_before_any_other_runs(cli, tmp_path):
    cases = ("--case", SMALL, "--case", "row-60000-1000000-balanced")
    assert "is too large: it needs about" in refused(cli, tmp_path, *cases, code=3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no [[case]] table"),
        ("[[case]\n", "line 1"),
        ('[case]\nname = "a"', "Expected `array`"),
        ('[[case]]\nname = "a"\nrow_length = [1]', "unknown field `row_length`"),
        ('[[case]]\nname = "a"', "needs `rows` and `cols`, or `row_lengths`"),
        ('[[case]]\nname = "a"\nrows = 2', "needs both"),
        ('[[case]]\nname = "a"\nrows = 2\ncols = 1.5', "$.cols"),
        ('[[case]]\nname = "a"\nrow_lengths = []', "has no rows"),
        (
            '[[case]]\nname = "a"\nrow_lengths = [4, 0]',
            "row 1 (counting from 0) of case a is empty",
        ),
        ('[[case]]\nname = "a"\nfamily = "row"\nrow_lengths = [4]', 'goes with family = "dag"'),
        ('[[case]]\nname = "../a"\nrow_lengths = [4]', "cannot name a case"),
        ('[[case]]\nname = "=SUM(A1)"\nrow_lengths = [4]', "cannot name a case"),
        (f'[[case]]\nname = "{SMALL}"\nrows = 3\ncols = 8', "contradict its name"),
        (
            '[[case]]\nname = "a"\nrow_lengths = [4]\n[[case]]\nname = "A"\nrow_lengths = [5]',
            "Two different cases",
        ),
    ],
)
def test_malformed_case_files(cli, tmp_path, text, message):
    (tmp_path / "cases.toml").write_text(text)
    assert message in refused(cli, tmp_path, "--case", "cases.toml")


def with_input(tmp_path, values):
    (tmp_path / "suite").mkdir(exist_ok=True)
    (tmp_path / "suite/cases.toml").write_text(f'[[case]]\nname = "{SMALL}"\ninput = "x.npy"\n')
    np.save(tmp_path / "suite/x.npy", values)
    return "--case", "suite/cases.toml"


def spoiled(where, value):
    values = np.zeros((2, 8))
    values[where] = value
    return values


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.zeros((8, 2)), "its shape is (8, 2), not (2, 8) or (16,)"),
        (spoiled((1, 3), np.nan), "row 1, column 3 (counting from 0) is nan"),
        (spoiled((0, 7), np.inf), "row 0, column 7 (counting from 0) is inf"),
        (spoiled((1, 0), 1e300), "row 1, column 0 (counting from 0) is 1e+300"),
        (spoiled(1, -np.inf), "row 1 (counting from 0) is wholly masked"),
        (np.zeros((2, 8), ml_dtypes.bfloat16), "end the case's name with -bf16"),
        (np.zeros((2, 8), complex), "not real numbers"),
        (np.zeros((2, 8), object), "not a whole .npy file of numbers"),
    ],
)
def test_unusable_inputs(cli, tmp_path, values, message):
    assert message in refused(cli, tmp_path, *with_input(tmp_path, values))


@pytest.mark.parametrize("length", [0, 5, 60, 140])
def test_a_truncated_input(cli, tmp_path, length):
    arguments = with_input(tmp_path, np.zeros((2, 8)))
    path = tmp_path / "suite/x.npy"
    path.write_bytes(path.read_bytes()[:length])
    assert "not a whole .npy file" in refused(cli, tmp_path, *arguments)


@pytest.mark.parametrize(
    "save",
    [np.asfortranarray, np.ravel, np.float16, np.int64, lambda values: values.astype(">f8")],
)
def test_an_input_gives_the_same_however_it_was_saved(cli, tmp_path, save):
    values = np.arange(16, dtype=np.float32).reshape(2, 8)
    arguments = (*with_input(tmp_path, save(values)), "--keep-arrays", "--out", "run")
    assert cli("run", "--device", "cpu", *arguments).code == 0
    kept = np.load(tmp_path / f"run/arrays/{SMALL}.npz")
    assert kept["input"].tolist() == values.tolist()


def test_an_input_beyond_its_half_type(cli, tmp_path):
    (tmp_path / "half.toml").write_text('[[case]]\nname="a-fp16"\nrows=2\ncols=8\ninput="x.npy"')
    np.save(tmp_path / "x.npy", spoiled((1, 2), 70_000))
    assert "is 70000.0. NaN, +inf and values beyond fp16" in refused(
        cli, tmp_path, "--case", "half.toml"
    )


def test_a_bfloat16_file_is_read_as_such(cli, tmp_path):
    (tmp_path / "half.toml").write_text('[[case]]\nname="a-bf16"\nrows=1\ncols=2\ninput="x.npy"')
    np.save(tmp_path / "x.npy", np.array([1.5, -3], ml_dtypes.bfloat16))
    cli("run", "--device", "cpu", "--case", "half.toml", "--keep-arrays", "--out", "run")
    assert np.load(tmp_path / "run/arrays/a-bf16.npz")["input"].tolist() == [[1.5, -3]]
    np.save(tmp_path / "x.npy", np.array([1.5, -3], ml_dtypes.bfloat16).view(np.uint16))
    assert "numbers or bit patterns" in refused(cli, tmp_path, "--case", "half.toml")


def test_a_case_file_from_windows(cli, tmp_path):
    text = '[[case]]\r\nname = "größe"\r\nrow_lengths = [3, 1_025,]\r\n'
    (tmp_path / "Cases.TOML").write_bytes(text.encode("utf-8-sig"))
    outcome = cli("run", "--device", "cpu", "--case", "Cases.TOML", "--json")
    assert json.loads(outcome.out)["cases"]["größe"]["row_lengths"] == [3, 1025]
    (tmp_path / "Cases.TOML").write_bytes(text.encode("utf-16"))
    assert "Save it as UTF-8" in cli("run", "--case", "Cases.TOML").err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"run_id": "x", "timing_ca', "not a run's summary"),
        ('{"run_id": "x"}', "missing required field `timing_cases`"),
        ('{"format_version": 99, "timing_cases": 1}', "format version 99"),
        ('{"run_id": "x", "timing_cases": {"=1+1": {}}}', "not a run's summary"),
    ],
)
def test_show_names_a_damaged_summary(cli, tmp_path, text, message):
    (tmp_path / "old.json").write_text(text)
    outcome = cli("show", "old.json")
    assert outcome.code == 2
    assert "old.json" in outcome.err
    assert message in outcome.err


def test_pipes_and_devices_are_refused_at_once(cli, tmp_path):
    for name in ("p.toml", "p.npy", "p.md", "p.json"):
        os.mkfifo(tmp_path / name)
    (tmp_path / "own.toml").write_text(f'[[case]]\nname = "{SMALL}"\ninput = "p.npy"')
    for arguments in (
        ("run", "--case", "p.toml"),
        ("run", "--case", "own.toml", "--device", "cpu"),
        ("verify", "results/reference", "--article", "p.md"),
        *(("show", "p.json"), ("show", "/dev/zero"), ("explain", "/dev/zero")),
    ):
        outcome = cli(*arguments)
        assert (outcome.code, "a pipe or a device" in outcome.err) == (2, True)


def test_no_file_leads_outside_its_folder(cli, tmp_path):
    run = shutil.copytree(ROOT / "tests/format-1/user", tmp_path / "run")
    (tmp_path / "notes.txt").write_text("{}")
    (run / "own.toml").write_text(f'[[case]]\nname = "{SMALL}"\ninput = "../x.npy"')
    assert "must lie in this file's folder" in cli("run", "--case", run / "own.toml").err
    (tmp_path / "out").mkdir()
    (tmp_path / "out/ratios-user.svg").symlink_to("../notes.txt")
    assert "leads outside" in cli("figures", run, "--out", "out").err
    assert (tmp_path / "notes.txt").read_text() == "{}"
    os.truncate(run / "samples/step.csv", 2**36)
    assert "over the limit of 1 GiB" in cli("verify", run).out
    (run / "manifest.json").unlink()
    (run / "manifest.json").symlink_to("../notes.txt")
    assert "lies outside" in cli("verify", run).err


@pytest.mark.parametrize("shape", [b"(2, 8   ", b"(" + 30 * b"9" + b",)"])
def test_an_input_with_a_damaged_header(cli, tmp_path, shape):
    np.save(tmp_path / "x.npy", np.zeros((2, 8)))
    data = (tmp_path / "x.npy").read_bytes()
    (tmp_path / "x.npy").write_bytes(
        data.replace(b"(2, 8), }" + len(shape) * b" ", shape + b", }      ")
    )
    (tmp_path / "own.toml").write_text('[[case]]\nname = "row-2-8-balanced"\ninput = "x.npy"')
    assert "not a whole .npy file" in cli("run", "--device", "cpu", "--case", "own.toml").err
