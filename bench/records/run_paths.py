"""Where a new run may go, and the lock that keeps others out of it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path

from bench.errors import UsageError
from bench.records.summary import SUMMARY_FILE

DEFAULT_PARENT = Path("results")
# Where files are written before they are renamed into place.
STAGING = ".staging"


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
    if path.is_dir() and any(entry.name != STAGING for entry in path.iterdir()):
        raise UsageError(f"{path} is not empty. Give a new or empty folder as --out.")
