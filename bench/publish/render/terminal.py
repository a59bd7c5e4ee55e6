"""A document for Rich to print."""

import io
from collections.abc import Iterable, Iterator

import rich.table
from rich import box
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.text import Text

from bench.publish.document import Block, Fold, Heading, Items, Note, Table, Words, printable

_STYLES = {"strong": "bold", "aside": "dim", "warning": "yellow", "fault": "red"}
_WIDTH = 80
# A table of no more columns gains too little from narrower gaps, and folds its text instead.
_FEW_COLUMNS = 4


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
        file=text, width=_WIDTH, color_system=None, force_jupyter=False, markup=False, emoji=False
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
    cells = [list(map(_one_line, row)) for row in table.rows]
    widths = [
        max((cell_len(row[at]) for row in cells), default=0) for at in range(len(table.columns))
    ]
    titles, gap = list(map(_one_line, table.columns)), 2

    def is_too_wide() -> bool:
        longest = (max(map(cell_len, title.split("\n"))) for title in titles)
        return sum(map(max, widths, longest)) + gap * (len(titles) - 1) > _WIDTH

    if is_too_wide():
        titles = list(map(_in_two_lines, titles, widths))
    if is_too_wide() and len(titles) > _FEW_COLUMNS:
        gap = 1
    # The box puts one space between columns.
    built = rich.table.Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, gap - 1, 0, 0)
    )
    for title, column in zip(titles, table.columns, strict=True):
        is_text = isinstance(column, Words)
        built.add_column(
            title, justify="left" if is_text else "right", overflow="fold", no_wrap=not is_text
        )
    for row in cells:
        built.add_row(*row)
    return built


def _in_two_lines(title: str, room: int) -> str:
    """Break a title that is wider than its cells where that leaves it narrowest."""
    if cell_len(title) <= room:
        return title
    halves = [(title[:at], title[at + 1 :]) for at, letter in enumerate(title) if letter == " "]
    return "\n".join(min(halves, key=lambda pair: max(map(cell_len, pair)), default=[title]))


def _one_line(text: str) -> str:
    """A line break in a name would let the rest of it pass for a line of ours."""
    return printable(text.replace("\n", " "))
