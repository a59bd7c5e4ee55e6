"""Loads and calls a user's Python, so that its exceptions can be told from ours."""

import importlib.util
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any, Self, TypeVar

from bench.errors import BenchError, UsageError, unknown

TARGET_FORM = "FILE.py:FUNCTION"
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Target:
    file: Path
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Also takes pytest's FILE.py::FUNCTION."""
        file, _, name = text.rpartition(":")
        file = file.removesuffix(":")
        if not file or not all(part.isidentifier() for part in name.split(".")):
            raise UsageError(f"'{text}' should read {TARGET_FORM}, as in model.py:step.")
        if not (path := Path(file).expanduser()).is_file():
            raise UsageError(f"There is no file {file}.")
        return cls(path, name)

    def __str__(self) -> str:
        return f"{self.file}:{self.name}"

    def load(self) -> Any:
        """The name's value now. The file runs the first time only."""
        found: object = _module(self.file.resolve())
        for part in self.name.split("."):
            if not theirs(hasattr, found, part):
                known = [each for each in dir(found) if not each.startswith("__")]
                raise unknown("name", part, known, f"{self.file} does not define it.")
            found = getattr(found, part)
        return found


def theirs(function: Callable[..., _Result], *arguments: object) -> _Result:
    """In a traceback, what follows this frame is the user's."""
    return function(*arguments)


@contextmanager
def running_user_code() -> Iterator[None]:
    """For a command: the user's prints are messages, and their exceptions are bad input."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        raised: BaseException = error
        is_ours, frames = _after_entry(raised.__traceback__)
        # A generator of ours turns their StopIteration into a RuntimeError.
        if is_ours and isinstance(error.__cause__, StopIteration):
            raised = error.__cause__
            is_ours, frames = _after_entry(raised.__traceback__)
        if is_ours or isinstance(error, BenchError):
            raise
        shown = "".join(traceback.format_exception(type(raised), raised, frames))
        raise UsageError(f"Your code raised an exception:\n{shown.rstrip()}") from None


@cache
def is_library_file(file: str) -> bool:
    path = Path(file)
    homes = Path(sysconfig.get_path("stdlib")), Path(__file__).parent
    # Compiled extensions report their sources by relative paths.
    is_compiled = path.suffix in (".pyx", ".pxi") or file.startswith("<frozen ")
    is_installed = not _LIBRARY_FOLDERS.isdisjoint(path.parts)
    return is_compiled or is_installed or any(map(path.is_relative_to, homes))


def _after_entry(frames: TracebackType | None) -> tuple[bool, TracebackType | None]:
    """Whether the user's code was never entered, and otherwise the frames from there on."""
    while frames and frames.tb_frame.f_code is not theirs.__code__:
        frames = frames.tb_next
    is_ours, frames = frames is None, frames and frames.tb_next
    while frames and frames.tb_frame.f_code.co_filename.startswith("<frozen importlib"):
        frames = frames.tb_next
    return is_ours, frames


def _module(file: Path) -> ModuleType:
    """Runs the file as `python FILE` would, but under its own name, so no main guard opens."""
    name = file.stem
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(file):
            return sys.modules[name]
        name += "_"
    loader = SourceFileLoader(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec  # it is None only for want of a loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(file.parent))
    sys.argv = [str(file)]
    theirs(loader.exec_module, module)
    return module
