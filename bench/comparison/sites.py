"""Finds where in a user's call something happened, in their code and in the library below it."""

import linecache
import traceback
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from bench.user_code import is_library_file, theirs

# These modules only pass a call on.
_PLUMBING = ("torch._", "torch.overrides", "bench.", "warnings", "_py_warnings")


class Line(NamedTuple):
    function: str
    place: str
    text: str


class Site(NamedTuple):
    user: Line | None
    # The innermost line of a library that the user's line has called.
    library: Line | None
    # All the functions that were running below the user's line.
    below: tuple[str, ...]

    @property
    def place(self) -> str:
        line = self.library or self.user
        return line.place if line else ""

    @property
    def shown(self) -> list[str]:
        user, library = self.user, self.library
        lines = [f"{user.place}: {user.text}"] if user else []
        if library:
            lines.append(f"in {library.function} ({library.place}): {library.text}")
        return lines


def site_of_error(error: BaseException) -> Site:
    return _site(traceback.walk_tb(error.__traceback__))


def site_of_caller(frame: FrameType) -> Site:
    return _site(reversed(list(traceback.walk_stack(frame))))


def _site(outermost_first: Iterable[tuple[FrameType, int]]) -> Site:
    # A dispatch mode runs the operation that the line before it asked for.
    frames = list(
        takewhile(lambda at: at[0].f_code.co_name != "__torch_dispatch__", outermost_first)
    )
    user = None
    below: list[tuple[Line, bool]] = []
    for frame, number in frames:
        code = frame.f_code
        place = f"{Path(code.co_filename).name}, line {number}"
        line = Line(code.co_qualname, place, linecache.getline(code.co_filename, number).strip())
        if code is theirs.__code__:
            user, below = None, []
        elif is_library_file(code.co_filename):
            below.append((line, str(frame.f_globals.get("__name__")).startswith(_PLUMBING)))
        else:
            user, below = line, []
    # Compiled code has no text to show.
    shown = (line for line, is_plumbing in reversed(below) if line.text and not is_plumbing)
    return Site(user, next(shown, None), tuple(line.function for line, _ in below))
