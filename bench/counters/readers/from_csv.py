"""Reads `ncu --csv`: a row a metric (details and summaries), or a row a launch (raw)."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from operator import itemgetter

from bench.counters.readers.printed import PrintedLaunch, Row, UnreadableError
from bench.counters.record import Rule
from bench.counters.rules import ADVISING, rule_from

_NAME_COLUMNS = ("Kernel Name", "Demangled Name", "Function Name")
_NAME_COLUMN = re.compile(f"""([,;\t])"?(?:{"|".join(_NAME_COLUMNS)})"?\\1""")
_FIRST_COLUMN = re.compile(r'"?(?:Process )?ID"?[,;\t]|"')
_QUOTED_ROW = re.compile(r'^ *\d*[,;\t](?=.*")|"\d*"[,;\t]"')
_PIECE = 2**16
_IDENTITY = {*_NAME_COLUMNS, "ID", "Process ID", "Device", "Grid Size", "Block Size"}
_NVTX_COLUMN = "Range:"
_SECTION = ("Section Name", "Body Item Label")
_RULE = ("Rule Type", "Rule Description", "Estimated Speedup Type", "Estimated Speedup")
_PLAIN_COLUMNS = {"ID", "Context", "Stream", "Device", "CC", "Invocations"}
# As Nsight Compute's own window exports a column.
_UNIT_IN_HEADER = re.compile(r"(.+) \[(.*)\]")

_Cells = list[str]


def read_csv(text: str) -> list[PrintedLaunch]:
    """Return the launches of all such tables in the text, which may hold none or several."""
    headers = _header_spans(text)
    launches: list[PrintedLaunch] = []
    for (start, end, delimiter), (following, *_) in pairwise([*headers, (len(text), 0, "")]):
        split = _splitter(delimiter)
        header = [cell.strip() for cell in split(text[start:end])]
        body = _lines(text, end, following)
        is_quoted = text[start] == '"'
        lines = _quoted_rows(body) if is_quoted else _plain_rows(body, delimiter, len(header))
        if "Metric Name" in header or "Metric Unit" in header:
            launches += _by_metric(header, lines, split)
        else:
            launches += launches_by_row(header, map(split, lines))
    return launches


def _lines(text: str, start: int, end: int) -> Iterator[str]:
    """Split a piece at a time, since a second copy of a large file costs more than reading it."""
    while start < end:
        stop = text.find("\n", min(start + _PIECE, end), end) + 1 or end
        yield from text[start:stop].split("\n")
        start = stop


def _quoted_rows(lines: Iterator[str]) -> Iterator[str]:
    """A program's own output lies between the rows, and before one if it ends no line."""
    for line in lines:
        if line[:1] == '"':
            yield line
        elif row := _QUOTED_ROW.search(line):
            yield line[row.start() :].lstrip(" ")


