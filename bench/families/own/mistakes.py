"""Says where in a user's Python file a workload was described wrongly."""

import inspect
import operator
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

from bench.errors import UsageError

_OWN_FOLDER = str(Path(__file__).parent)


def calling_frame() -> FrameType:
    """Return the innermost frame that belongs to whoever called the workload."""
    return next(
        frame
        for frame, _ in traceback.walk_stack(inspect.currentframe())
        if not frame.f_code.co_filename.startswith(_OWN_FOLDER)
        and frame.f_globals.get("__name__") != "contextlib"
    )


def calling_line() -> str:
    frame = calling_frame()
    return f"{Path(frame.f_code.co_filename).name}, line {frame.f_lineno}"


@contextmanager
def blaming(line: str | None = None) -> Iterator[str]:
    """A UsageError from within starts with the line, which by default is the caller's."""
    line = line or calling_line()
    try:
        yield line
    except UsageError as error:
        raise UsageError(f"{line}: {error}") from None


def whole_number(value: Any, what: str, least: int, most: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        advice = " Divide with // and round up." if isinstance(value, float) else ""
        raise UsageError(f"{what} must be a whole number, not {value!r}.{advice}") from None
    if not least <= number <= most:
        raise UsageError(f"{what} must be from {least:,} to {most:,}, not {number:,}.")
    return number
