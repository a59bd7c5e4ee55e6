"""Writes the files that commands make, without losing any that they read or did not write."""

import errno
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from bench.errors import MachineError, UsageError
from bench.records.files import CASE_FOLDERS, MANIFEST_FILE, aside
from bench.records.summary import SUMMARY_FILE, read_versioned
from bench.records.verification import Verification


def require_no_input(out: Path, inputs: Iterable[Path]) -> None:
    target = out.resolve()
    in_a_run = any(
        (home / MANIFEST_FILE).exists()
        and (home / SUMMARY_FILE).exists()
        and target.relative_to(home).parts[0] in (SUMMARY_FILE, MANIFEST_FILE, *CASE_FOLDERS)
        for home in target.parents
    )
    if target in map(Path.resolve, inputs) or in_a_run:
        raise UsageError(f"Writing {out} would replace an input, or change a run's evidence.")
    if target.is_dir():
        raise UsageError(f"{out} is a folder. Give a file's name.")


def require_replaceable(out: Path, kind: Literal["page", "verification"]) -> None:
    """An empty file, as mktemp makes, has nothing to lose. Nor has a pipe or a device."""
    if out.is_file() and out.stat().st_size and not _IS_OURS[kind](out):
        raise UsageError(
            f"{out} exists, and is not a {kind} that launchbench wrote. "
            "Give another name, or remove it."
        )


def _is_our_page(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(1024)
    return b"content=\"default-src 'none';" in head and b"<title>launchbench: " in head


def _is_our_verification(path: Path) -> bool:
    """The study's own record has the same form, but none of our checks."""
    try:
        return read_versioned(path, Verification, "a verification").checks is not None
    except UsageError:
        return False


_IS_OURS = {"page": _is_our_page, "verification": _is_our_verification}


def replace_file(path: Path, data: bytes) -> None:
    """In one step, so that a full disk leaves the old content. A link stays a link."""
    target = path.resolve()
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # a pipe or a device, which must not be replaced
            return
        if target.exists() and not os.access(target, os.W_OK):
            raise UsageError(f"Cannot write {path}: it is read-only.")
        with aside(target) as scratch:
            scratch.write_bytes(data)
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)
    except OSError as error:
        kind = MachineError if error.errno in (errno.ENOSPC, errno.EDQUOT) else UsageError
        raise kind(f"Cannot write {path}: {error.strerror}.") from error
