"""Turns what users give to --case (names, globs, TOML files) into cases."""

import tomllib
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from bench.errors import UsageError, unknown
from bench.families.chain.cases import CHAIN_FORM, Chain, chain_from_name
from bench.families.softmax.cases import SOFTMAX_FORMS, Case, Family, case_from_name, split_type
from bench.paths import CASES
from bench.records.files import lies_within, require_readable
from bench.records.summary import Name

MAX_FILE_BYTES = 64 * 2**20
NAME_FORMS = f"{SOFTMAX_FORMS}; or {CHAIN_FORM}"
AnyCase = Case | Chain

_Count = Annotated[int, msgspec.Meta(ge=1)]


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    family: Family | Literal["chain"] | None = None
    rows: _Count | None = None
    cols: _Count | None = None
    row_lengths: list[int] | None = None
    input: str | None = None


class _File(msgspec.Struct, forbid_unknown_fields=True):
    case: list[_Entry] = []


def named_case(name: str) -> AnyCase | None:
    return case_from_name(name) or chain_from_name(name)


def study_cases() -> list[AnyCase]:
    return read_case_file(CASES / "study.toml")


def shipped_suites() -> dict[str, list[AnyCase]]:
    return {file.stem: read_case_file(file) for file in sorted(CASES.glob("*.toml"))}


def shipped_cases() -> list[AnyCase]:
    return _distinct(case for suite in shipped_suites().values() for case in suite)


def select_cases(selectors: Iterable[str], first: Iterable[AnyCase] = ()) -> list[AnyCase]:
    return _distinct([*first, *(case for selector in selectors for case in _select(selector))])


def read_case_file(path: Path) -> list[AnyCase]:
    require_readable(path, MAX_FILE_BYTES)
    try:
        entries = msgspec.convert(tomllib.loads(path.read_text("utf-8-sig")), _File).case
        if not entries:
            raise UsageError("it has no [[case]] table.")
        return [_case_from_entry(entry, path.parent) for entry in entries]
    except OSError as error:
        raise UsageError(f"Case file {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"Case file {path}: it is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, RecursionError, msgspec.ValidationError, UsageError) as error:
        raise UsageError(f"Case file {path}: {error}") from error


def _select(selector: str) -> list[AnyCase]:
    if case := named_case(selector):
        return [case]
    if selector.lower().endswith(".toml") or Path(selector).is_file():
        return read_case_file(Path(selector))
    suites = shipped_suites()
    if selector in suites:
        return suites[selector]
    shipped = [case for suite in suites.values() for case in suite]
    if matches := [case for case in shipped if fnmatchcase(case.name, selector)]:
        return matches
    advice = f"Give a name ({NAME_FORMS}), a suite or glob from `list`, or a TOML file."
    raise unknown("case", selector, [*suites, *(case.name for case in shipped)], advice)


def _distinct(cases: Iterable[AnyCase]) -> list[AnyCase]:
    by_name: dict[str, AnyCase] = {}
    for case in cases:
        # Names become file names, and some file systems ignore case.
        if by_name.setdefault(case.name.casefold(), case) != case:
            raise UsageError(f"Two different cases are named {case.name}. Rename one.")
    return list(by_name.values())


def _case_from_entry(entry: _Entry, folder: Path) -> AnyCase:
    try:
        msgspec.convert(entry.name, Name)
    except msgspec.ValidationError:
        raise UsageError(
            f"{entry.name!r} cannot name a case. Use up to 60 letters, digits, '-', '_' and '.', "
            "starting with a letter or digit."
        ) from None
    named = named_case(entry.name)
    if named and not isinstance(named, Case):
        if entry in (_Entry(entry.name), _Entry(entry.name, named.family)):
            return named
        raise UsageError(f"case {entry.name} takes no key but its name.")
    described = _described_case(entry)
    case = named if isinstance(named, Case) else described
    if case is None:
        raise UsageError(
            f"case {entry.name} needs `rows` and `cols`, or `row_lengths`, "
            f"or a name of the form {NAME_FORMS}."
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
