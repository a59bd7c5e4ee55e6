"""Turns what users give to --case (names, globs, TOML files, a family's own forms) into cases."""

import tomllib
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import msgspec

from bench.contract.registry import families, name_forms, named_case
from bench.errors import UsageError, unknown
from bench.model.variant import Case
from bench.paths import CASES
from bench.records.fields import Name
from bench.records.files import read_text

MAX_FILE_BYTES = 64 * 2**20


class _Entry(msgspec.Struct):
    """The family of a case reads the other keys of its table."""

    name: str
    family: str | None = None


class _File(msgspec.Struct, forbid_unknown_fields=True):
    case: list[_Entry] = []


def study_cases() -> list[Case]:
    return read_case_file(CASES / "study.toml")


def shipped_suites() -> dict[str, list[Case]]:
    return {file.stem: read_case_file(file) for file in sorted(CASES.glob("*.toml"))}


def shipped_cases() -> list[Case]:
    return distinct(case for suite in shipped_suites().values() for case in suite)


def select_cases(selectors: Iterable[str], first: Iterable[Case] = ()) -> list[Case]:
    return distinct([*first, *(case for selector in selectors for case in _select(selector))])


def read_case_file(path: Path) -> list[Case]:
    text = read_text(path, "a case file", MAX_FILE_BYTES)
    try:
        document = tomllib.loads(text)
        if not msgspec.convert(document, _File).case:
            raise UsageError("it has no [[case]] table.")
        return [_case_from_entry(entry, path.parent) for entry in document["case"]]
    except (ValueError, RecursionError, msgspec.ValidationError, UsageError) as error:
        raise UsageError(f"Case file {path}: {error}") from error


def distinct(cases: Iterable[Case]) -> list[Case]:
    by_name: dict[str, Case] = {}
    for case in cases:
        # Names become file names, and some file systems ignore case.
        if by_name.setdefault(case.name.casefold(), case) != case:
            raise UsageError(f"Two different cases are named {case.name}. Rename one.")
    return list(by_name.values())


def _select(selector: str) -> Sequence[Case]:
    if case := named_case(selector):
        return [case]
    for family in families().values():
        if cases := family.cases_from_selector(selector):
            return cases
    if selector.lower().endswith(".toml") or Path(selector).is_file():
        return read_case_file(Path(selector))
    suites = shipped_suites()
    if selector in suites:
        return suites[selector]
    shipped = [case for suite in suites.values() for case in suite]
    if matches := [case for case in shipped if fnmatchcase(case.name, selector)]:
        return matches
    advice = (
        f"Give a name ({name_forms()}), a suite or glob from `list`, a TOML file, or "
        "FILE.py:FUNCTION."
    )
    raise unknown("case", selector, [*suites, *(case.name for case in shipped)], advice)


def _case_from_entry(entry: dict[str, Any], folder: Path) -> Case:
    name, known = entry["name"], families()
    try:
        msgspec.convert(name, Name)
    except msgspec.ValidationError:
        raise UsageError(
            f"{name!r} cannot name a case. Use up to 60 letters, digits, '-', '_' and '.', "
            "starting with a letter or digit."
        ) from None
    named, given = named_case(name), entry.get("family")
    if given is not None and given not in known:
        raise unknown("family", given, known, f"It is the `family` of case {name}.")
    if named and given not in (None, named.family):
        raise UsageError(f"the keys of case {name} contradict its name. Rename it.")
    # An entry that names no family, by its name or by a key, is of the first.
    family = known[named.family if named else given or next(iter(known))]
    try:
        return family.case_from_entry(entry, folder)
    except msgspec.ValidationError as error:
        raise UsageError(f"case {name}: {error}") from error
