"""Compiled files, named by a hash of all that went into them."""

import hashlib
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from bench.errors import MachineError
from bench.paths import cache_folder


def source_hash(folder: Path, patterns: Iterable[str] = ("*.cu", "*.cuh")) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for pattern in patterns for path in folder.glob(pattern)):
        digest.update(f"{path.name}\0{path.read_text('utf-8')}\0".encode())
    return digest.hexdigest()


def cached_build(name: str, ingredients: object, build: Callable[[Path], object]) -> Path:
    """Calls `build(path)` unless an earlier call with the same ingredients left its result."""
    key = hashlib.sha256(repr(ingredients).encode()).hexdigest()[:24]
    target = cache_folder() / f"{key}-{name}"
    try:
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            # Built aside and renamed, so that no other process loads half a file.
            with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
                build(Path(scratch, name))
                Path(scratch, name).replace(target)
    except OSError as error:
        raise MachineError(
            f"Cannot write the build cache {target.parent}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a folder that has room and can be written."
        ) from error
    return target
