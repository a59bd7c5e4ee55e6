"""Reads what Nsight Compute's window exports from its details page: a row a metric."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import zip_longest

from bench.counters.readers.from_csv import launches_by_row
from bench.counters.readers.pasting import title_of
from bench.counters.readers.printed import PrintedLaunch, UnreadableError

_FIRST_LINE = re.compile(r'(?im)^[,;\t" ]*ID[" ]*([,;\t])[,;\t" ]*\d+"?(?:\1|\r?$)')
_FIRST_LINE_WITHIN = 4096
# The window prints fractions with two decimals, so a line that ends otherwise may be cut short.
_WHOLE_END = re.compile(r'(?:[\n"}]|\d[.,]\d\d)\Z')
_NAMES = ("Demangled Name", "Function Name")
_SHAPES = ("Grid Size", "Block Size")
# These list the names of other metrics.
_LISTS = ("breakdown:", "group:")


def read_window_export(text: str) -> list[PrintedLaunch]:
    """Return nothing for other text. Further launches are further columns, or come below."""
    if not (first := _FIRST_LINE.search(text, 0, _FIRST_LINE_WITHIN)):
        return []
    tables: list[list[list[str]]] = []
    lines, titles = io.StringIO(text[first.start() :]), None
    try:
        for row in filter(
            any, csv.reader(lines, delimiter=first[1], skipinitialspace=True, strict=True)
        ):
            # A spreadsheet may have put empty columns before the titles.
            titles = row.index(next(filter(None, row))) if titles is None else titles
            title, *values = row[titles:] or [""]
            if title_of(title) == "ID":
                tables.append([])
            tables[-1].append([title_of(title), *values])
    except csv.Error as error:
        raise UnreadableError(f"is damaged or cut short: {error}") from error
    if not _WHOLE_END.search(text[-4:]):
        tables[-1] = tables[-1][:-1] or tables[-1]
    return [launch for rows in tables for launch in _launches(rows)]


def _launches(rows: list[list[str]]) -> Iterator[PrintedLaunch]:
    kept = []
    for title, *values in rows:
        if (name := title.removesuffix(" [block]")) in _SHAPES:
            sides = (re.findall(r"\d+", value) for value in values)
            kept.append([name, *(f"({', '.join(each)})" if each else "" for each in sides)])
        elif title in ("ID", *_NAMES) or ("__" in title and not title.startswith(_LISTS)):
            kept.append([title, *values])
    header, *launches = map(list, zip_longest(*kept, fillvalue=""))
    return launches_by_row(header, iter(launches))
