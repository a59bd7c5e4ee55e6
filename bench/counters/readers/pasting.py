"""Undoes what logs, quotations, web pages and spreadsheets do to Nsight Compute's output."""

import csv
import io
import re

from bench.counters.readers.printed import UnreadableError

# A CI log's time, an MPI rank, a quotation or a comment.
_PREFIXES = (
    r"\d{4}-\d\d-\d\dT[\d:.]+Z",
    r" *\d+:",
    r"\[[\d,]+\]<stdout>:",
    r" *(?:> ?)+",
    " *//",
    " *#",
)
_SIGNS = ("Section: ", "--- ---", '"Kernel Name"')
_FIRST_TABLE_WITHIN = 2**24
_PADDING = re.compile(r"\u00a0(?!\d{3})|(?<!\d)\u00a0")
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


def as_printed(text: str) -> str:
    if "\u00a0" in text:
        text = _PADDING.sub(" ", text)
    for sign in _SIGNS:
        if (at := text.find(sign, 0, _FIRST_TABLE_WITHIN)) >= 0:
            line = text[text.rfind("\n", 0, at) + 1 : at]
            if prefix := next((each for each in _PREFIXES if re.match(each, line)), None):
                return re.sub(f"(?m)^{prefix} ?", "", text)
    return text


def title_of(cell: str) -> str:
    """Spell a title as Nsight Compute does. A unit in brackets stays as it is."""
    name, bracket, unit = " ".join(cell.split()).partition(" [")
    # A metric's name begins in lower case, unless it has a prefix as in `TPC.TriageCompute.sm__`.
    if re.match(r"[A-Z]\w*__", name):
        name = name.lower()
    return _BY_LOWER_CASE.get(name.lower(), name) + bracket + unit


def with_plain_header(text: str) -> str:
    """Drop the empty columns of a table, and spell its titles as Nsight Compute does."""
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