def _plain_rows(lines: Iterator[str], delimiter: str, columns: int) -> Iterator[str]:
    """A program's own output has few cells."""
    return (line for line in lines if line.count(delimiter) >= max(2, columns // 2))


def _header_spans(text: str) -> list[tuple[int, int, str]]:
    spans: dict[int, tuple[int, int, str]] = {}
    for name in _NAME_COLUMNS:
        at = -1
        while (at := text.find(name, at + 1)) >= 0:
            line_start, end = text.rfind("\n", 0, at) + 1, text.find("\n", at)
            end = len(text) if end < 0 else end
            if column := _NAME_COLUMN.search(text, line_start, end):
                first = _FIRST_COLUMN.search(text, line_start, column.end())
                # What comes before is a program's output, unless it is further columns.
                is_column = first is None or text[line_start : first.start()].endswith(column[1])
                start = first.start() if first and not is_column else line_start
                spans[line_start] = start, end, column[1]
            at = end
        if spans:
            break
    return sorted(spans.values())


def _splitter(delimiter: str) -> Callable[[str], _Cells]:
    def split(line: str) -> _Cells:
        # Nsight Compute quotes every cell, and `csv` takes four times as long over such lines.
        cells = line.rstrip(", ")[1:-1].split('","')
        if line.count('"') == 2 * len(cells) > 2 and line[0] == '"':
            return cells
        if line.count('"') % 2 and line.count('"",""') < 1 and '","' in line:
            raise UnreadableError(f"is cut short: a line ends with …{line[-30:]}")
        try:
            return next(csv.reader([line], delimiter=delimiter))
        except csv.Error as error:
            raise UnreadableError(f"is damaged: {error}") from error

    return split


def _by_metric(
    header: _Cells, lines: Iterator[str], split: Callable[[str], _Cells]
) -> list[PrintedLaunch]:
    value_column = "Metric Value" if "Metric Value" in header else "Average"
    if missing := [
        each for each in ("Metric Name", "Metric Unit", value_column) if each not in header
    ]:
        raise UnreadableError(f"has no column {missing[0]}")
    name, unit, value = map(header.index, ("Metric Name", "Metric Unit", value_column))
    of_a_launch = [
        at for at, title in enumerate(header) if title in _IDENTITY or _NVTX_COLUMN in title
    ]
    # The columns before this one are the same in all of a launch's rows.
    shared = min(name, unit, value, *(at for at, title in enumerate(header) if title in _SECTION))
    is_in_order = max(of_a_launch) < shared
    needed, describe = max(name, unit, value, *of_a_launch), _describer(header)
    launches: dict[tuple[str, ...], PrintedLaunch] = {}
    rows: list[Row] = []
    # A launch's lines all start with its long name, which need not be split again.
    start, pick = "\n", itemgetter(name - shared, unit - shared, value - shared)

    @lru_cache(maxsize=4096)
    def row_in(rest: str) -> Row | None:
        """Return None if the row is not whole, and so needs a closer look."""
        cells = rest.rstrip(",")[:-1].split('","')
        is_whole = (
            rest.endswith(('"', '",')) and rest[-3:] != '","' and len(cells) > needed - shared
        )
        return pick(cells) if is_whole else None

    for line in lines:
        if line.startswith(start) and (row := row_in(line[len(start) :])) and row[0]:
            rows.append(row)
            continue
        cells = split(line)
        # Rules have no metric's name.
        is_metric = any(cells[name : name + 1])
        rule = None if is_metric else _rule_in(header, cells)
        if not (is_metric or rule):
            continue
        if len(cells) <= needed:
            raise UnreadableError(f"is cut short: {cells[name] or 'a row'} has no value")
        if is_in_order:
            start = '"' + "".join(f'{cell}","' for cell in cells[:shared])
        own = tuple(cells[at].strip() for at in of_a_launch)
        launch = launches.setdefault(own, describe(cells))
        rows = launch.rows
        if rule:
            launch.rules.append(rule)
        else:
            rows.append(pick(cells[shared:]))
    return list(launches.values())


def _rule_in(header: _Cells, cells: _Cells) -> Rule | None:
    by_title = dict(zip(header, cells, strict=False))
    kind, text, reach, speedup = (by_title.get(title, "") for title in _RULE)
    return rule_from(text, speedup, reach == "local") if kind in ADVISING else None


def launches_by_row(header: _Cells, rows: Iterator[_Cells]) -> Iterator[PrintedLaunch]:
    titled = [_UNIT_IN_HEADER.fullmatch(title) for title in header]
    names = [match[1] if match else title for match, title in zip(titled, header, strict=True)]
    units: Sequence[str] = [match[2] if match else "" for match in titled]
    metrics = [
        at
        for at, name in enumerate(names)
        if name and name not in _PLAIN_COLUMNS and ("__" in name or " " not in name or titled[at])
    ]
    describe, kernel = _describer(header), _name_column(header)
    for cells in rows:
        if len(cells) <= kernel or not any(cells):
            continue
        if len(cells) <= max(metrics, default=0):
            raise UnreadableError(f"is cut short: a row has {len(cells)} of {len(header)} cells")
        if not cells[kernel]:
            units = cells
            continue
        launch = describe(cells)
        launch.rows = [(names[at], units[at], cells[at]) for at in metrics]
        yield launch


def _name_column(header: _Cells) -> int:
    for name in _NAME_COLUMNS:
        if name in header:
            return header.index(name)
    raise UnreadableError("has a damaged header")


def _describer(header: _Cells) -> Callable[[_Cells], PrintedLaunch]:
    name = _name_column(header)
    titles = {"id": "ID", "device": "Device", "grid": "Grid Size", "block": "Block Size"}
    titles["invocations"] = "Invocations"
    columns = {key: header.index(title) for key, title in titles.items() if title in header}

    def describe(cells: _Cells) -> PrintedLaunch:
        given = {key: cells[at].strip() for key, at in columns.items() if at < len(cells)}
        return PrintedLaunch(cells[name], **given, rows=[], rules=[])

    return describe
