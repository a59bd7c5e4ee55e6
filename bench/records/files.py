"""The files of a run: their names, how they are read, and the manifest of their hashes."""

import hashlib
import re
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from bench.errors import UsageError

MANIFEST_FILE = "manifest.json"
# The main file of a record of counters, where a run has its summary.
RECORD_FILE = "replay_jobs.json"
MAX_MANIFEST_BYTES = 64 * 2**20
CASE_FOLDERS = ("samples", "traces", "graphs", "arrays", "lives")
# The driver and the emulator declare a node like this in a DOT file. An edge has an arrow too.
_DRAWN_NODE = re.compile(r'^"?(?:graph_\d+_)?node_\d+"? ?\[', re.MULTILINE)


def samples_file(case: str) -> str:
    return f"samples/{case}.csv"


def life_file(case: str) -> str:
    return f"lives/{case}.csv"


def trace_file(case: str, file: str) -> str:
    return f"traces/{case}/{file}"


def graph_file(case: str, variant: str) -> str:
    return f"graphs/{case}/{variant}.dot"


def arrays_file(case: str) -> str:
    return f"arrays/{case}.npz"


def require_readable(path: Path, most_bytes: int) -> None:
    """A pipe or a device has no size to check, and may never end."""
    try:
        found = path.stat()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise UsageError(f"{str(path)!r} cannot name a file.") from error
    if not stat.S_ISREG(found.st_mode):
        raise UsageError(f"Cannot read {path}: it is a folder, a pipe or a device, and not a file.")
    if found.st_size > most_bytes:
        limit = f"{most_bytes >> 30} GiB" if most_bytes >> 30 else f"{most_bytes >> 20} MiB"
        raise UsageError(f"{path} is over the limit of {limit}.")


def read_text(path: Path, what: str, most_bytes: int = 2**30) -> str:
    """`what` says what the file should be, such as "a case file"."""
    require_readable(path, most_bytes)
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not {what}: it is not UTF-8 text.") from error


def lies_within(path: Path, folder: Path) -> bool:
    """Names come from files that others wrote, and so may links."""
    return path.resolve().is_relative_to(folder.resolve())


def read_manifest(folder: Path) -> dict[str, str]:
    """Return the hashes by file name, or none if the folder has no manifest."""
    path = folder / MANIFEST_FILE
    if not path.exists():
        return {}
    if not lies_within(path, folder):
        raise UsageError(f"{path} lies outside {folder}.")
    text = read_text(path, "a manifest", MAX_MANIFEST_BYTES)
    try:
        return msgspec.json.decode(text, type=dict[str, str])
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} is damaged: {error}") from error


@contextmanager
def aside(target: Path) -> Iterator[Path]:
    """A place to write and then rename from, so that nobody ever reads half a file."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        yield Path(scratch, target.name)


def hash_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def count_drawn_nodes(dot: str) -> int:
    return len(_DRAWN_NODE.findall(dot))
