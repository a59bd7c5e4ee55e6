"""The archive of a GPU pass: pass.json, the tuner's winners, and each step's logs and runs."""

import tarfile
import zlib
from collections.abc import Mapping
from itertools import chain, count
from pathlib import Path
from typing import Literal

from msgspec import Struct

from bench.counters.record import REPORT_FILE
from bench.devices.sources import folder_hash
from bench.errors import UsageError
from bench.paths import KERNELS
from bench.records.files import aside, require_readable
from bench.records.summary import encode_json, read_versioned
from gpu_pass.commands import Family

_CONTENTS_FILE = "pass.json"
_MAX_BYTES = 2**30


class Ending(Struct):
    """How a command ended. One that is skipped is of no use on that machine."""

    status: Literal["passed", "failed", "unfinished", "skipped"]
    reason: str = ""

    @property
    def is_verdict(self) -> bool:
        return self.status in ("passed", "failed")

    def __str__(self) -> str:
        return f"was skipped: {self.reason}" if self.status == "skipped" else self.reason


class Outcome(Struct):
    commands: dict[str, Ending]
    seconds: float = 0

    @property
    def status(self) -> str:
        found = {ending.status for ending in self.commands.values()}
        return next((each for each in ("failed", "unfinished") if each in found), "passed")


class Contents(Struct):
    # Of each folder of kernels/, by its name.
    kernel_sha256: dict[str, str]
    steps: dict[str, Outcome]


def kernel_hashes() -> dict[str, str]:
    return {folder.name: folder_hash(folder) for folder in sorted(KERNELS.glob("*/"))}


def kernels_of(family: Family, hashes: Mapping[str, str]) -> dict[str, str | None]:
    """The hashes of the folders whose change outdates what was found about the family."""
    folders = "include", "harness", "own" if family == "workloads" else family
    return {folder: hashes.get(folder) for folder in folders}


def unused_name(wanted: Path) -> Path:
    """An earlier archive may be the only copy of its evidence, so a later one gets a number."""
    stem, dot, suffixes = wanted.name.partition(".")
    numbered = (wanted.with_name(f"{stem}-{number}{dot}{suffixes}") for number in count(2))
    return next(path for path in chain([wanted], numbered) if not path.exists())


def pack(folder: Path, contents: Contents, archive: Path) -> None:
    """Replaces the archive in one step, so that it is whole whenever the pass is killed."""

    def without_reports(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        # Nsight Compute's reports are large, hold the machine's paths, and are not needed.
        return None if member.name.endswith(REPORT_FILE) else member

    (folder / _CONTENTS_FILE).write_bytes(encode_json(contents))
    with aside(archive) as scratch:
        with tarfile.open(scratch, "w:gz", compresslevel=3) as tar:
            tar.add(folder, ".", filter=without_reports)
        scratch.replace(archive)


def unpack(archive: Path, folder: Path) -> Contents:
    """Archives come from other people, so only plain files are taken, and only into the folder."""
    require_readable(archive, _MAX_BYTES)
    try:
        with tarfile.open(archive) as tar:
            total_bytes = 0
            for member in tar:
                if (total_bytes := total_bytes + member.size) > _MAX_BYTES:
                    raise UsageError(f"{archive} unpacks to more than the limit of 1 GiB.")
                if not (member.isfile() or member.isdir()):
                    raise UsageError(f"{archive} holds {member.name!r}, which is no plain file.")
                tar.extract(member, folder, filter="data")
    except (tarfile.TarError, zlib.error, EOFError, OSError) as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise UsageError(f"{archive} is damaged, or is no archive: {cause}.") from error
    if not (folder / _CONTENTS_FILE).is_file():
        raise UsageError(f"{archive} has no {_CONTENTS_FILE}, so scripts/gpu-pass did not make it.")
    return read_versioned(folder / _CONTENTS_FILE, Contents, "the contents of a GPU pass")
