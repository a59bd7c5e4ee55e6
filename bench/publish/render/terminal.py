"""A document for Rich to print."""

import io
from collections.abc import Iterable, Iterator

import rich.table
from rich import box
from rich.console import Console, RenderableType
from rich.text import Text

from bench.publish.document import Block, Fold, Heading, Items, Note, Table, printable

_STYLES = {"strong": "bold", "aside": "dim", "warning": "yellow", "fault": "red"}


def to_terminal(blocks: Iterable[Block]) -> Iterator[RenderableType]:
    for block in blocks:
        match block:
            case str():
                yield _one_line(block)
            case Heading(text, detail):
                yield Text.assemble((_one_line(text), "bold"), detail and f": {_one_line(detail)}")
            case Note(text, tone):
                yield Text(_one_line(text), _STYLES[tone])
            case Items(lines) if lines:
                yield _items(lines)
            case Table():
                yield _table(block)
            case Fold(_, inner):
                yield from to_terminal(inner)


def to_text(blocks: Iterable[Block]) -> str:
    text = io.StringIO()
    plain = Console(
        file=text, width=80, color_system=None, force_jupyter=False, markup=False, emoji=False
    )
    for part in to_terminal(blocks):
        plain.print(part)
    return "\n".join(map(str.rstrip, text.getvalue().splitlines()))


def _items(lines: Iterable[str]) -> rich.table.Table:
    grid = rich.table.Table.grid()
    grid.add_column(no_wrap=True, width=2)
    grid.add_column(overflow="fold")
    for line in lines:
        grid.add_row("-", _one_line(line))
    return grid


def _table(table: Table) -> rich.table.Table:
    built = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    for column in table.columns:
        # Where room is short, text folds and figures stay whole.
        is_text = column.is_text
        built.add_column(
            printable(column.header),
            justify="left" if is_text else "right",
            overflow="fold",
            no_wrap=not is_text,
        )
    for row in table.rows:
        built.add_row(*map(_one_line, row))
    return built


def _one_line(text: str) -> str:
    """A line break in a name would let the rest of it pass for a line of ours."""
    return printable(text.replace("\n", " "))
