"""The hashes of a user's Python modules. Nothing else shows whether a callable has changed."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from bench.records.files import hash_file
from bench.user_code import is_library_file, theirs


@contextmanager
def noting_modules(hashes: dict[str, str]) -> Iterator[None]:
    """Adds each module as soon as it is seen, since a later edit does not reach the loaded code."""

    def note() -> None:
        for name in sorted(sys.modules.copy().keys() - hashes.keys() - {"__main__"}):
            if file := _file_of(name):
                hashes[name] = hash_file(file)

    note()
    yield
    note()


def changed_modules(hashes: Mapping[str, str]) -> list[str]:
    return [
        name
        for name, digest in sorted(hashes.items())
        if not (file := _file_of(name)) or hash_file(file) != digest
    ]


def _file_of(name: str) -> Path | None:
    """Return None for a library's module. One that a callable imports may not be loaded yet."""
    with suppress(ImportError, ValueError):
        file = getattr(theirs(find_spec, name), "origin", None)
        if file and not is_library_file(file) and Path(file).is_file():
            return Path(file)
    return None
