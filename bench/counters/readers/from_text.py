"""Finds the launches in what `ncu` prints as text."""

import re
from collections.abc import Iterator

from bench.counters.labels import DURATION, metric_name
from bench.counters.readers.printed import PrintedLaunch, Row
from bench.counters.readers.text_tables import rows_in
from bench.counters.rules import rules_in

UNNAMED = "(unnamed kernel)"
# What follows a kernel's name, its date, and its grid and block.
_LAUNCH = re.compile(
    r", (?:Context \d+(?: \(GC\))?, Stream \d+|(?=(?:Device \d+, (?:CC [\d.]+, )?)?"
    r"(?:Invocations \d|\d[\d.,]* invocations)))"
    r"(?:(?:, )?Device (?P<device>\d+)(?:, CC [\d.]+)?)?"
    r"(?:(?:, )?(?:Invocations (?P<count>\d[\d.,]*)|(?P<old_count>\d[\d.,]*) invocations))?"
)
_AFTER_NAME = re.compile(
    r"(?: (?P<grid>\([^()]{5,40}\))x(?P<block>\([^()]{5,40}\))"
    r"|, Block Size (?P<threads>[^ ]+), Grid Size (?P<blocks>[^ ]+))?"
    r"(?:, \d{4}-\w+-\d\d [\d:]+)?$"
)
_LONGEST_AFTER_NAME = 130
# On one long line, a name starts after a table, a process, or a rule's last sentence.
_BEFORE_NAME = re.compile(r"--- |\[\d+\] \S{0,255}@\S{1,255} |[a-z)]\. ")
# A summary by GPU names each GPU once, above its kernels.
_GPU = re.compile(r"Device (\d+)(?:, CC [\d.]+)?\s*$")
_SECTION = re.compile(r"Section: ((?:(?!---|Metric Name)[^\n]){0,80})")


def read_text(text: str) -> list[PrintedLaunch]:
    launches: list[PrintedLaunch] = []
    current, body_start, gpu = PrintedLaunch(UNNAMED), 0, None
    for mark in _LAUNCH.finditer(text):
        start = _name_start(text, mark, body_start)
        launches += _with_rows(current, text[body_start:start])
        if above := _GPU.search(text, max(body_start, start - 40), start):
            gpu = above[1]
        current, body_start = _launch(text[start : mark.start()].strip(), mark, gpu), mark.end()
    launches += _with_rows(current, text[body_start:])
    for number, launch in enumerate(launches):
        launch.id = str(number)
    return launches


def _name_start(text: str, mark: re.Match[str], earliest: int) -> int:
    start = max(earliest, text.rfind("\n", earliest, mark.start()) + 1)
    ends = (each.end() for each in _BEFORE_NAME.finditer(text, start, mark.start()))
    return max(ends, default=start)


def _launch(title: str, mark: re.Match[str], gpu: str | None) -> PrintedLaunch:
    shape = _AFTER_NAME.search(title, max(0, len(title) - _LONGEST_AFTER_NAME))
    assert shape  # at the least, it matches nothing at the end
    return PrintedLaunch(
        title[: shape.start()],
        device=mark["device"] or gpu,
        grid=shape["grid"] or shape["blocks"],
        block=shape["block"] or shape["threads"],
        invocations=mark["count"] or mark["old_count"] or "1",
    )


def _with_rows(launch: PrintedLaunch, body: str) -> Iterator[PrintedLaunch]:
    """An excerpt may leave out headers. A section that comes again then starts another launch."""
    first, *titled = _SECTION.split(body)
    # Before any header or section, only a table's rules tell metrics from a program's output.
    is_table = launch.name != UNNAMED or "--- ---" in first or not titled
    parts = [("", rows, "") for rows in _by_duration(rows_in(first) if is_table else [])]
    sections = titled[1::2]
    parts += zip(map(str.strip, titled[::2]), map(rows_in, sections), sections, strict=True)
    seen: set[tuple[str, str]] = set()
    for title, rows, text in parts:
        if rows:
            if (section := (title, rows[0][0])) in seen:
                yield launch
                launch, seen = PrintedLaunch(UNNAMED), set()
            launch.rows += rows
            seen.add(section)
        launch.rules += rules_in(text)
    if launch.rows or launch.name != UNNAMED:
        yield launch


def _by_duration(rows: list[Row]) -> Iterator[list[Row]]:
    """Without sections, the first metric starts each launch of an excerpt that has durations."""
    is_repeated = sum(metric_name(name, "") == DURATION for name, *_ in rows) > 1
    starts = [at for at, row in enumerate(rows) if is_repeated and row[:1] == rows[0][:1]] or [0]
    return (rows[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True))
