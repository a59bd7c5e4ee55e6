"""The files of a stored record: its main JSON file, and the raw evidence if that came with it."""

from collections.abc import Callable, Iterable
from pathlib import Path, PureWindowsPath
from typing import TypeVar

import msgspec

from bench.errors import CheckError
from bench.paths import RESULTS
from bench.records import files
from bench.records.files import RECORD_FILE
from bench.records.summary import SUMMARY_FILE

REFERENCE = "reference"
MAX_EVIDENCE_BYTES, MAX_HASHED_BYTES = 2**30, 2**40

_Parsed = TypeVar("_Parsed")


class EvidenceError(CheckError):
    """A fault of one file. Its message has the file's path, and `portable` can be published."""

    def __init__(self, path: Path, name: str, problem: str) -> None:
        super().__init__(f"{path} {problem}.")
        self.portable = f"{portable_name(name)} {problem}."


def portable_name(name: str) -> str:
    """Return a file's name within its folder. One that leads elsewhere is cut to its last part."""
    path = PureWindowsPath(name)  # which understands the separators and roots of every system
    return f".../{path.name}" if path.anchor or ".." in path.parts else name


def read_main_file(path: Path) -> tuple[Path, str]:
    """Takes that file or its folder, and returns the file and its text."""
    # The study's figures are in every install, whatever the working folder.
    if path.parts[-2:] == (RESULTS.name, REFERENCE) and not path.exists():
        path = RESULTS / REFERENCE
    if path.is_dir():
        is_profile = (path / RECORD_FILE).exists() and not (path / SUMMARY_FILE).exists()
        path /= RECORD_FILE if is_profile else SUMMARY_FILE
    return path, files.read_text(path, "a run's summary")


class _Jobs(msgspec.Struct):
    jobs: msgspec.Raw = msgspec.Raw()


def holds_counters(text: str) -> bool:
    """Python writes NaN into JSON, so a file may be such a record without being strict JSON."""
    try:
        return bool(msgspec.json.decode(text, type=_Jobs).jobs)
    except (msgspec.DecodeError, RecursionError):
        return '"jobs"' in text and '"timing_cases"' not in text


class SavedFiles:
    """`folder` is None for a bare file. Whatever the main file's name, it is SUMMARY_FILE here."""

    def __init__(self, path: Path, run_id: str, usual_name: str, parts: Iterable[str]) -> None:
        """The file stands for its folder if it has the usual name and any part is there."""
        self.summary_path, self.run_id = path, run_id
        # What a record or a page calls the file, since they must not say where it is kept.
        self.summary_name = path.name
        home, owns_home = path.parent, path.name == usual_name
        self.folder = home if owns_home and any((home / part).exists() for part in parts) else None
        self.location = home.resolve() if owns_home else home.resolve() / self.summary_path.name
        self.name = self.location.name if owns_home else self.location.stem
        self._digests: dict[str, str] = {}

    def path_of(self, name: str) -> Path:
        return self.summary_path if name == SUMMARY_FILE else self.summary_path.parent / name

    def fault(self, name: str, problem: str) -> EvidenceError:
        shown = self.summary_name if name == SUMMARY_FILE else name
        return EvidenceError(self.path_of(name), shown, problem)

    def digest(self, name: str) -> str:
        if name not in self._digests:
            self._digests[name] = files.hash_file(self._existing(name))
        return self._digests[name]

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


def file_within(folder: Path, name: str) -> Path:
    path = folder / name
    if not path.is_file():
        raise EvidenceError(path, name, "is missing")
    if not files.lies_within(path, folder):
        raise EvidenceError(path, name, "lies outside its folder")
    return path
