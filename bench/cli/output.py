"""Results go to standard output; progress and messages go to standard error."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from bench.publish.document import UNPRINTABLE, Block, printable
from bench.records.summary import encode_json

if TYPE_CHECKING:
    from rich.console import Console


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    # Names and paths come from users, and must stay text.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_all(blocks: Iterable[Block], *, stderr: bool = False, wrap: bool = True) -> None:
    from bench.publish.render.terminal import to_terminal

    terminal = console(stderr=stderr)
    for part in to_terminal(blocks):
        terminal.print(part, soft_wrap=not wrap)


def print_markdown(blocks: Iterable[Block]) -> None:
    from bench.publish.render.markdown import to_markdown

    sys.stdout.buffer.write(to_markdown(blocks).encode(errors="replace"))


def print_json(document: object) -> None:
    """JSON escapes only some control characters by itself. A reader gets the same strings."""
    text = encode_json(document).decode()
    sys.stdout.buffer.write(UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode())


def print_message(text: object) -> None:
    print(printable(str(text).expandtabs()), file=sys.stderr)


def print_left_out(cases: list[str]) -> None:
    if cases:
        print_message(f"Left out, for want of the variants named: {', '.join(cases)}")
