"""The files that a module is built from, and their hash."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from bench.errors import UsageError
from bench.model.plan import Module, Plan
from bench.paths import KERNELS
from bench.records.files import lies_within
from bench.records.summary import Source
from bench.redaction import without_folders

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


def source_of(module: Module, kernels: Path = KERNELS) -> Source:
    """Our own defines only spell the case and the configuration, which a run records anyway."""
    sha256 = source_hash(module, kernels)
    if not module.is_users:
        return Source(module.file, sha256, module.options)
    options = (*module.options, *(f"-D{name}={value}" for name, value in module.defines))
    return Source(Path(module.file).name, sha256, tuple(map(without_folders, options)), True)


def sources_of(plan: Plan, kernels: Path = KERNELS) -> list[Source]:
    modules = dict.fromkeys(launch.kernel.module for launch in plan.launches)
    # Builds of one of our files differ only in their defines, so one of them stands for all.
    distinct = {each if each.is_users else (each.file, each.options): each for each in modules}
    return list(dict.fromkeys(source_of(module, kernels) for module in distinct.values()))


def has_changed(source: Source, kernels: Path = KERNELS) -> bool:
    """For one of our own files. Its name comes from a stored run, and so is not trusted."""
    path = kernels / source.file
    if "\0" in source.file or not (lies_within(path, kernels) and path.is_file()):
        return True
    return source_hash(Module(source.file), kernels) != source.sha256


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
