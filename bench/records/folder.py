"""The run folder. A case counts as finished once the summary, replaced in one step, names it."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path

from msgspec.structs import astuple

from bench.errors import MachineError, UsageError
from bench.records.files import CASE_FOLDERS, MANIFEST_FILE, hash_bytes, hash_file, read_manifest
from bench.records.saved_run import SavedRun
from bench.records.summary import (
    SUMMARY_FILE,
    CaseRecord,
    CaseTimings,
    Summary,
    TraceRecord,
    Validation,
    encode_json,
    read_summary,
)

DEFAULT_PARENT = Path("results")
# Where files are written before they are renamed into place.
_STAGING = ".staging"


@dataclass
class CaseResult:
    """All that one case adds to a run."""

    name: str
    record: CaseRecord
    timings: CaseTimings | None = None
    graph_nodes: dict[str, int] = field(default_factory=dict)
    traces: list[TraceRecord] = field(default_factory=list)
    validation: Validation = field(default_factory=Validation)
    files: dict[str, bytes] = field(default_factory=dict)
    # Adds what follows from this case together with the others of its family.
    summarise: Callable[[Summary], None] = lambda summary: None

    def add_to(self, summary: Summary) -> None:
        summary.cases[self.name] = self.record
        summary.graph_nodes[self.name] = self.graph_nodes
        summary.traces += self.traces
        if self.timings:
            summary.timing_cases[self.name] = self.timings
        counts = zip(astuple(summary.saved_validation), astuple(self.validation), strict=True)
        summary.saved_validation = Validation(*map(sum, counts))
        summary.environment.kernel_sha256 = summary.sources_sha256
        self.summarise(summary)


class RunFolder:
    def __init__(self, path: Path, summary: Summary, hashes: dict[str, str]) -> None:
        self.path = path
        self.summary = summary
        self._hashes = hashes

    def add(self, *results: CaseResult) -> None:
        for result in results:
            result.add_to(self.summary)
        self.save({name: data for result in results for name, data in result.files.items()})

    def save(self, files: dict[str, bytes]) -> None:
        """Writes everything aside first, so that a full disk leaves the folder as it was."""
        files = files | {SUMMARY_FILE: encode_json(self.summary)}
        self._hashes |= {name: hash_bytes(data) for name, data in files.items()}
        files[MANIFEST_FILE] = encode_json(dict(sorted(self._hashes.items())))
        staging = self.path / _STAGING
        try:
            staging.mkdir()
            for number, (name, data) in enumerate(files.items()):
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                _write_durably(staging / str(number), data)
            for number, name in enumerate(files):
                (staging / str(number)).replace(self.path / name)
        except OSError as error:
            raise MachineError(f"Cannot write to {self.path}: {error.strerror}.") from error
        finally:
            shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def open_run(path: Path, summary: Summary, *, resume: bool) -> Iterator[RunFolder]:
    with holding(path, must_be_unused=not resume):
        if resume and read_summary(path) != summary:
            raise UsageError(f"Another run has just added to {path}. Resume it again.")
        shutil.rmtree(path / _STAGING, ignore_errors=True)  # left by a run that was killed
        hashes = _hashes_so_far(path) if resume else {}
        folder = RunFolder(path, summary, hashes)
        if SUMMARY_FILE not in hashes:
            folder.save({})
        yield folder


def _hashes_so_far(path: Path) -> dict[str, str]:
    """Return the manifest once it is checked, so that resuming cannot vouch for a damaged file."""
    hashes = read_manifest(path)
    present = {
        file.relative_to(path).as_posix(): hash_file(file)
        for folder in CASE_FOLDERS
        for file in (path / folder).rglob("*")
        if file.is_file()
    }
    for name, digest in hashes.items():
        if name != SUMMARY_FILE and present.get(name) != digest:
            raise UsageError(f"Cannot resume: {path / name} is missing or has changed.")
    if hashes.get(SUMMARY_FILE) == hash_file(path / SUMMARY_FILE):
        return hashes
    # A run killed just after replacing its summary has not listed its last case yet.
    run = SavedRun(path)
    if run.summary.cases and not run.manifest_lags:
        raise UsageError(f"Cannot resume: {run.summary_path} does not match the run's manifest.")
    return present


def _write_durably(path: Path, data: bytes) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def holding(path: Path, *, must_be_unused: bool) -> Iterator[None]:
    """Makes the folder if need be, and keeps other runs out of it."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDONLY)
    except OSError as error:
        raise UsageError(f"Cannot use {path} as a run folder: {error.strerror}.") from error
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"Another run is writing to {path}.") from None
        # Asked again under the lock: another run may have been here since the request was made.
        if must_be_unused:
            require_unused(path)
        yield
    finally:
        os.close(descriptor)


def default_folder(run_id: str) -> Path:
    """Runs that start within the same second get a number each."""
    names = chain([run_id], (f"{run_id}-{number}" for number in count(2)))
    return next(path for name in names if not (path := DEFAULT_PARENT / name).exists())


def require_unused(path: Path) -> None:
    if (path / SUMMARY_FILE).exists():
        raise UsageError(
            f"{path} already holds a run, which is never overwritten. "
            "Give another --out, or --resume to finish it."
        )
    if path.is_dir() and any(entry.name != _STAGING for entry in path.iterdir()):
        raise UsageError(f"{path} is not empty. Give a new or empty folder as --out.")
