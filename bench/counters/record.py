"""The schema of a record of hardware counters. Others' records have fewer keys."""

import json
from math import isfinite
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from bench.errors import UsageError
from bench.records.summary import Environment, Source, Versioned
from bench.redaction import without_folders

# A job's raw files.
REPORT_FILE, METRICS_FILE, LOG_FILE = "profile.ncu-rep", "metrics.csv", "run.log"
REPLAY_FILE = "replay.json"
PASSED, UNVERIFIED, SKIPPED = "passed", "unverified", "skipped"
FAILED, UNFINISHED = "failed", "unfinished"
DISTORTED = (
    "The profiler serialises and replays kernels, and may flush caches and hold clocks, so these "
    "durations and rates are distorted. They are not timings."
)

Number = int | float
Bound = Literal["memory", "compute", "latency", "host memory", "peer memory"]
_Count = Annotated[int, Meta(ge=1, le=2**60)]


def tidy(number: float) -> Number | None:
    if abs(number) < 2**53:
        return number if number % 1 else int(number)
    return number if isfinite(number) else None


class Metric(Struct, omit_defaults=True, frozen=True, gc=False):
    """Null where the profiler printed nothing, or nan. A word stays a word."""

    value: Number | str | None
    unit: str | None = None
    # As printed, where that was a label and not the metric's name.
    label: str | None = None


class Rule(Struct, frozen=True, gc=False):
    """What one of Nsight Compute's own rules advises."""

    text: str
    # Its estimate of the share of the time that following it would save.
    speedup_percent: float | None = None
    # Whether that is the time of one part of the GPU, and not of the kernel.
    is_local: bool = False


class Kernel(Struct, kw_only=True, gc=False):
    """One launch or, from a summary, the average of `invocations` of them."""

    id: str | int | None = None
    name: str
    device: str | int | None = None
    grid: str | None = None
    block: str | None = None
    invocations: _Count = 1
    rules: list[Rule] = []
    # The rest, but for `metrics`, follow from those. Null is unknown, never zero.
    duration_ns: Number | None = None
    # Cycles over clock rate, where no duration is printed.
    derived_duration_ns: Number | None = None
    sm_percent: Number | None = None
    memory_percent: Number | None = None
    dram_percent: Number | None = None
    l2_percent: Number | None = None
    occupancy_percent: Number | None = None
    bytes_read: Number | None = None
    bytes_written: Number | None = None
    dram_bytes: Number | None = None
    # Read or written in the host's memory, and in other GPUs'.
    host_bytes: Number | None = None
    peer_bytes: Number | None = None
    registers: Number | None = None
    shared_bytes: Number | None = None
    flops: Number | None = None
    # Whether the file lacks some kind of instruction, so that `flops` is a lower bound.
    flops_partial: bool = False
    gb_per_s: Number | None = None
    gflop_per_s: Number | None = None
    peak_gb_per_s: Number | None = None
    peak_fp32_gflop_per_s: Number | None = None
    # Only for a kernel that has fp64 operations.
    peak_fp64_gflop_per_s: Number | None = None
    bound: Bound | None = None
    metrics: dict[str, Metric]

    @property
    def time_ns(self) -> Number | None:
        return self.duration_ns if self.duration_ns is not None else self.derived_duration_ns


class Correctness(Struct):
    op: str | None = None
    stage: str | None = None
    shape: list[Any] | None = None
    exact: bool | None = None
    max_abs: float | None = None
    rmse: float | None = None
    finite: bool | None = None
    math_policy: dict[str, Any] = {}
    scope: str | None = None


class CutlassResult(Struct):
    """What CUTLASS's own profiler printed. Its runtime includes Nsight Compute's."""

    operation: str
    status: str | None
    verification: str | None
    disposition: str | None
    bytes: int | None
    flops: int | None
    runtime_ms: float | None


class Replay(Struct, kw_only=True):
    """What a job's own process found."""

    status: str | None = None
    reason: str | None = None
    input_sha256: str | None = None
    correctness: Correctness | None = None
    # Besides the job's own, before or after its launches. Null where NVML would not say.
    other_processes: int | None = None
    # Each input element read once and each output element written once.
    least_bytes: _Count | None = None
    environment: Environment | None = None
    sources: list[Source] = []
    # Whether it failed for want of something that the machine should have.
    machine_lacks: bool = False
    # Whether its case is unusable, as when a workload's source does not compile.
    bad_input: bool = False


class Job(Replay, kw_only=True):
    stage: str | None = None
    variant: str | None = None
    # The folder of its raw files, relative to the record.
    output: str | None = None
    elapsed_seconds: float | None = None
    allocated: str | int | None = None
    kernel_count: int | None = None
    kernels: list[Kernel] = []
    cutlass: list[CutlassResult] = []
    sha256: dict[str, str] = {}

    @property
    def title(self) -> str:
        what = self.variant or (self.correctness.op if self.correctness else None)
        return " ".join(dict.fromkeys(filter(None, [self.stage, what])))

    def total(self, key: str) -> Number | None:
        """Sum a figure over the job's launches. The sum is unknown if any launch lacks it."""
        values = [getattr(kernel, key) for kernel in self.kernels]
        if not values or None in values:
            return None
        pairs = zip(values, self.kernels, strict=True)
        total: Number = sum(value * kernel.invocations for value, kernel in pairs)
        return total


class Collection(Struct):
    """How Nsight Compute was run."""

    version: str
    clock_control: str
    cache_control: str
    replay_mode: str


class Record(Struct, kw_only=True):
    format_version: int = 1
    run_id: str | None = None
    generated_at: str | None = None
    status: str | None = None
    # The name of the file that it was read from, if it was not collected here.
    source: str | None = None
    ncu: Collection | None = None
    scope: str | None = None
    jobs: list[Job]


def decode_record(text: str, path: Path) -> Record:
    try:
        document = json.loads(text, parse_constant=lambda word: None)
        msgspec.json.encode(document)  # refuses half a surrogate pair, which Python lets through
        msgspec.convert(document, Versioned).require_known(path)
        return _without_folders(msgspec.convert(document, Record))
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise UsageError(f"{path} is not a record of profiled jobs: {error}") from error


def _without_folders(record: Record) -> Record:
    """Another tool's record may hold paths, which must not pass into ours or into a report."""
    for part in (record, *record.jobs, *(job.correctness for job in record.jobs)):
        for key in ("source", "scope", "stage", "variant", "reason", "output", "op"):
            if text := getattr(part, key, None):
                setattr(part, key, without_folders(text))
    return record
