"""Compiled files, named by a hash of all that went into them."""

import hashlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.errors import MachineError
from bench.paths import cache_folder


def source_hash(folder: Path, patterns: Iterable[str] = ("*.cu", "*.cuh")) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for pattern in patterns for path in folder.glob(pattern)):
        digest.update(f"{path.name}\0{path.read_text('utf-8')}\0".encode())
    return digest.hexdigest()


def cached_build(name: str, ingredients: object, build: Callable[[Path], object]) -> Path:
    """Calls `build(path)` unless an earlier call with the same ingredients left its result.

    The file's name holds the hash of its content too, so a damaged one is built again.
    """
    folder = cache_folder() / "builds" / _short_hash(repr(ingredients).encode())
    with writing_cache():
        for path in folder.glob(f"*-{name}"):
            if path.name == f"{_short_hash(path.read_bytes())}-{name}":
                return path
        folder.mkdir(parents=True, exist_ok=True)
        # Built aside and renamed, so that no other process loads half a file.
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            built = Path(scratch, name)
            build(built)
            return built.replace(folder / f"{_short_hash(built.read_bytes())}-{name}")


@contextmanager
def writing_cache() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MachineError(
            f"Cannot write the cache {cache_folder()}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a folder that has room and can be written."
        ) from error


def _short_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]
