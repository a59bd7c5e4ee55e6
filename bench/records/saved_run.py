"""A run as its readers see it: a summary, and the raw evidence if that came with it."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from bench.errors import UsageError
from bench.paths import CASES, RESULTS
from bench.records import files
from bench.records.saved_files import (
    MAX_EVIDENCE_BYTES,
    REFERENCE,
    SavedFiles,
    holds_counters,
    read_main_file,
)
from bench.records.summary import (
    SUMMARY_FILE,
    Summary,
    TraceRecord,
    decode_versioned,
)

if TYPE_CHECKING:
    from bench.records.samples import Samples
    from bench.records.traces import Trace

# In results/, it names each GPU whose runs are published.
RECORDED_GPUS_FILE = "gpus.txt"


class SavedRun(SavedFiles):
    def __init__(self, given: Path) -> None:
        path, text = read_main_file(given)
        if holds_counters(text):
            raise UsageError(f"{given} holds counters, not timings. `profile --from` shows them.")
        self.summary = decode_versioned(text, path, Summary, "a run's summary")
        parts = (files.MANIFEST_FILE, *files.CASE_FOLDERS)
        super().__init__(path, self.summary.run_id, SUMMARY_FILE, parts)

    @cached_property
    def manifest(self) -> dict[str, str]:
        return files.read_manifest(self.folder) if self.folder else {}

    def has_evidence(self, case: str) -> bool:
        """The case's raw files should be there, unless it is the study's, which never had any."""
        return self.folder is not None and case in self.summary.cases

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
        graphs = [files.graph_file(case, name) for case, record in last for name in record.ran]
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


def published_runs() -> list[SavedRun]:
    return [SavedRun(each) for each in published_folders() if (each / SUMMARY_FILE).exists()]


def published_folders() -> list[Path]:
    """Return the folders of the published runs and counters."""
    gpus = (RESULTS / RECORDED_GPUS_FILE).read_text("utf-8").split()
    # The study's suite is recorded under the GPU's name alone.
    suffixes = ["", *sorted(f"-{file.stem}" for file in CASES.glob("*.toml")), "-counters"]
    names = [*(f"{gpu}{suffix}" for gpu in gpus for suffix in suffixes), REFERENCE]
    folders = (RESULTS / name for name in names)
    return [folder for folder in folders if any(folder.glob("*.json"))]
