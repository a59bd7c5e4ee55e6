"""Runs commands side by side until a deadline, and says how each one ended."""

import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from gpu_pass.archive import Ending
from gpu_pass.check_steps import FAULT_IN_LOG
from gpu_pass.commands import Command
from gpu_pass.interpreter import CHECKOUT

_GRACE_SECONDS = 2
# With these exit codes, pytest and launchbench say that they could not do their work.
_NO_VERDICT = range(2, 6)


class Process:
    def __init__(
        self, command: Command, words: list[str], log: Path, variables: Mapping[str, str]
    ) -> None:
        self._command, self._words, self._variables = command, words, variables
        self.log = log
        self.log.touch()
        self.child: subprocess.Popen[bytes] | None = None
        self.ending = Ending("unfinished", "did not start")

    def start(self) -> None:
        if reason := self._command.why_skipped():
            self.ending = Ending("skipped", reason)
            return
        words = list(self._words)
        with ExitStack() as files:
            output = log = files.enter_context(self.log.open("wb"))
            if words[-1].startswith(">"):
                output = files.enter_context(Path(words.pop()[1:]).open("wb"))
            try:
                self.child = subprocess.Popen(
                    words,
                    cwd=CHECKOUT,
                    env={**os.environ, **self._variables},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=log,
                    process_group=0,
                )
            except OSError as error:
                reason = f"could not start {Path(words[0]).name}: {error.strerror}"
                self.ending = Ending("unfinished", reason)

    def judge(self) -> None:
        """This must come before it is stopped, which would add errors to its log."""
        if not self.child:
            return
        code, is_check = self.child.poll(), self._command.check is not None
        reason = "was stopped" if code is None else f"exited {code}"
        if code == 0:
            self.ending = Ending("passed")
        elif is_check and FAULT_IN_LOG.search(self.log.read_text("utf-8", errors="replace")):
            self.ending = Ending("failed", f"reported a fault, and {reason}")
        elif code is None or (is_check and code in _NO_VERDICT):
            self.ending = Ending("unfinished", reason)
        else:
            self.ending = Ending("failed", reason)


def run_together(processes: Sequence[Process], deadline: float) -> None:
    if time.monotonic() >= deadline:
        return
    try:
        for process in processes:
            process.start()
        _wait(processes, deadline)
    finally:
        for process in processes:
            process.judge()
        # This ends their children too. One that hangs in the driver may never die, and is left.
        for ending in (signal.SIGTERM, signal.SIGKILL):
            for child in filter(None, (process.child for process in processes)):
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, ending)
            _wait(processes, time.monotonic() + _GRACE_SECONDS)


def _wait(processes: Sequence[Process], deadline: float) -> None:
    for child in filter(None, (process.child for process in processes)):
        with suppress(subprocess.TimeoutExpired):
            child.wait(max(0, deadline - time.monotonic()))
