"""A run as its readers see it: a summary, and the raw evidence if that came with it."""

from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, TypeVar

from bench.counters.record import RECORD_FILE, decode_record, is_record
from bench.errors import CheckError
from bench.paths import CASES, RESULTS
from bench.records import files
from bench.records.summary import (
    SUMMARY_FILE,
    Summary,
    TraceRecord,
    decode_versioned,
    read_json_text,
)

if TYPE_CHECKING:
    from bench.records.samples import Samples
    from bench.records.traces import Trace

REFERENCE = "reference"
# In results/, it names each GPU whose runs are published.
RECORDED_GPUS_FILE = "gpus.txt"
MAX_EVIDENCE_BYTES, MAX_HASHED_BYTES = 2**30, 2**40

_WHAT = "a run's summary"
_Parsed = TypeVar("_Parsed")


class EvidenceError(CheckError):
    """A fault of one file. Its message has the file's path, and `portable` can be published."""

    def __init__(self, path: Path, name: str, problem: str) -> None:
        super().__init__(f"{path} {problem}.")
        self.portable = f"{portable_name(name)} {problem}."


def portable_name(name: str) -> str:
    """A file's name within its folder. One that leads elsewhere is cut to its last part."""
    path = PureWindowsPath(name)  # which understands the separators and roots of every system
    return f".../{path.name}" if path.anchor or ".." in path.parts else name


class SavedRun:
    """`folder` is None for a bare summary. A record of `profile` opens as a run with no timings."""

    def __init__(self, path: Path) -> None:
        # The study's figures are in every install, whatever the working folder.
        if path.parts[-2:] == (RESULTS.name, REFERENCE) and not path.exists():
            path = RESULTS / REFERENCE
        if path.is_dir():
            is_profile = (path / RECORD_FILE).exists() and not (path / SUMMARY_FILE).exists()
            path /= RECORD_FILE if is_profile else SUMMARY_FILE
        self.summary_path = path
        # What a record or a page calls the file, since they must not say where it is kept.
        self.summary_name = path.name
        text = read_json_text(path, _WHAT)
        self.counters = decode_record(text, path) if is_record(text) else None
        self.summary = (
            self.counters.as_summary()
            if self.counters
            else decode_versioned(text, path, Summary, _WHAT)
        )
        home = path.parent
        owns_home = path.name == (RECORD_FILE if self.counters else SUMMARY_FILE)
        parts = (RECORD_FILE,) if self.counters else (files.MANIFEST_FILE, *files.CASE_FOLDERS)
        self.folder = home if owns_home and any((home / part).exists() for part in parts) else None
        self.location = home.resolve() if owns_home else home.resolve() / self.summary_path.name
        self.name = self.location.name if owns_home else self.location.stem
        self._digests: dict[str, str] = {}

    @cached_property
    def manifest(self) -> dict[str, str]:
        return files.read_manifest(self.folder) if self.folder and not self.counters else {}

    def has_evidence(self, case: str) -> bool:
        """Whether the case's raw files should be there. The study's record never had any."""
        return self.folder is not None and case in self.summary.cases

    def path_of(self, name: str) -> Path:
        return self.summary_path if name == SUMMARY_FILE else self.summary_path.parent / name

    def fault(self, name: str, problem: str) -> EvidenceError:
        shown = self.summary_name if name == SUMMARY_FILE else name
        return EvidenceError(self.path_of(name), shown, problem)

    def digest(self, name: str) -> str:
        if name not in self._digests:
            self._digests[name] = files.hash_file(self._existing(name))
        return self._digests[name]

    def require_unchanged(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self.manifest and self.digest(name) != self.manifest[name]:
                raise self.fault(name, self._change(name))

    def require_unchanged_summary(self) -> None:
        if not self.manifest_lags:
            self.require_unchanged([SUMMARY_FILE])

    @property
    def manifest_lags(self) -> bool:
        """A run killed between its summary and its manifest has not listed its last case."""
        last = list(self.summary.cases.items())[-1:]
        graphs = [files.graph_file(case, name) for case, record in last for name in record.passed]
        return bool(self.manifest and graphs) and not any(name in self.manifest for name in graphs)

    def samples(self, case: str) -> "Samples":
        from bench.records.samples import Samples

        samples = self.parse(files.samples_file(case), Samples.from_csv)
        return samples.of_case(self.summary.cases[case])

    def trace(self, record: TraceRecord) -> "Trace":
        from bench.records.traces import Trace

        name = files.trace_file(record.case, record.file)
        if not (graph := self.summary.cases[record.case].task_graphs.get(record.variant)):
            raise self.fault(name, "is of a variant for which the run has no task graph")
        return self.parse(name, lambda text: Trace.from_csv(text, graph))

    def parse(self, name: str, parser: Callable[[str], _Parsed]) -> _Parsed:
        path = self._existing(name)
        try:
            return parser(path.read_text("utf-8-sig"))
        except ValueError as error:
            raise self.fault(name, f"is damaged: {error}") from error

    def _existing(self, name: str) -> Path:
        if name == SUMMARY_FILE:
            return self.summary_path
        path = file_within(self.summary_path.parent, name)
        # These two are only ever hashed, and are as large as the work was.
        most = MAX_HASHED_BYTES if name.endswith((".npz", ".ncu-rep")) else MAX_EVIDENCE_BYTES
        if path.stat().st_size > most:
            raise self.fault(name, f"is over the limit of {most >> 30:,} GiB")
        return path

    def _change(self, name: str) -> str:
        path = self.path_of(name)
        if path.stat().st_size <= MAX_EVIDENCE_BYTES:
            saved_plain = path.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
            if files.hash_bytes(saved_plain) == self.manifest[name]:
                return (
                    "differs from the manifest only by Windows line ends or a byte order mark. "
                    "Restore it, and mark the run as -text in .gitattributes"
                )
        return "has changed since the run: its SHA-256 is not the manifest's"


def file_within(folder: Path, name: str) -> Path:
    path = folder / name
    if not path.is_file():
        raise EvidenceError(path, name, "is missing")
    if not files.lies_within(path, folder):
        raise EvidenceError(path, name, "lies outside its folder")
    return path


def published_runs() -> list[SavedRun]:
    gpus = (RESULTS / RECORDED_GPUS_FILE).read_text("utf-8").split()
    # The study's suite is recorded under the GPU's name alone.
    suffixes = ["", *sorted(f"-{file.stem}" for file in CASES.glob("*.toml")), "-counters"]
    names = [*(f"{gpu}{suffix}" for gpu in gpus for suffix in suffixes), REFERENCE]
    folders = (RESULTS / name for name in names)
    return [SavedRun(folder) for folder in folders if any(folder.glob("*.json"))]
