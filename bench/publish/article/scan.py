"""Where an article's comments and numbers are, and which unit goes with each number."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markdown_it.token import Token

from bench.errors import UsageError
from bench.publish.article.numerals import NUMBER, SPACE, WRITTEN
from bench.publish.article.passages import Layout, Passage
from bench.publish.article.sentence import (
    CELL_BORDER,
    IN_ASIDE,
    IN_COMMENT,
    SENTENCE_END,
    Sentence,
    plain_words,
)
from bench.publish.article.stated_units import StatedUnits
from bench.publish.article.tables import html_labels, markdown_labels, units_in
from bench.publish.article.units import UNIT
from bench.records.files import require_readable

MAX_ARTICLE_BYTES = 4 * 2**20

_DASHES = r"-\u2010-\u2015\u2212"
_SHORT_COMMENT = re.compile("<!--[^<>]{0,300}-->")
_ANY_COMMENT = (
    r"<!--(?P<body>.*?)(?:(?P<closed>-->)|\Z)"
    # As fingers, word processors and other markup languages write one that names a measurement.
    rf"|(?:(?:[<\u2039\uff1c]|&lt;) ?(?:\\?[!\uff01]|[{_DASHES}])|\{{ ?/\*|\{{#)"
    r"(?P<mangled>[^<>]{0,300}?(?:_us|_graph|_stream|_nodes|bandwidth)\b[^<>\r\n]{0,100})>?"
)
_COMMENT_IN_HTML = re.compile(_ANY_COMMENT, re.DOTALL)
_CODE_OR_COMMENT = re.compile(
    r"(?<![`\\])(?P<ticks>`{1,8})(?!`).{1,2000}?(?<!`)(?P=ticks)(?!`)|" + _ANY_COMMENT, re.DOTALL
)
# Link targets, footnote marks, citations and inline tags. Their digits are nobody's value.
_ASIDE = re.compile(
    r"\]\([^()\r\n]{0,2000}\)|\]\[[^\[\]]{0,100}\]|\[\^[^\[\]]{1,100}\]"
    r"|(?<=\S)\[[0-9, ]{1,20}\](?!\()"
    r"|<sup\b.{0,100}?</sup>|</?(?!t[dhr]\b|li\b|p\b|br\b)[a-z][^<>]{0,2000}>|\w{1,20}://[^\s<]+"
    r"|\\(?:mathrm|text)\{(?=[mn]?s)",
    re.IGNORECASE,
)

# What may part a number, its unit and its comment.
_GAP = rf"(?:{SPACE}|[\t*_`~$}}]|\\,|{IN_ASIDE}++|(?:\r\n|\r|\n)(?:[ \t]*>)*){{0,12}}"
_PLUS_MINUS = r"(?:±|\+/?-|\\pm|&plusmn;)"
_MARGIN = f"(?:{_GAP}{_PLUS_MINUS}{_GAP}{NUMBER})?"
_COMMENT = f"(?:{_GAP}{IN_COMMENT}++)"
_ITS_UNIT = rf"{_GAP}[-(]?(?P<unit>{UNIT})"
_BEFORE_COMMENT = re.compile(
    rf"(?P<number>{WRITTEN})(?:{_MARGIN}\+?{_GAP}[-(]?{UNIT})?"
    f"(?:{_MARGIN}(?:(?<=[0-9]){_GAP}[-(]?{UNIT})?)?"
    rf"{_GAP}[)\].,]?{_GAP}\Z"
)
_OWN_UNIT = re.compile(rf"{_COMMENT}?{_MARGIN}{_COMMENT}?\+?{_ITS_UNIT}")
# All that follows a number and still belongs to it.
_REST_OF_VALUE = re.compile(
    rf"{_COMMENT}?{_MARGIN}{_COMMENT}?(?:\+?{_ITS_UNIT}(?:(?<=\(..)\))?)?"
    rf"{_COMMENT}?(?:{_MARGIN}(?:(?<=[0-9]){_GAP}{UNIT})?){_COMMENT}?"
)
_ONLY_BOUND_NUMBERS = re.compile(rf"(?:[^\w]*+{WRITTEN}{_MARGIN}{_COMMENT}{_MARGIN})+[^\w]*")
# In "1.03 to 1.05 ms" the first number borrows the unit of the last. So it does in a list, if the
# others are bound too.
_LATER_UNIT = re.compile(
    rf"{_COMMENT}?(?:{_GAP}(?:to|[{_DASHES}\u2192]){_GAP}{NUMBER}{_COMMENT}?"
    rf"|{_GAP}(?:,? ?and|vs\.?|versus|against|[/,]){_GAP}{NUMBER}(?=(?:{_GAP}{UNIT})?{_COMMENT})"
    rf"{_COMMENT}?){{1,8}}{_ITS_UNIT}"
)
_NUMBER = re.compile(WRITTEN)
_OPENS_CELL = re.compile(rf"(?:^|[|>]){_GAP}\Z")
_OPENS_MARGIN = re.compile(rf"{_PLUS_MINUS}{_GAP}\Z")
_DIMENSIONS = re.compile(r" [x\u00d7] [0-9]")
_HTML_IMAGE = re.compile(r"""(?i)<img\b[^<>]*?\bsrc=["']?([^"'\s<>]+)""")
_LOOK_BACK, _SENTENCE, _CONTEXT = 2200, 800, 400
# Finding a cell reads all before it, so labels are sought only so far.
_LONGEST_ROW, _LONGEST_HTML_TABLE = 10_000, 50_000


@dataclass(frozen=True)
class Value:
    """A number at `start` in the text."""

    start: int
    number: str
    line: int
    unit: str | None
    # That of the last number in its range or list.
    range_unit: str | None
    # Where its sentence starts. In a table, a sentence ends with its cell.
    sentence_start: int

    @property
    def end(self) -> int:
        return self.start + len(self.number)


@dataclass(frozen=True)
class Measure:
    """A number with a unit, which may be that of its table."""

    value: Value
    unit: str
    context: str


@dataclass(frozen=True)
class Comment:
    words: tuple[str, ...]
    line: int
    value: Value | None = None
    is_well_formed: bool = True
    sentence_start: int = 0


class Article:
    def __init__(self, path: Path, data: bytes | None = None) -> None:
        self.path = path
        self.data = _read(path) if data is None else data
        try:
            self.text = self.data.decode()
        except UnicodeDecodeError as error:
            raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
        if "\0" in self.text:
            raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.")
        self._layout = Layout(self.text)
        self._tokens, self._passages = self._layout.tokens, self._layout.passages
        # In code a comment is an example, and is shown to the reader.
        self.comments_in_code: list[Comment] = []
        for start, end in self._layout.fences:
            self._note_examples(start, end)
        found = [(passage, match) for passage in self._passages for match in self._scan(passage)]
        self._masked = _masked(self.text, [match.span() for _, match in found])
        edges = [edge for each in self._passages for edge in (each.start, each.end)]
        edges += (edge for each in CELL_BORDER.finditer(self._masked) for edge in each.span())
        self._cell_edges = sorted(edges)
        ends = (each.end() for each in SENTENCE_END.finditer(self._masked))
        self._sentence_edges = sorted([*edges, *ends])
        self.comments = [self._comment(passage, match) for passage, match in found]

    @property
    def words(self) -> int:
        """As a reader sees them: without comments, markup and code blocks."""
        return sum(
            len("".join(_shown(child) for child in token.children or ()).split())
            for token in self._tokens
        )

    @property
    def links(self) -> list[str]:
        return list(dict.fromkeys(self._addresses("link_open", "href")))

    @property
    def images(self) -> list[str]:
        tags = (_HTML_IMAGE.findall(self.text, each.start, each.end) for each in self._passages)
        return [*self._addresses("image", "src"), *(source for each in tags for source in each)]

    @cached_property
    def measures(self) -> list[Measure]:
        return [each for passage in self._passages for each in self._measures(passage)]

    @cached_property
    def stated_units(self) -> StatedUnits:
        return StatedUnits(self._masked, self._layout)

    def sentence(self, value: Value) -> Sentence:
        masked, passage = self._masked, self._layout.passage_at(value.start)
        start, end = _between(self._sentence_edges, value)
        rest = _REST_OF_VALUE.match(masked, value.end, passage.end)
        assert rest
        # The + of "15+ µs" is a hedge, which is read with the words after the unit.
        plus = "+" if re.match(rf"{IN_COMMENT}*\+(?!/?-)", rest[0]) else ""
        cell_start, cell_end = _between(self._cell_edges, value)
        return Sentence(
            before=plain_words(masked[start : value.start], opens_line=start == passage.start),
            after=plus + plain_words(masked[rest.end() : end]).rstrip(),
            labels=tuple(plain_words(each).strip() for each in self._labels(passage, value.start)),
            lead_in=plain_words(passage.lead_in[:_CONTEXT]).strip(),
            stands_alone=bool(
                _ONLY_BOUND_NUMBERS.fullmatch(masked[cell_start:cell_end].replace("_", " "))
            ),
        )

    def _measures(self, passage: Passage) -> Iterator[Measure]:
        for match in _NUMBER.finditer(self._masked, passage.start, passage.end):
            start, end = match.span()
            just_before = self._masked[max(passage.start, start - 20) : start]
            if _DIMENSIONS.match(self._masked, end) or _OPENS_MARGIN.search(just_before):
                continue
            value = self._value(passage, start, end)
            unit = value.unit or value.range_unit
            # A number within a cell's words, as in a case's name, has not the column's unit.
            if not unit and not _OPENS_CELL.search(just_before):
                continue
            labels = self._labels(passage, start)
            if unit := unit or next(iter(units_in(labels)), None):
                near = max(passage.start, start - _CONTEXT), min(passage.end, end + _CONTEXT)
                yield Measure(value, unit, " ".join([self._masked[slice(*near)], *labels]))

    def _addresses(self, kind: str, attribute: str) -> list[str]:
        children = (child for token in self._tokens for child in token.children or ())
        return [str(child.attrGet(attribute)) for child in children if child.type == kind]

    def _scan(self, passage: Passage) -> Iterator[re.Match[str]]:
        # Backticks are not code in a block of HTML.
        pattern = _COMMENT_IN_HTML if passage.is_html else _CODE_OR_COMMENT
        for match in pattern.finditer(self.text, passage.start, passage.end):
            if match.lastgroup == "ticks":
                self._note_examples(*match.span())
            else:
                yield match

    def _note_examples(self, start: int, end: int) -> None:
        for match in _SHORT_COMMENT.finditer(self.text, start, end):
            words = tuple(match[0][4:-3].split())
            self.comments_in_code.append(Comment(words, self._layout.line_of(match.start())))

    def _comment(self, passage: Passage, match: re.Match[str]) -> Comment:
        since = max(passage.start, match.start() - _LOOK_BACK)
        since = max(since, self._masked.rfind(IN_COMMENT, since, match.start()) + 1)
        found = _BEFORE_COMMENT.search(self._masked, since, match.start())
        return Comment(
            words=tuple((match["body"] or match["mangled"] or "").split()),
            line=self._layout.line_of(match.start()),
            value=self._value(passage, *found.span("number")) if found else None,
            is_well_formed=bool(match["closed"]),
            sentence_start=self._sentence_start(match.start()),
        )

    def _value(self, passage: Passage, start: int, end: int) -> Value:
        own, later = (
            each.match(self._masked, end, passage.end) for each in (_OWN_UNIT, _LATER_UNIT)
        )
        return Value(
            start,
            self.text[start:end],
            self._layout.line_of(start),
            unit=own["unit"] if own else None,
            range_unit=later["unit"] if later and not own else None,
            sentence_start=self._sentence_start(start),
        )

    def _sentence_start(self, at: int) -> int:
        return self._sentence_edges[bisect_right(self._sentence_edges, at) - 1]

    def _labels(self, passage: Passage, at: int) -> list[str]:
        if passage.headers and at - passage.start < _LONGEST_ROW:
            return markdown_labels(self._masked[passage.start : at], passage.headers)
        is_table = passage.is_html and at - passage.start < _LONGEST_HTML_TABLE
        return html_labels(self.text[passage.start : at]) if is_table else []


def _between(edges: list[int], value: Value) -> tuple[int, int]:
    """The edges on each side of a value, or as far as its words are read."""
    at = bisect_right(edges, value.start)
    return max(edges[at - 1], value.start - _SENTENCE), min(edges[at], value.end + _SENTENCE)


def _masked(text: str, comments: list[tuple[int, int]]) -> str:
    """As long as the text, so that a place in one is the same place in the other."""
    pieces, done = [], 0
    for start, end in [*comments, (len(text), len(text))]:
        pieces.append(_ASIDE.sub(lambda aside: IN_ASIDE * len(aside[0]), text[done:start]))
        pieces.append(IN_COMMENT * (end - start))
        done = end
    return "".join(pieces)


def _read(path: Path) -> bytes:
    require_readable(path, MAX_ARTICLE_BYTES)
    return path.read_bytes()


def _shown(token: Token) -> str:
    if token.type in ("softbreak", "hardbreak"):
        return " "
    return token.content if token.type in ("text", "code_inline") else ""
