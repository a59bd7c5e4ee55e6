"""Writes the files that commands make, without losing any that they read or did not write."""

import errno
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal

from bench.errors import MachineError, UsageError
from bench.records.files import CASE_FOLDERS, MANIFEST_FILE, aside
from bench.records.summary import SUMMARY_FILE, read_versioned
from bench.records.verification import Verification

# Enough for a page's style, its title and its list of sections.
_PAGE_HEAD_BYTES = 64 * 1024
_REPORT_SECTIONS = b'<nav><a href="#section-0">Findings</a><a href="#section-1">Figures</a>'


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


def require_replaceable(out: Path, kind: Literal["report", "page", "verification"]) -> None:
    """An empty file, as mktemp makes, has nothing to lose. Nor has a pipe or a device."""
    command, is_ours = _WRITERS[kind]
    if out.is_file() and out.stat().st_size and not is_ours(out):
        raise UsageError(
            f"{out} exists, and is not a {kind} that `launchbench {command}` wrote. "
            "Give another name, or remove it."
        )


def _page_kind(path: Path) -> Literal["report", "page"] | None:
    """Two commands write pages in one layout, and their lists of sections tell them apart."""
    with path.open("rb") as file:
        head = file.read(_PAGE_HEAD_BYTES)
    if b"content=\"default-src 'none';" not in head or b"<title>launchbench: " not in head:
        return None
    return "report" if _REPORT_SECTIONS in head else "page"


def _is_our_verification(path: Path) -> bool:
    """The study's own record has the same form, but none of our checks."""
    try:
        return read_versioned(path, Verification, "a verification").checks is not None
    except UsageError:
        return False


_WRITERS: dict[str, tuple[str, Callable[[Path], bool]]] = {
    "report": ("report", lambda path: _page_kind(path) == "report"),
    "page": ("explain", lambda path: _page_kind(path) == "page"),
    "verification": ("verify", _is_our_verification),
}


def replace_file(path: Path, data: bytes) -> None:
    """Write the file in one step, so that a full disk leaves the old one. A link stays a link."""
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
