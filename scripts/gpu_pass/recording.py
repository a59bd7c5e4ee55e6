"""Puts checked evidence in place, and brings up to date all that follows from it."""

import subprocess
import sys
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

from bench.errors import CheckError
from bench.paths import RESULTS
from bench.records.saved_run import RECORDED_GPUS_FILE, published_runs
from bench.records.summary import SUMMARY_FILE
from gpu_pass.evidence import checked_evidence, record_name
from gpu_pass.interpreter import CHECKOUT

_WHEEL_TABLE = "[tool.hatch.build.targets.wheel.force-include]\n"


def record(archives: Sequence[Path], left_out: Collection[str], given_name: str | None) -> None:
    # The scratch folder lies in results/, so that a run moves into place by one rename.
    with tempfile.TemporaryDirectory(dir=RESULTS) as scratch:
        evidence = checked_evidence(archives, left_out, Path(scratch))
        name = record_name(evidence[0].gpu, given_name)
        for number, each in enumerate(evidence):
            place = RESULTS / f"{name}{each.suffix}"
            place.parent.mkdir(exist_ok=True)
            if place.exists():
                place.rename(Path(scratch, f"replaced-{number}"))
            each.path.rename(place)
            print(f"Recorded {place.relative_to(CHECKOUT)}")
    _publish(name)
    _require(_bench("figures"), "The figures could not be drawn.")
    print("Redrew figures/")
    _update_pages(name)
    print("Now run `scripts/test tests/test_docs.py`. It names each sentence that no longer holds.")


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
    for page in (CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))):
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
