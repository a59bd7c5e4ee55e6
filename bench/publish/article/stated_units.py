"""Units that the text states for numbers that have none, as in "All times are in ms"."""

import re
from bisect import bisect_right
from collections import ChainMap, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from bench.publish.article.passages import Layout
from bench.publish.article.sentence import CELL_BORDER, IN_COMMENT, plain_words
from bench.publish.article.units import LETTER, TIMES, UNIT, unit_named

_UNIT = re.compile(f"(?<!{LETTER})(?<!['/]){UNIT}")
# The unit of one amount, as in "5 ms" and "a few milliseconds", says nothing of other numbers.
_AMOUNT = re.compile(
    rf"(?i)(?:[0-9{IN_COMMENT}]|\b(?:an?|one|two|three|four|five|ten|hundred|thousand|few|several"
    r"|some|many|per|every|each|sub|(?<!units )of))[ (-]*\Z"
)
_ANNOUNCEMENT = re.compile(r"(?i)(?:\A ?|\bin |\bunits?(?: of| is| are)? |[,:] | \()\Z")
_HTML_ROW = re.compile(r"(?i)(?=<tr\b)")
_CELL_OF_UNIT = re.compile(rf"[ (]*{UNIT}[ )]*")
_ALSO_WORDS = ("s", "us", "second", "secondly")


@dataclass(frozen=True)
class _Block:
    """A paragraph, a heading or a whole table."""

    start: int
    heading_level: int
    is_table: bool
    # Each unit that it states, with the line that does.
    units: dict[str, int]


def stated_in(words: str) -> Iterator[str]:
    for match in _UNIT.finditer(words):
        text, unit = match[0], unit_named(match[0])
        before = words[max(0, match.start() - 20) : match.start()]
        is_only_a_unit = (
            unit.kind in ("time", "bandwidth") and unit.scale and text.lower() not in _ALSO_WORDS
        )
        is_announced = _ANNOUNCEMENT.search(before) and not text.lower().startswith("second")
        if unit != TIMES and (is_only_a_unit or is_announced) and not _AMOUNT.search(before):
            yield text


def _blocks(masked: str, layout: Layout) -> list[_Block]:
    blocks: list[_Block] = []
    for passage in layout.passages:
        text = masked[passage.start : passage.end]
        prose, *rows = ["", text] if passage.is_row else _HTML_ROW.split(text)
        # A header's unit is for its own column. A caption's is for the whole table, and so may be
        # that of a cell with nothing else in it.
        body = rows if passage.headers else rows[1:]
        cells = (plain_words(cell) for row in body for cell in CELL_BORDER.split(row))
        texts = [plain_words(prose, opens_line=True), *filter(_CELL_OF_UNIT.fullmatch, cells)]
        if not passage.headers:
            blocks.append(_Block(passage.start, passage.heading_level, bool(rows), {}))
        units = (unit for each in texts for unit in stated_in(each))
        blocks[-1].units.update(dict.fromkeys(units, layout.line_of(passage.start)))
    return blocks


class StatedUnits:
    def __init__(self, masked: str, layout: Layout) -> None:
        self._blocks = blocks = _blocks(masked, layout)
        self._starts = [block.start for block in blocks]
        # A section is known by the index of its heading, and -1 is the text before any heading.
        self._in_section: dict[int, dict[str, int]] = defaultdict(dict)
        self._anywhere: dict[str, int] = {}
        self._sections: list[list[int]] = []
        headings: list[int] = []
        for at, block in enumerate(blocks):
            if level := block.heading_level:
                headings = [at, *(each for each in headings if blocks[each].heading_level < level)]
            self._sections.append([*headings, -1])
            stated = {} if block.is_table else block.units
            self._in_section[self._sections[-1][0]] |= stated
            self._anywhere |= stated

    def around(self, position: int) -> list[dict[str, int]]:
        """The units, each with its line, in ever wider parts of the article."""
        at = bisect_right(self._starts, position) - 1
        block, following = self._blocks[at], self._blocks[at + 1 : at + 3]
        neighbours = self._blocks[at - 1 : at] if at and not block.heading_level else []
        # The paragraph under a table is its caption, unless it introduces the next table.
        is_caption = following and not following[0].heading_level and not following[-1].is_table
        neighbours += following[:1] if block.is_table and is_caption else []
        beside = dict(ChainMap(*(each.units for each in neighbours if not each.is_table)))
        sections = (self._in_section[each] for each in self._sections[at])
        return [block.units, beside, *sections, self._anywhere]
