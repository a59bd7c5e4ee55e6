"""Runs the steps of a GPU pass that fit its budget, and packs the archive again after each."""

import math
import shlex
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from bench.errors import INTERRUPTED, CheckError, UsageError
from gpu_pass.archive import Contents, Ending, Outcome, kernel_hashes, pack, unpack, unused_name
from gpu_pass.commands import Step
from gpu_pass.processes import Process, run_together
from gpu_pass.steps import CLOSING_SECONDS

# A step is stopped after this many times its estimate, so that one that hangs leaves time for more.
_TIMES_THE_ESTIMATE = 3
_SHOWN_LINES = 25
_WINNERS = "winners"


def run_pass(
    steps: Sequence[Step], wanted: Path, deadline: float = math.inf, winners: Path | None = None
) -> int:
    """Returns the exit code. `deadline` is on the monotonic clock, and `winners` is an archive."""
    archive, contents = unused_name(wanted), Contents(kernel_hashes(), {})
    deadline -= CLOSING_SECONDS
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as work:
        folders = _Folders(Path(work))
        if winners:
            folders.take_winners(winners)
        try:
            for step in steps:
                if time.monotonic() + step.seconds <= deadline:
                    endings = dict.fromkeys(step.commands, Ending("unfinished", "was killed"))
                    outcome = contents.steps[step.name] = Outcome(endings)
                    pack(folders.kept, contents, archive)
                    _run_step(step, outcome, folders, deadline)
        except KeyboardInterrupt:
            print("Interrupted.", file=sys.stderr)
            return INTERRUPTED
        finally:
            pack(folders.kept, contents, archive)
            has_winners = any(folders.winners.iterdir())
            _report_pass(steps, contents, archive, has_winners)
    has_passed = all(outcome.status == "passed" for outcome in contents.steps.values())
    return 0 if has_passed else CheckError.exit_code


class _Folders:
    """Both caches share their builds, and start empty. Only one has the tuner's winners."""

    def __init__(self, scratch: Path) -> None:
        self.scratch, self.kept = scratch, scratch / "archive"
        self.default_cache, self.tuned_cache = scratch / "default", scratch / "tuned"
        self.winners = self.kept / _WINNERS
        builds, tuned = self.default_cache / "launchbench/builds", self.tuned_cache / "launchbench"
        for folder in (self.winners, builds, tuned):
            folder.mkdir(parents=True)
        for shared in (self.winners, builds):
            (tuned / shared.name).symlink_to(shared)

    def take_winners(self, archive: Path) -> None:
        unpack(archive, earlier := self.scratch / "earlier")
        if not any(earlier.glob(f"{_WINNERS}/*")):
            raise UsageError(f"{archive} holds no winners, because no tuner ran in that pass.")
        shutil.copytree(earlier / _WINNERS, self.winners, dirs_exist_ok=True)


def _run_step(step: Step, outcome: Outcome, folders: _Folders, deadline: float) -> None:
    started, out = time.monotonic(), folders.kept / step.name
    out.mkdir()
    cache = folders.tuned_cache if step.is_tuned else folders.default_cache
    variables = {"XDG_CACHE_HOME": str(cache), "PYTHONUNBUFFERED": "1"}
    processes = {}
    for name, command in step.commands.items():
        words = command.words(python=sys.executable, out=out, scratch=folders.scratch)
        processes[name] = Process(command, words, out / f"{name}.log", variables)
    deadline = min(deadline, started + _TIMES_THE_ESTIMATE * step.seconds)
    in_order = list(processes.values())
    try:
        for group in [in_order] if step.shares_gpu else ([each] for each in in_order):
            run_together(group, deadline)
    finally:
        outcome.commands = {name: process.ending for name, process in processes.items()}
        outcome.seconds = round(time.monotonic() - started, 1)
    print(f"{step.name}: {outcome.status} in {outcome.seconds:.0f} s", flush=True)
    for name, process in processes.items():
        if process.ending.status != "passed":
            lines = process.log.read_text("utf-8", errors="replace").splitlines()[-_SHOWN_LINES:]
            print(f"  {name} {process.ending}", *lines, sep="\n    ", flush=True)


def _report_pass(
    steps: Sequence[Step], contents: Contents, archive: Path, has_winners: bool
) -> None:
    print()
    for name, outcome in contents.steps.items():
        print(f"{name:18}{outcome.seconds:4.0f} s  {outcome.status}")
    print(f"Archive: {archive}", flush=True)
    if later := [step.name for step in steps if step.name not in contents.steps]:
        words = ["--winners", str(archive), *later] if has_winners else later
        print(f"For the steps that did not start: scripts/gpu-pass {shlex.join(words)}", flush=True)
