"""scripts/gpu-record, on archives that are made from the committed runs."""

import io
import re
import shutil
import subprocess
import tarfile

import pytest
from gpu_pass.archive import Contents, Ending, Outcome, kernel_hashes, pack
from gpu_pass.evidence import record_name
from gpu_pass.steps import BY_NAME
from helpers import ROOT, checkout_copy, cut_down, edit_json, reseal, script

from bench.errors import UsageError

# It tells the archive's run from the committed one.
CPU = "A newer CPU"
H100 = "NVIDIA H100 80GB HBM3"


@pytest.fixture
def whole_checkout(tmp_path):
    return checkout_copy(tmp_path / "checkout")


@pytest.fixture
def checkout(whole_checkout):
    """Its one recorded run has one case, so that a record has few figures to redraw."""
    for run in whole_checkout.glob("results/h100-*/"):
        shutil.rmtree(run)
    cut_down(whole_checkout / "results/h100", "row-1-128-balanced")
    return whole_checkout


@pytest.fixture
def archive(whole_checkout, tmp_path):
    """Of the checkout's study, as if today's kernels had made it.

    A step is given with the status of all its commands, or with those of some, by their names.
    """

    def made(name="pass", change=lambda run: None, kernels=(), gpu=H100, **statuses):
        run = shutil.copytree(whole_checkout / "results/h100", tmp_path / name / "study/run")
        found = {"cpu": CPU, "gpu": gpu}
        edit_json(run / "summary.json", lambda summary: summary["environment"].update(found))
        reseal(run)
        change(run)
        (tmp_path / name / "prepare").mkdir()
        (tmp_path / name / "prepare/gpu.txt").write_text(f"{gpu}\n")
        steps = {}
        for step, given in ({"study": "passed"} | statuses).items():
            usual, some = (given, {}) if isinstance(given, str) else ("passed", given)
            commands = dict.fromkeys(BY_NAME[step].commands, usual) | some
            steps[step] = Outcome({key: Ending(status) for key, status in commands.items()})
        contents = Contents(kernel_hashes() | dict.fromkeys(kernels, "0" * 64), steps)
        pack(tmp_path / name, contents, tmp_path / f"{name}.tar.gz")
        return tmp_path / f"{name}.tar.gz"

    return made


def snapshot(checkout):
    paths = (path for path in checkout.rglob("*") if "__pycache__" not in path.parts)
    return {path: path.is_file() and path.read_bytes() for path in paths}


@pytest.mark.slow
def test_a_record_replaces_the_run_and_updates_its_figures_and_values(whole_checkout, archive):
    checkout = whole_checkout
    readme, stale = checkout / "README.md", checkout / "results/h100/samples/stale.csv"
    right = readme.read_text()
    binding = "<!-- h100:row-1-128-balanced staged_stream host_single_us -->"
    before, _, after = right.partition(binding)
    readme.write_text(f"{before.rpartition(' ')[0]} 21.00{binding}{after}")
    # The study's step runs no kernel of decode, so a change there does not outdate it.
    packed = archive(kernels=["decode"])
    stale.touch()
    done = script(checkout, "gpu-record", packed)
    assert done.returncode == 0, done.stderr
    assert readme.read_text() == right
    assert not stale.exists()
    assert CPU in (checkout / "results/h100/summary.json").read_text()
    for unchanged in ("pyproject.toml", ".gitignore", "results/gpus.txt"):
        assert (checkout / unchanged).read_text() == (ROOT / unchanged).read_text()
    # This fails if a figure was drawn from the old summary.
    verify = ["verify", "results/h100", "--figures", "figures/h100"]
    assert script(checkout, None, *verify).returncode == 0


@pytest.mark.slow
def test_a_sentence_that_cannot_be_updated_is_left_and_fails_the_command(checkout, archive):
    page = checkout / "docs/new.md"
    page.write_text(text := "It takes 1.00<!-- a100:row-9-9-balanced tuned_graph gated_us --> µs.")
    done = script(checkout, "gpu-record", archive(gpu="NVIDIA A100-SXM4-80GB"))
    assert (done.returncode, "docs/new.md" in done.stderr, page.read_text()) == (1, True, text)
    assert CPU in (checkout / "results/a100/summary.json").read_text()


def test_another_gpu_gets_a_record_of_its_own_that_git_takes(checkout, archive):
    h100 = snapshot(checkout / "results/h100")
    first = archive("first", gpu="NVIDIA A100-SXM4-80GB", study="failed", counters="failed")
    again = archive("again", gpu="NVIDIA A100-SXM4-80GB")
    done = script(checkout, "gpu-record", first, again, "--leave-out", "counters")
    assert done.returncode == 0, done.stderr
    assert snapshot(checkout / "results/h100") == h100
    subprocess.run(["git", "init", "-q"], cwd=checkout, check=True)
    for path in ("results/a100/summary.json", "figures/a100/provenance.json"):
        assert (checkout / path).exists()
        assert subprocess.run(["git", "check-ignore", "-q", path], cwd=checkout).returncode == 1


