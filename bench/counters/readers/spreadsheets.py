"""Undoes what a spreadsheet or its user did to a table: empty columns, and retyped titles."""

import csv
import io
import re

from bench.counters.readers.printed import UnreadableError

# The titles that the readers look for.
_TITLES = (
    *("ID", "Process ID", "Kernel Name", "Demangled Name", "Function Name", "Context", "Stream"),
    *("Device", "CC", "Invocations", "Grid Size", "Block Size", "Section Name", "Body Item Label"),
    *("Metric Name", "Metric Unit", "Metric Value", "Average", "Rule Type", "Rule Description"),
    *("Estimated Speedup Type", "Estimated Speedup"),
)
_BY_LOWER_CASE = {title.lower(): title for title in _TITLES}
_NAME_CELL = re.compile(r'(?i)([,;\t])[ "]*(?:kernel|demangled|function) +name[ "]*\1')
_HEADER_WITHIN = 2**18


def title_of(cell: str) -> str:
    """As Nsight Compute spells it. A unit in brackets stays as it is."""
    name, bracket, unit = " ".join(cell.split()).partition(" [")
    # A metric's name begins in lower case, unless it has a prefix as in `TPC.TriageCompute.sm__`.
    if re.match(r"[A-Z]\w*__", name):
        name = name.lower()
    return _BY_LOWER_CASE.get(name.lower(), name) + bracket + unit


def with_plain_header(text: str) -> str:
    """The text itself if its first table's header is as Nsight Compute prints it."""
    if not (found := _NAME_CELL.search(text, 0, _HEADER_WITHIN)):
        return text
    start, delimiter = text.rfind("\n", 0, found.start()) + 1, found[1]
    line = text[start : text.find("\n", start) + 1 or None].rstrip(f"\r\n{delimiter}")
    # Nsight Compute's own header may be indented, or follow a program's output on its line.
    line = re.sub(r'^.*?(?<![,;\t])(?="(?:Process )?ID")', "", line)
    cells = (cell.strip('"') for cell in line.split(delimiter))
    if all(cell and cell == title_of(cell) for cell in cells):
        return text
    plain = io.StringIO()
    writer = csv.writer(plain, delimiter=delimiter, lineterminator="\n")
    rows = csv.reader(io.StringIO(text[start:]), delimiter=delimiter, skipinitialspace=True)
    titles: list[str] = []
    try:
        for row in rows:
            if _NAME_CELL.search(delimiter.join(row)):
                row = titles = list(map(title_of, row))
            writer.writerow(cell for cell, title in zip(row, titles, strict=False) if title)
    except csv.Error as error:
        raise UnreadableError(f"is damaged: {error}") from error
    return text[:start] + plain.getvalue()
