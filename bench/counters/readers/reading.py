"""Opens Nsight Compute's output by what it holds, whatever it is called."""

import gc
import re
from pathlib import Path

from msgspec.structs import replace

from bench.counters.ncu import Ncu, complaint, known_errors
from bench.counters.readers.cutlass import cutlass_results
from bench.counters.readers.from_csv import read_csv
from bench.counters.readers.from_text import read_text
from bench.counters.readers.from_window import read_window_export
from bench.counters.readers.metrics import kernels_from, normalised
from bench.counters.readers.numerals import DecimalMark
from bench.counters.readers.pasting import as_printed, with_plain_header
from bench.counters.readers.printed import UnreadableError
from bench.counters.record import DISTORTED, Job, Kernel, Record, decode_record
from bench.errors import UsageError
from bench.records.file_kinds import head_of, what_else
from bench.records.files import RECORD_FILE, require_readable

MAX_BYTES = 2**30
_REPORT, _REPORT_SUFFIXES = b"NVR\0", (".ncu-rep", ".ncu-repz", ".nsight-cuprof-report")
_ERROR_LINE = re.compile(r"^[ \t]*==ERROR==.{0,4000}(?:\n|\Z)", re.MULTILINE)
# Under application replay, ncu announces each launch again in each pass.
_ANNOUNCED = re.compile(
    r'==PROF== Profiling "[^"\n]*"(?: - \d+)?: (?!Application replay pass (?!1\b))'
)
_WANTED = "Nsight Compute's text or CSV output, an .ncu-rep report, or a record of jobs"


def read_counters(path: Path, mark: DecimalMark | None = None) -> Record:
    path = path / RECORD_FILE if (path / RECORD_FILE).is_file() else path
    head, details = head_of(path, _WANTED), ""
    if head.startswith(_REPORT) or (head and path.suffix.lower() in _REPORT_SUFFIXES):
        elsewhere = "Or run `ncu --import FILE --csv --page raw` where it is, and give its output."
        ncu = Ncu(f"Reading {path}", elsewhere)
        text, details = ncu.export(path), ncu.export(path, "details")
    elif b"\0" in head or not head:
        raise UsageError(f"{path} is {what_else(head)}. Give {_WANTED}.")
    else:
        require_readable(path, MAX_BYTES)
        # A program's own output, in any encoding, lies in the same log.
        text = path.read_text("utf-8-sig", errors="replace")
    # Collections would pass over the millions of rows again and again, and find nothing.
    gc.disable()
    try:
        record = _record(text, path, head, mark)
        if details:
            rules = {launch.id: launch.rules for launch in read_csv(details)}
            for kernel in record.jobs[0].kernels:
                kernel.rules = rules.get(str(kernel.id), [])
        return record
    except UnreadableError as error:
        raise UsageError(f"{path} {error}.") from error
    finally:
        gc.enable()


def explained(record: Record, path: Path) -> Record:
    """Return the record in base units, with all that follows from its metrics worked out again."""
    try:
        jobs = [replace(job, kernels=list(map(normalised, job.kernels))) for job in record.jobs]
    except UnreadableError as error:
        raise UsageError(f"{path} {error}.") from error
    return replace(record, jobs=jobs)


def kernels_in(text: str, mark: DecimalMark | None = None) -> list[Kernel]:
    text = as_printed(text)
    if "==ERROR==" in text:
        # Such a line can fall inside a table, and its paths and hosts must not pass for metrics.
        text = _ERROR_LINE.sub("", text)
    launches = read_window_export(text) or read_csv(with_plain_header(text))
    if not launches or "--- ---" in text:
        launches += read_text(text)
    return kernels_from(launches, mark)


def _record(text: str, path: Path, head: bytes, mark: DecimalMark | None) -> Record:
    if re.match(r'\s*\{\s*"', text) and '"jobs"' in text:
        return explained(decode_record(text, path), path)
    if not (kernels := kernels_in(text, mark)):
        raise UsageError(f"{path} {_why_empty(text, head)}.")
    job = Job(kernel_count=len(kernels), kernels=kernels, cutlass=cutlass_results(text))
    reasons = []
    if errors := known_errors(text):
        reasons.append(f"ncu reported an error: {errors}")
    elif bare := sum(not kernel.metrics for kernel in kernels):
        if bare == len(kernels):
            raise UsageError(f"{path} names kernels, but has no table of metrics for any.")
        reasons.append(f"No metrics were found for {bare:,} of its launches")
    announced, held = len(_ANNOUNCED.findall(text)), sum(each.invocations for each in kernels)
    if announced > held:
        reasons.append(
            f"The log announces {announced:,} launches but holds {held:,}, so it may be cut short"
        )
    job.reason = ". ".join(reasons) or None
    return Record(source=path.name, scope=DISTORTED, jobs=[job])


def _why_empty(text: str, head: bytes) -> str:
    if "==ERROR==" in text:
        return f"holds no profiled kernel. ncu reported: {complaint(text).rstrip('.')}"
    if "Kernel Name" in text:
        return "has a table, but no row of it names a kernel and a metric"
    if "==PROF== Report:" in text:
        return "holds no tables, since ncu wrote them to a report. Give that report"
    if "==PROF==" in text or "==WARNING==" in text:
        return "holds no profiled kernel"
    if b'"traceEvents"' in head or b'"deviceProperties"' in head:
        return "is a trace of the PyTorch profiler, which has no counters. `explain` reads it"
    return f"is {what_else(head)}. Give {_WANTED}"
