"""Runs each job alone under Nsight Compute, one at a time on each GPU, and keeps the record."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec.structs import asdict, replace

from bench.counters import record as counters
from bench.counters.collecting.jobs import CaseJob, JobOrder, UserJob, titles_of
from bench.counters.ncu import Ncu, complaint, cure_for, known_errors
from bench.counters.readers.printed import UnreadableError
from bench.counters.readers.reading import kernels_in
from bench.counters.record import FAILED, SKIPPED, UNFINISHED, Collection, Job, Record, Replay
from bench.errors import UsageError
from bench.paths import IMPORT_ROOT
from bench.records.files import hash_file
from bench.records.summary import encode_json, new_run_id
from bench.redaction import without_folders, without_this_machine

_POLL_SECONDS = 0.05


@dataclass
class _Running:
    number: int
    device: int
    process: "subprocess.Popen[bytes]"
    started: float


class Collector:
    """Making one checks that Nsight Compute works on these GPUs, and writes nothing."""

    def __init__(self, ncu: Ncu, devices: Sequence[int], cache_control: str, limit_s: int) -> None:
        self._ncu, self._limit_s = ncu, limit_s
        self._how = Collection(ncu.version, "none", cache_control, "kernel")
        self._metrics = {device: ncu.metrics_for(device) for device in devices}

    def begin(self, jobs: Sequence[CaseJob | UserJob], least_bytes: int | None) -> Record:
        listed = [
            Job(stage=stage, variant=variant, status=UNFINISHED, least_bytes=least_bytes)
            for stage, variant in map(titles_of, jobs)
        ]
        now = datetime.now(UTC).isoformat()
        return Record(
            run_id=new_run_id(),
            generated_at=now,
            status=UNFINISHED,
            ncu=self._how,
            scope=counters.DISTORTED,
            jobs=listed,
        )

    def collect(
        self,
        jobs: Sequence[CaseJob | UserJob],
        record: Record,
        folder: Path,
        on_job: Callable[[Job], None],
    ) -> None:
        """Fills in the record's jobs, and calls `on_job` after each."""
        waiting, running = deque(enumerate(jobs)), dict[int, _Running]()
        # ncu has a session of its own, and would outlive a terminal that closes. nohup has its way.
        endings = [
            each
            for each in (signal.SIGTERM, signal.SIGHUP)
            if signal.getsignal(each) != signal.SIG_IGN
        ]
        handlers = {each: signal.signal(each, signal.default_int_handler) for each in endings}
        try:
            while running or (waiting and self._metrics):
                for device in self._metrics:
                    if device not in running and waiting:
                        running[device] = self._start(*waiting.popleft(), device, folder)
                time.sleep(_POLL_SECONDS)
                for device, job in list(running.items()):
                    is_late = time.monotonic() - job.started > self._limit_s
                    if job.process.poll() is not None or is_late:
                        _end(running.pop(device))
                        done = self._finish(job, record.jobs[job.number], folder, is_late)
                        record.jobs[job.number] = replace(done, allocated=str(device))
                        record.status = _overall_status(record.jobs)
                        on_job(done)
        finally:
            for ending, handler in handlers.items():
                signal.signal(ending, handler)
            for job in running.values():
                _end(job)
            for number, listed in enumerate(record.jobs):
                if listed.status == UNFINISHED:
                    shutil.rmtree(folder / _output(number), ignore_errors=True)

    def _start(self, number: int, job: CaseJob | UserJob, device: int, folder: Path) -> _Running:
        home = folder / _output(number)
        home.mkdir(parents=True)
        order = JobOrder(job, device, str(home.resolve() / counters.REPLAY_FILE))
        command = self._ncu.profiling(self._how, self._metrics[device], home / counters.REPORT_FILE)
        # With -P, a bench.py in the user's folder cannot stand in for this package.
        command += [sys.executable, "-P", "-m", "bench.counters.collecting.replay"]
        paths = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(IMPORT_ROOT)]))
        with (home / counters.LOG_FILE).open("wb") as log:
            process = subprocess.Popen(
                [*command, msgspec.json.encode(order).decode()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=os.environ | {"PYTHONPATH": paths},
                start_new_session=True,
            )
        return _Running(number, device, process, time.monotonic())

    def _finish(self, running: _Running, listed: Job, folder: Path, is_late: bool) -> Job:
        elapsed, home = time.monotonic() - running.started, folder / _output(running.number)
        log = without_this_machine((home / counters.LOG_FILE).read_text("utf-8", errors="replace"))
        (home / counters.LOG_FILE).write_text(log, "utf-8")
        found = _answer(home / counters.REPLAY_FILE)
        job = replace(listed, **asdict(found)) if found else replace(listed, status=FAILED)
        job.least_bytes = job.least_bytes or listed.least_bytes
        if cure := cure_for(log):
            job.status, job.reason, job.machine_lacks = FAILED, cure, True
            del self._metrics[running.device]
        elif is_late and running.process.returncode:
            job.status, job.reason = FAILED, f"it did not end within {self._limit_s:,} s"
        elif found is None or (running.process.returncode and found.status != FAILED):
            job.status, job.reason = (
                FAILED,
                f"it ended with an error: {known_errors(log) or complaint(log)}",
            )
        elif found.status not in (FAILED, SKIPPED) or (home / counters.REPORT_FILE).exists():
            self._add_kernels(job, home)
        job.output, job.elapsed_seconds = _output(running.number), round(elapsed, 3)
        job.sha256 = {
            path.name: hash_file(path) for path in sorted(home.iterdir()) if path.is_file()
        }
        return job

    def _add_kernels(self, job: Job, home: Path) -> None:
        fault = "it launched no kernel"
        try:
            if (home / counters.REPORT_FILE).exists():
                text = without_folders(self._ncu.export(home / counters.REPORT_FILE))
                (home / counters.METRICS_FILE).write_text(text, "utf-8")
                job.kernels = kernels_in(text, "point")
        except (UsageError, UnreadableError) as error:
            fault = f"its report cannot be read: {without_this_machine(str(error))}"
        job.kernel_count = len(job.kernels)
        if not job.kernels and job.status not in (FAILED, SKIPPED):
            job.status, job.reason = FAILED, fault


def _output(number: int) -> str:
    return f"runs/job-{number}"


def _end(job: _Running) -> None:
    """Killing ncu alone would leave its program on the GPU."""
    with suppress(ProcessLookupError):
        os.killpg(job.process.pid, signal.SIGKILL)
    job.process.wait()


def _answer(path: Path) -> Replay | None:
    try:
        found = msgspec.json.decode(path.read_bytes(), type=Replay)
    except (OSError, msgspec.DecodeError):
        return None
    found.reason = found.reason and without_this_machine(found.reason)
    path.write_bytes(encode_json(found))
    return found


def _overall_status(jobs: Sequence[Job]) -> str:
    statuses = {job.status for job in jobs}
    worst_first = (UNFINISHED, FAILED, counters.UNVERIFIED, counters.PASSED, SKIPPED)
    return next(status for status in worst_first if status in statuses)
