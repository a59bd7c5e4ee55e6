"""The rows of `ncu`'s text tables, also where pasting has cost them their spaces and lines."""

import re
from collections.abc import Iterator
from functools import lru_cache

from bench.counters.labels import is_metric
from bench.counters.readers.printed import Row
from bench.counters.readers.units import UNIT_PATTERN

# Possessive, and only from a run's first dash, or a long run would take quadratic time.
_RULE = re.compile(r"(---(?<!----)-*+(?: ++----*+){2,}+)")
_HEADER = re.compile(
    r"Metric Name\s+Metric Unit\s+(?:Metric Value|Minimum\s+Maximum\s+Average)\s*$"
)
_BLANK_LINE = re.compile(r"\n {0,8}\n")
_NUMBER = r"[-+]?\d[\d.,'\u00a0\u202f\u2019\ufffd]{0,60}(?:e[-+]?\d+)?"
_WORD = r"nan|n/a|inf|all|True|False|CachePrefer\w+|Policy\w+"
# By a table's number of columns.
_LOOSE_VALUES = {
    3: rf"(?:\(!\) )?(?:{_NUMBER}(?: \d\d\d(?:[.,]\d+)?(?!\S)){{0,9}}|{_WORD})",
    5: rf"(?:(?:{_NUMBER}|{_WORD}) ){{0,2}}(?:{_NUMBER}|{_WORD})",
}
_LOOSE_ROWS = {
    columns: re.compile(rf"(?<!\S)(\S.{{0,200}}?) (?:({UNIT_PATTERN}) )?({value})(?!\S)")
    for columns, value in _LOOSE_VALUES.items()
}
_SPACES = re.compile(r"[ \t|]+")
# A unit's word that ends a label which has no unit.
_ENDS_LIKE_A_UNIT = {"Waves Per": "Waves Per SM"}
_LONGEST_BARE_LINE = 300


# Many sections, such as those on the launch and its occupancy, recur word for word.
@lru_cache(maxsize=1024)
def rows_in(section: str) -> list[Row]:
    """Rules of dashes alternate with what lies between them."""
    parts, rows = _RULE.split(section), []
    if len(parts) == 1:
        return _bare_rows(section)
    has_headers = "Metric Name" in section
    # Without headers, every other rule opens a table.
    for at in range(1, len(parts), 2 if has_headers else 4):
        before, rule, body = parts[at - 1 : at + 2]
        # The advice of rules has tables too, under other headers.
        if not has_headers or _HEADER.search(before, max(0, before.rfind("Metric Name"))):
            is_closed = at + 2 < len(parts) and len(parts[at + 2]) == len(rule)
            rows += _table(rule, body if is_closed else _whole_lines(body, len(rule)))
    return rows


def _whole_lines(body: str, width: int) -> str:
    """Anything may follow a table that is not closed, and its last value may have lost digits."""
    table, *rest = _BLANK_LINE.split(body, maxsplit=1)
    complete, _, last = table.rpartition("\n")
    return table if rest or len(last.lstrip()) == width else complete


def _table(rule: str, body: str) -> list[Row]:
    widths = rule.split(" ")
    if len(widths) not in _LOOSE_ROWS:
        return []
    width, name_end = len(rule), len(widths[0])
    unit_end, value_start = name_end + 1 + len(widths[1]), width - len(widths[-1])
    gaps = slice(name_end, unit_end + 1, unit_end - name_end)
    rows: list[Row] = []
    for line in map(str.lstrip, body.split("\n")):
        if line[gaps] == "  " and len(line) <= width + 1:
            name, unit, value = line[:name_end], line[name_end:unit_end], line[value_start:]
            rows.append((name.rstrip(), unit.strip(), value.strip()))
        elif not line or ";" in line:  # the further lines of a metric's instances
            continue
        elif rows and len(rows[-1][0]) == name_end and len(line.split()) == 1:
            rows[-1] = (rows[-1][0] + line.strip(), *rows[-1][1:])  # a name that was wrapped
        else:
            rows += _loose_rows(line, len(widths))
    return rows


def _bare_rows(section: str) -> list[Row]:
    """Read rows as grep leaves them. Only what names a metric can be told from prose."""
    columns = 5 if "Minimum" in section else 3
    lines = (line for line in section.split("\n")[:-1] if len(line) < _LONGEST_BARE_LINE)
    rows = (row for line in lines if is_metric(line) for row in _loose_rows(line, columns))
    return [row for row in rows if is_metric(row[0], whole=True)]


def _loose_rows(line: str, columns: int) -> Iterator[Row]:
    for name, unit, value in _LOOSE_ROWS[columns].findall(_SPACES.sub(" ", line)):
        if name in _ENDS_LIKE_A_UNIT:
            name, unit = _ENDS_LIKE_A_UNIT[name], ""
        yield name, unit, value.split()[-1] if columns > 3 else value
