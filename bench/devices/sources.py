"""The files that a module is built from, and their hash."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from bench.errors import UsageError
from bench.model.plan import Module
from bench.paths import KERNELS

_INCLUDE = re.compile(rb'#\s*include\b\s*(?:[<"]([^>"\n]+)[>"])?')
_HEADER_SUFFIXES = (".h", ".cuh", ".hpp", ".hh", ".inl", ".inc")


def include_folders(module: Module, kernels: Path = KERNELS) -> list[Path]:
    own = (kernels / module.file).parent
    return [own, *map(Path, module.include_folders), kernels / "include"]


def source_files(module: Module, kernels: Path = KERNELS) -> dict[Path, bytes]:
    """The module's file and all that it may include. CUDA's own headers are not among them.

    An #include counts even under a false #if, since a needless rebuild is better than a stale one.
    """
    folders, found = include_folders(module, kernels), dict[Path, bytes]()
    waiting = [kernels / module.file]
    while waiting:
        if (path := waiting.pop().resolve()) in found:
            continue
        try:
            found[path] = path.read_bytes()
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
        for include in _INCLUDE.finditer(found[path]):
            if include[1]:
                places = (
                    folder / include[1].decode(errors="replace")
                    for folder in (path.parent, *folders)
                )
            else:
                # A macro names the file, so it could be any header.
                places = (each for folder in folders for each in _headers_under(folder))
            waiting += filter(Path.is_file, places)
    return found


def source_hash(module: Module, kernels: Path = KERNELS) -> str:
    """Of the text alone, so that it is the same wherever the files lie."""
    return _hash_of(source_files(module, kernels).items())


def folder_hash(folder: Path, pattern: str = "*.cu*") -> str:
    return _hash_of((path, path.read_bytes()) for path in sorted(folder.rglob(pattern)))


def _headers_under(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix in _HEADER_SUFFIXES)


def _hash_of(files: Iterable[tuple[Path, bytes]]) -> str:
    digest = hashlib.sha256()
    for path, text in files:
        # A checkout on Windows may change the line ends, and nothing else.
        digest.update(b"%b\0%b\0" % (bytes(Path(path.name)), text.replace(b"\r\n", b"\n")))
    return digest.hexdigest()
