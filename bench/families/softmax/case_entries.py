"""A softmax case from a table of a case file."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import msgspec

from bench.contract.registry import name_forms
from bench.errors import UsageError
from bench.families.softmax.cases import Case, Family, case_from_name, split_type
from bench.records.files import lies_within

_Count = Annotated[int, msgspec.Meta(ge=1)]


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    family: Family | None = None
    rows: _Count | None = None
    cols: _Count | None = None
    row_lengths: list[int] | None = None
    input: str | None = None


def case_from_entry(table: Mapping[str, Any], folder: Path) -> Case:
    entry = msgspec.convert(table, _Entry)
    described = _described_case(entry)
    case = case_from_name(entry.name) or described
    if case is None:
        raise UsageError(
            f"case {entry.name} needs `rows` and `cols`, or `row_lengths`, "
            f"or a name of the form {name_forms()}."
        )
    if described not in (None, case) or entry.family not in (None, case.family):
        raise UsageError(f"the keys of case {entry.name} contradict its name. Rename it.")
    if entry.input is None:
        return case
    if not lies_within(folder / entry.input, folder):
        raise UsageError(
            f"the input of case {entry.name} must lie in this file's folder, or below."
        )
    return replace(case, input=folder / entry.input)


def _described_case(entry: _Entry) -> Case | None:
    _, dtype = split_type(entry.name)
    if entry.row_lengths is None:
        if entry.rows is None and entry.cols is None:
            return None
        if entry.rows is None or entry.cols is None:
            raise UsageError(f"case {entry.name} needs both `rows` and `cols`.")
        family: Family = "dag" if entry.family == "dag" else "row"
        return Case(entry.name, family, entry.rows, entry.cols, dtype)
    if entry.family == "row" or entry.rows or entry.cols:
        raise UsageError(
            f'case {entry.name} has `row_lengths`, which goes with family = "dag" '
            "and without `rows` or `cols`."
        )
    if not entry.row_lengths:
        raise UsageError(f"case {entry.name} has no rows: `row_lengths` is empty.")
    for row, length in enumerate(entry.row_lengths):
        if length < 1:
            raise UsageError(
                f"row {row} (counting from 0) of case {entry.name} is empty: "
                f"its length is {length}."
            )
    return Case(entry.name, "dag", len(entry.row_lengths), tuple(entry.row_lengths), dtype)
