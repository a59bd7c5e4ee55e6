"""Whole columns of an Nsight Systems SQLite export, which is never written to."""

import json
import sqlite3
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from bench.errors import UsageError
from bench.model.plan import Array

MAX_ROWS = 100_000_000
_ROWS_A_CHUNK = 125_000
_READERS = 4


class ExportTables:
    """Every method raises sqlite3.Error if the file is damaged."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # Even a read-only connection to a file in WAL mode would leave files beside it.
        has_log = path.with_name(f"{path.name}-wal").exists()
        self._address = f"{path.resolve().as_uri()}?mode=ro{'' if has_log else '&immutable=1'}"
        # Views are left out: they are programs, and need not end.
        found = self.rows(
            "SELECT m.name, c.name FROM sqlite_master m, pragma_table_info(m.name) c "
            "WHERE m.type = 'table' AND m.sql NOT LIKE 'CREATE VIRTUAL%'"
        )
        self._columns: dict[str, set[str]] = {}
        for table, column in found:
            self._columns.setdefault(table, set()).add(column)

    def has(self, table: str, *columns: str) -> bool:
        return table in self._columns and self._columns[table].issuperset(columns)

    def column(self, table: str, *names: str, otherwise: object = "NULL") -> str:
        """An expression for the first of these that has a value. Columns vary between versions."""
        present = [f'"{name}"' for name in names if self.has(table, name)]
        return f"coalesce({', '.join(present)}, {otherwise})" if present else f"{otherwise}"

    def rows(self, query: str, *parameters: object) -> list[Any]:
        with closing(sqlite3.connect(self._address, uri=True)) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")
            return connection.execute(query, parameters).fetchall()

    def strings(self, ids: Iterable[int]) -> dict[int, str]:
        """Read only these strings, since the table also holds the user's environment."""
        if not self.has("StringIds", "id", "value"):
            return {}
        query = (
            "SELECT id, CAST(value AS TEXT) FROM StringIds "
            "WHERE id IN (SELECT value FROM json_each(?)) AND value IS NOT NULL"
        )
        return dict(self.rows(query, json.dumps(list(ids))))

    def integers(
        self, table: str, expressions: dict[str, str], where: str = "1"
    ) -> dict[str, Array]:
        """Read a column for each expression, none of which may be null.

        SQLite joins the values of each into one text, which NumPy parses. That makes no Python
        object for a value, and lets several threads read at once.
        """
        if not (self.has(table) and self.rows(f"SELECT 1 FROM {table} LIMIT 1")):
            return {name: np.zeros(0, np.int64) for name in expressions}
        ((count, first, last),) = self.rows(
            f"SELECT (SELECT count(*) FROM {table}), "
            f"(SELECT min(rowid) FROM {table}), (SELECT max(rowid) FROM {table})"
        )
        if count > MAX_ROWS:
            raise UsageError(
                f"{self._path} has {count:,} rows in {table}; the limit is {MAX_ROWS:,}."
            )
        constants = {
            name: int(each) for name, each in expressions.items() if each.lstrip("-").isdigit()
        }
        read = [name for name in expressions if name not in constants]
        joined = ", ".join(f"group_concat(CAST({expressions[name]} AS INTEGER))" for name in read)
        query = f"SELECT {joined} FROM {table} WHERE rowid BETWEEN ? AND ? AND {where}"
        if last < first:
            raise sqlite3.DatabaseError(f"the rows of {table} are out of order")
        step = (last - first) // (count // _ROWS_A_CHUNK + 1) + 1

        def chunk(start: int) -> list[Array]:
            (texts,) = self.rows(query, start, min(last, start + step - 1))
            return [np.fromstring(text or "", np.int64, sep=",") for text in texts]

        with ThreadPoolExecutor(_READERS) as pool:
            chunks = list(pool.map(chunk, range(first, last + 1, step)))
        columns = {name: np.concatenate([each.pop(0) for each in chunks]) for name in read}
        for name, value in constants.items():
            columns[name] = np.full(len(columns[read[0]]), value, np.int8)
        return columns
