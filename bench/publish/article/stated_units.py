"""Units that the text states for numbers that have none, as in "All times are in ms"."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from bench.publish.article.sentence import IN_COMMENT, plain_words
from bench.publish.article.units import LETTER, TIMES, UNIT, unit_named

_UNIT = re.compile(f"(?<!{LETTER})(?<!['/]){UNIT}")
# The unit of one amount, as in "5 ms" and "a few milliseconds", says nothing of other numbers.
_AMOUNT = re.compile(
    rf"(?i)(?:[0-9{IN_COMMENT}]|\b(?:an?|one|two|three|four|five|ten|hundred|thousand|few|several"
    r"|some|many|per|every|each|sub|(?<!units )of))[ (-]*\Z"
)
_ANNOUNCEMENT = re.compile(r"(?i)(?:\A ?|\bin |\bunits?(?: of| is| are)? |[,:] | \()\Z")
_ALSO_WORDS = ("s", "us", "second", "secondly")


@dataclass(frozen=True)
class Block:
    """A paragraph, a heading or a whole table."""

    start: int
    line: int
    text: str
    heading_level: int = 0
    is_table: bool = False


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


class StatedUnits:
    def __init__(self, blocks: list[Block]) -> None:
        self._blocks = blocks
        self._starts = [block.start for block in blocks]
        self._stated = [dict.fromkeys(stated_in(plain_words(b.text, True)), b.line) for b in blocks]
        # A section is known by the index of its heading, and -1 is the text before any heading.
        self._in_section: dict[int, dict[str, int]] = defaultdict(dict)
        self._anywhere: dict[str, int] = {}
        self._sections: list[list[int]] = []
        headings: list[int] = []
        for at, block in enumerate(blocks):
            if level := block.heading_level:
                headings = [at, *(each for each in headings if blocks[each].heading_level < level)]
            self._sections.append([*headings, -1])
            self._in_section[self._sections[-1][0]] |= self._stated[at]
            self._anywhere |= self._stated[at]

    def around(self, position: int) -> list[dict[str, int]]:
        """The units, each with its line, in ever wider parts of the article."""
        at = bisect_right(self._starts, position) - 1
        beside = dict(self._stated[at - 1]) if at and not self._blocks[at].heading_level else {}
        following = self._blocks[at + 1 : at + 3]
        # The paragraph under a table is its caption, unless it introduces the next table.
        is_caption = following and not following[0].heading_level and not following[-1].is_table
        if self._blocks[at].is_table and is_caption:
            beside |= self._stated[at + 1]
        sections = (self._in_section[each] for each in self._sections[at])
        return [self._stated[at], beside, *sections, self._anywhere]
