"""A record of hardware counters against its jobs' raw files."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import asdict, replace

from bench.counters import record as counters
from bench.counters.readers.printed import UnreadableError
from bench.counters.readers.reading import kernels_in
from bench.counters.record import Job, Record, Replay
from bench.counters.views.tables import job_title
from bench.formatting import counted, listed
from bench.publish.verify.hashes import noting_fault
from bench.records.saved_files import SavedFiles
from bench.records.verification import Check


def check_counters(run: SavedFiles, record: Record, fresh: Record) -> list[Check]:
    """`fresh` is the record with its figures worked out again from its metrics."""
    hashes, jobs = Check("file hashes", run.name), Check("counters", run.name)
    absent, hashed, reread = dict[str, None](), 0, 0
    for number, (job, derived) in enumerate(zip(record.jobs, fresh.jobs, strict=True)):
        faults = list(_inconsistencies(job))
        # Only our own records store what follows from the metrics.
        if (record.ncu or record.source) and not _follows(job, derived):
            faults.append("a kernel's figures do not follow from its metrics")
        if job.output and run.path_of(job.output).is_dir():
            for name, digest in job.sha256.items():
                path = f"{job.output}/{name}"
                # A report holds paths of the machine, so a published record may go without.
                if name.endswith(".ncu-rep") and not run.path_of(path).exists():
                    absent["the .ncu-rep files"] = None
                    continue
                with noting_fault(hashes):
                    if run.digest(path) != digest:
                        raise run.fault(path, "has changed since the job ran")
                    hashed += 1
            # Another tool's raw files may have any form, so they are only hashed.
            if record.ncu:
                with noting_fault(jobs):
                    faults += _differences(run, derived)
                    reread += len(job.kernels) if counters.METRICS_FILE in job.sha256 else 0
        elif job.kernels:
            absent["the jobs' raw files"] = None
        jobs.faults += [
            f"{run.summary_name}, {job_title(record, number)}: {each}." for each in faults
        ]

    _conclude(run, record, jobs, reread)
    if hashed:
        hashes.verified.append(f"{counted(hashed, 'file')} as in the record")
    if absent:
        hashes.not_checked.append(f"File hashes: {listed(absent)} are not here.")
    return [hashes, jobs]


def _follows(stored: Job, derived: Job) -> bool:
    """A record from before the traffic of links was worked out lacks it, and blames latency."""
    for kernel, fresh in zip(stored.kernels, derived.kernels, strict=True):
        if kernel.host_bytes is None and kernel.peer_bytes is None:
            bound = "latency" if fresh.bound in ("host memory", "peer memory") else fresh.bound
            fresh = replace(fresh, host_bytes=None, peer_bytes=None, bound=bound)
        if kernel != fresh:
            return False
    return True


def _conclude(run: SavedFiles, record: Record, check: Check, reread: int) -> None:
    check.verified.append(f"{counted(len(record.jobs), 'job')} consistent")
    if reread:
        check.verified.append(
            f"{counted(reread, 'launch', 'launches')} read again from the raw files"
        )
    if not any(job.kernels for job in record.jobs):
        check.faults.append(f"{run.summary_name} has no profiled kernel, so nothing was checked.")
    if titles := [job.title for job in record.jobs if job.status == counters.UNFINISHED]:
        check.shortfalls.append(
            f"The run '{run.name}' is unfinished: it lacks {listed(titles, 3)}."
        )
    if titles := [job.title for job in record.jobs if job.status == counters.UNVERIFIED]:
        check.faults.append(f"No output of {listed(titles, 3)} in '{run.name}' was checked.")
    if unread := sum(len(job.kernels) for job in record.jobs) - reread:
        check.shortfalls.append(
            f"The counters of {counted(unread, 'launch', 'launches')} in '{run.name}' were not "
            "read again, because the record comes without raw files that `profile` collected."
        )
    check.not_checked.append("Outputs: only the job's own process could check them.")


def _inconsistencies(job: Job) -> Iterator[str]:
    if job.status == counters.FAILED:
        yield f"it failed: {(job.reason or 'no reason is recorded').rstrip('.')}"
    if job.kernel_count not in (None, len(job.kernels)):
        yield f"it counts {job.kernel_count} kernels, but lists {len(job.kernels)}"
    if job.status == counters.PASSED and job.correctness and job.correctness.finite is False:
        yield "it passed, although its output is not finite"


def _differences(run: SavedFiles, job: Job) -> Iterator[str]:
    if job.kernels and not {counters.METRICS_FILE, counters.REPLAY_FILE} <= job.sha256.keys():
        yield "it does not list its raw files"
    elif job.kernels:
        if job.kernels != run.parse(f"{job.output}/{counters.METRICS_FILE}", _kernels):
            yield f"its kernels are not those in {counters.METRICS_FILE}"
        found = run.parse(f"{job.output}/{counters.REPLAY_FILE}", _replay)
        for key, value in asdict(found).items():
            if value != getattr(job, key) and (value or key != "least_bytes"):
                yield f"its {key} is not that in {counters.REPLAY_FILE}"


def _kernels(text: str) -> list[counters.Kernel]:
    try:
        return kernels_in(text, "point")
    except UnreadableError as error:
        raise ValueError(f"it {error}") from error


def _replay(text: str) -> Replay:
    try:
        return msgspec.json.decode(text, type=Replay)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from error
