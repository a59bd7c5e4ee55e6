"""Edited copies of a user's files. They lie in the cache, and the user's own are never written."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from bench.devices.build_cache import short_hash, write_to_cache
from bench.devices.sources import source_files
from bench.errors import UsageError
from bench.model.plan import Module
from bench.paths import KERNELS, cache_folder

Files = dict[Path, bytes]


def file_holding(text: str) -> Path:
    data = text.encode()
    path = cache_folder().absolute() / "sources" / short_hash(data) / "source.cu"
    _write(path, data)
    return path


def users_files(module: Module) -> Files:
    """The module's own file comes first."""
    ours = (KERNELS / "include").resolve()
    files = {path: text for path, text in source_files(module).items() if path.parent != ours}
    if wide := [path for path, text in files.items() if b"\0" in text]:
        raise UsageError(f"{wide[0]} is not UTF-8 text. Save it as UTF-8.")
    return files


def edited_copy(module: Module, edit: Callable[[Files], Files]) -> Module:
    """The copies lie as the originals do, so every relative #include finds its file."""
    files = users_files(module)
    if (edited := edit(files)) == files:
        return module
    root = cache_folder().absolute() / "sources" / short_hash(repr(edited).encode())

    def copy_of(path: Path) -> Path:
        return root / path.resolve().relative_to("/")

    for path, text in edited.items():
        _write(copy_of(path), text)
    folders = [Path(module.file).parent, *map(Path, module.include_folders)]
    # The original folders come last. They serve a header that is a link to another place.
    searched = (*map(copy_of, folders), *folders)
    return replace(
        module, file=str(copy_of(Path(module.file))), include_folders=tuple(map(str, searched))
    )


def _write(path: Path, data: bytes) -> None:
    if not (path.is_file() and path.read_bytes() == data):
        write_to_cache(path, data)