@pytest.fixture
def record(checkout):
    """Returns the exit code, and whether the archive's study is in the record afterwards."""

    def recorded(*archives):
        done = script(checkout, "gpu-record", *archives)
        assert "Traceback" not in done.stderr
        return done.returncode, CPU in (checkout / "results/h100/summary.json").read_text()

    # Most of their values are bound to cases that this checkout's run has lost.
    shutil.rmtree(checkout / "docs")
    readme = checkout / "README.md"
    readme.write_text(re.sub("<!--.*?-->", "", readme.read_text()))
    return recorded


def checks_row(checkout, tool):
    """The families that passed, that have a fault, and that were not checked in full."""
    (row,) = re.findall(
        rf"(?m)^\| {tool}, on `h100` \|(.*)\|$", (checkout / "README.md").read_text()
    )
    return [set(re.findall(r"\w+", cell)) for cell in row.split("|")]


@pytest.mark.slow
def test_a_step_is_taken_whatever_became_of_the_others(checkout, archive, record):
    packed = archive(
        chain="unfinished",
        loop="failed",
        workloads="passed",  # but its run is not there
        tests={"decode": "failed", "compare": "unfinished"},
        **{"tests-alone": "passed"},
        sanitizer={"racecheck-decode": "skipped", "memcheck-candidates": "unfinished"},
    )
    assert record(packed) == (1, True)
    assert {path.name for path in checkout.glob("results/h100-*")} == {
        "h100-checks.json",
        "h100-tuning.json",
    }
    passed = {"softmax", "chain", "loop", "workloads", "harness"}
    assert checks_row(checkout, "tests") == [passed, {"decode"}, {"compare"}]
    assert checks_row(checkout, "racecheck") == [{"softmax", "chain", "loop"}, set(), {"decode"}]
    assert checks_row(checkout, "memcheck") == [{"chain", "loop", "decode"}, set(), {"softmax"}]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "command"), [("tests", "harness"), ("sanitizer", "racecheck-softmax")]
)
def test_a_fault_keeps_its_family_out_until_that_check_passes(archive, record, step, command):
    assert record(archive("faulty", **{step: {command: "failed"}})) == (1, False)
    # The fault is in the record now. Neither silence nor a check that was stopped clears it.
    assert record(archive("unchecked"), archive("stopped", **{step: "unfinished"})) == (1, False)
    assert record(archive("mended", **{step: "passed"})) == (0, True)


def test_a_later_attempt_that_was_stopped_does_not_cost_an_earlier_one(archive, record):
    assert record(archive("whole"), archive("stopped", study="unfinished")) == (0, True)


def halve_a_sample(run):
    file = run / "samples/row-1-128-balanced.csv"
    file.write_text(file.read_text().replace(",19.", ",9."))
    reseal(run)


def with_old_kernels(run):
    def name_its_source(summary):
        old = {"file": "softmax/fused.cu", "sha256": "0" * 64}
        summary["cases"]["row-1-128-balanced"]["sources"] = {"fused": [old]}

    edit_json(run / "summary.json", name_its_source)
    reseal(run)


@pytest.mark.slow
def test_an_archive_that_cannot_be_trusted_changes_nothing(checkout, archive, tmp_path):
    escaping, cut = tmp_path / "escaping.tar", tmp_path / "cut.tar.gz"
    with tarfile.open(escaping, "w") as tar:
        tar.addfile(tarfile.TarInfo("../../../README.md"), io.BytesIO())
    cut.write_bytes(archive("whole").read_bytes()[:10_000])
    before = snapshot(checkout)
    for code, *arguments in (
        (1, archive("failed", study="failed")),
        (1, archive("hung", study="unfinished")),
        (2, archive("faulty", sanitizer="failed"), "--leave-out", "sanitizer"),
        (1, tmp_path / "whole.tar.gz", tmp_path / "failed.tar.gz"),
        (1, archive("other-softmax", kernels=["softmax"])),
        (1, archive("other-headers", kernels=["include"], tests="passed")),
        (1, archive("old-run", with_old_kernels)),
        (1, archive("edited", halve_a_sample)),
        (1, archive("lost", shutil.rmtree)),
        (1, tmp_path / "whole.tar.gz", archive("a100", gpu="NVIDIA A100-SXM4-80GB")),
        (2, archive("other-h100", gpu="NVIDIA H100 PCIe")),
        (2, tmp_path / "whole.tar.gz", "--name", "../bench"),
        (1, tmp_path / "whole.tar.gz", "--leave-out", "study"),
        (2, escaping),
        (2, cut),
        (2, checkout / "README.md"),
        (2, tmp_path / "absent.tar.gz"),
    ):
        done = script(checkout, "gpu-record", *arguments)
        assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stderr
        assert snapshot(checkout) == before


@pytest.mark.parametrize(
    ("gpu", "name"),
    [
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("NVIDIA GH200 480GB", "gh200"),
        ("NVIDIA GeForce RTX 4090", "rtx4090"),
        ("NVIDIA RTX A6000", "rtxa6000"),
        ("NVIDIA L40S", "l40s"),
        ("Tesla T4", "t4"),
    ],
)
def test_a_record_is_named_after_the_model(gpu, name):
    assert record_name(gpu, None) == name


def test_a_gpu_with_no_model_number_needs_a_name():
    with pytest.raises(UsageError, match="--name"):
        record_name("NVIDIA TITAN RTX", None)
