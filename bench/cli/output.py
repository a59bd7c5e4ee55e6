"""Results go to standard output; progress and messages go to standard error."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from bench.records.summary import encode_json

if TYPE_CHECKING:
    from rich.console import Console, RenderableType


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    # Names and paths come from users, and must stay text.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_all(parts: Iterable["RenderableType"]) -> None:
    terminal = console()
    for part in parts:
        terminal.print(part)


def print_json(document: object) -> None:
    sys.stdout.buffer.write(encode_json(document))
