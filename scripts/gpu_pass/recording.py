"""Puts checked evidence in place, and brings up to date all that follows from it."""

import subprocess
import sys
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

from bench.errors import CheckError
from bench.paths import RESULTS
from bench.publish.document import printable
from bench.records.saved_run import RECORDED_GPUS_FILE, published_runs
from bench.records.summary import SUMMARY_FILE, Environment, encode_json
from gpu_pass.check_record import CHECKS_SUFFIX, CheckRecord, recorded_checks, with_checks_table
from gpu_pass.evidence import checked_evidence
from gpu_pass.interpreter import CHECKOUT

_README = CHECKOUT / "README.md"
_WHEEL_TABLE = "[tool.hatch.build.targets.wheel.force-include]\n"


def record(archives: Sequence[Path], left_out: Collection[str], given_name: str | None) -> int:
    """Returns the exit code."""
    # The scratch folder lies in results/, so that a run moves into place by one rename.
    with tempfile.TemporaryDirectory(dir=RESULTS) as scratch:
        found = checked_evidence(archives, left_out, given_name, Path(scratch))
        for refusal in found.refusals:
            print(printable(refusal), file=sys.stderr)
        paths = dict(found.paths)
        if found.checks != recorded_checks(found.name):
            paths[CHECKS_SUFFIX] = checks = Path(scratch, "checks.json")
            checks.write_bytes(encode_json(CheckRecord(Environment(gpu=found.gpu), found.checks)))
        if not paths:
            raise CheckError("The archives add nothing to the record.")
        for number, (suffix, path) in enumerate(paths.items()):
            place = RESULTS / f"{found.name}{suffix}"
            place.parent.mkdir(exist_ok=True)
            if place.exists():
                place.rename(Path(scratch, f"replaced-{number}"))
            path.rename(place)
            print(f"Recorded {place.relative_to(CHECKOUT)}")
    _publish(found.name)
    _README.write_text(with_checks_table(_README.read_text("utf-8")), "utf-8")
    _require(_bench("figures"), "The figures could not be drawn.")
    print("Redrew figures/")
    _update_pages(found.name)
    print("Now run `scripts/test tests/test_docs.py`. It names each sentence that no longer holds.")
    return CheckError.exit_code if found.refusals else 0


def _publish(name: str) -> None:
    """Lists a GPU's runs for the commands, for Git and for the wheel."""
    _add_lines(RESULTS / RECORDED_GPUS_FILE, [name])
    patterns = [
        f"!/{folder}/{name}{rest}" for folder in ("results", "figures") for rest in ("", "-*")
    ]
    _add_lines(CHECKOUT / ".gitignore", patterns)
    summaries = [f"results/{run.name}/{SUMMARY_FILE}" for run in published_runs()]
    entries = [f'"{path}" = "bench/data/{path}"' for path in summaries]
    _add_lines(CHECKOUT / "pyproject.toml", entries, after=_WHEEL_TABLE)


def _add_lines(path: Path, lines: Sequence[str], after: str | None = None) -> None:
    text = path.read_text("utf-8")
    added = "".join(f"{line}\n" for line in lines if line not in text.splitlines())
    at = text.index(after) + len(after) if after else len(text)
    path.write_text(text[:at] + added + text[at:], "utf-8")


def _update_pages(name: str) -> None:
    """A page that cannot be updated is left as it was, and does not stop the others."""
    left = []
    for page in (_README, *sorted(CHECKOUT.glob("docs/*.md"))):
        text, shown = page.read_text("utf-8"), str(page.relative_to(CHECKOUT))
        if f"<!-- {name}:" in text or f"<!-- {name}-" in text:
            verify = ("verify", "results/reference", "--article", shown)
            if _bench(*verify, "--update").returncode:
                left.append(f"python -m bench {' '.join(verify)} --update")
            else:
                print(f"Updated the bound values in {shown}")
    if left:
        commands = "\n  ".join(left)
        raise CheckError(
            "The runs are recorded, but some sentences must be rewritten before their values can "
            f"be updated. These commands name the lines:\n  {commands}"
        )


def _bench(*arguments: str) -> "subprocess.CompletedProcess[str]":
    command = [sys.executable, "-m", "bench", *arguments]
    return subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)


def _require(done: "subprocess.CompletedProcess[str]", fault: str) -> None:
    if done.returncode:
        raise CheckError(f"{fault} {done.stderr.strip()}")
