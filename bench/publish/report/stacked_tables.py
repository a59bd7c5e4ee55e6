"""Joins the like tables of many cases and runs into one, which a reader can sort."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bench.formatting import MISSING
from bench.publish.document import Column, Table


class Part(NamedTuple):
    # What the table is about, such as a case.
    subject: str
    # Of its run. Empty where there is only one.
    label: str
    table: Table


def stacked(parts: Iterable[Part], subject_header: str) -> list[Table]:
    """Tables are alike if their first two columns are. The result has the columns of them all."""
    alike: dict[tuple[str, ...], list[Part]] = {}
    for part in parts:
        alike.setdefault(tuple(each.title for each in part.table.columns[:2]), []).append(part)
    return [_joined(each, subject_header) for each in alike.values()]


def _joined(parts: Sequence[Part], subject_header: str) -> Table:
    """The rows that several runs have for one subject and one name follow each other."""
    order: list[tuple[str, int]] = []
    columns: dict[tuple[str, int], Column] = {}
    rows: dict[str, dict[tuple[str, int], list[tuple[str, dict[tuple[str, int], str]]]]] = {}
    for subject, label, table in parts:
        keys = _numbered(column.title for column in table.columns)
        for at, key in enumerate(keys):
            if key not in columns:
                order.insert(order.index(keys[at - 1]) + 1 if at else 0, key)
                columns[key] = table.columns[at]
        names = _numbered(row[0].strip() for row in table.rows)
        for name, row in zip(names, table.rows, strict=True):
            cells = dict(zip(keys, row, strict=True))
            rows.setdefault(subject, {}).setdefault(name, []).append((label, cells))
    first, *rest = order
    run_column = [Column("run", True)] if any(part.label for part in parts) else []
    header = [
        Column(subject_header, True),
        columns[first],
        *run_column,
        *map(columns.__getitem__, rest),
    ]
    lines = [
        [subject, cells[first], *[label] * len(run_column), *(cells.get(k, MISSING) for k in rest)]
        for subject, by_name in rows.items()
        for of_runs in by_name.values()
        for label, cells in of_runs
    ]
    return Table(header, lines)


def _numbered(names: Iterable[str]) -> list[tuple[str, int]]:
    """Each name with the number of its repeat, since two columns or two rows may share one."""
    seen: dict[str, int] = {}
    numbered = []
    for name in names:
        seen[name] = seen.get(name, 0) + 1
        numbered.append((name, seen[name]))
    return numbered
