"""Turns a user's source, defines and options into a module."""

import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from bench.errors import UsageError
from bench.families.own.copies import file_holding
from bench.model.plan import Module
from bench.records.files import require_readable

_MOST_SOURCE_BYTES = 16 * 2**20
_WITH_VALUE = re.compile(r"(-I|--include-path|-D|--define-macro)[= ]?(.*)", re.DOTALL)
# People bring these from nvcc's command line. NVRTC always optimises, and refuses them.
_OPTIMISING = ("-O2", "-O3")


def module_of(source: Any, home: Path) -> Module:
    """`source` is a file, relative to `home`, or the source's own text."""
    if isinstance(source, str) and "__global__" in source and "{" in source:
        return Module(str(file_holding(source)), include_folders=(str(home),))
    if not isinstance(source, str | PathLike):
        raise UsageError(f"The source must be a CUDA file's path or its text, not {source!r}.")
    if not (path := home / Path(source).expanduser()).is_file():
        raise UsageError(f"There is no file {path}. A source's path starts from the Python file.")
    require_readable(path, _MOST_SOURCE_BYTES)
    return Module(str(path.absolute()))


def with_options(
    module: Module,
    home: Path,
    defines: Mapping[str, object] | None,
    options: str | Iterable[str],
    include: str | PathLike[str] | Iterable[str | PathLike[str]],
) -> Module:
    """Folders and defines among the options are taken out, so that their files are hashed too."""
    if not isinstance(defines or {}, Mapping):
        raise UsageError("`defines` must be a dict, such as {'TILE': 32}.")
    given = dict(defines or {})
    folders = [include] if isinstance(include, str | PathLike) else list(include)
    words, kept = iter(shlex.split(options) if isinstance(options, str) else options), []
    for word in map(str, words):
        if found := _WITH_VALUE.fullmatch(word):
            value = found[2] or str(next(words, ""))
            if found[1] in ("-I", "--include-path"):
                folders.append(value)
            else:
                name, has_value, text = value.partition("=")
                given[name] = text if has_value else 1
        elif word.startswith(("-include", "--pre-include")):
            raise UsageError(f"Instead of the option {word}, put an #include in the source.")
        elif word not in _OPTIMISING:
            kept.append(word)
    paths = [(home / Path(folder).expanduser()).absolute() for folder in folders]
    if missing := [path for path in paths if not path.is_dir()]:
        raise UsageError(f"There is no folder {missing[0]} to include headers from.")
    merged = dict(module.defines) | {name: _text(name, value) for name, value in given.items()}
    return replace(
        module,
        defines=tuple(sorted(merged.items())),
        options=(*module.options, *kept),
        include_folders=(*module.include_folders, *map(str, paths)),
    )


def _text(name: object, value: object) -> str:
    if not (isinstance(name, str) and name.partition("(")[0].isidentifier()):
        raise UsageError(f"{name!r} cannot name a define.")
    text = "1" if value is None else str(int(value) if isinstance(value, bool) else value)
    if "\n" in text or "\0" in text:
        raise UsageError(f"The define {name} must be one line of text.")
    return text
