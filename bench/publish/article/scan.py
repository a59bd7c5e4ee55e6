"""Where an article's comments and numbers are, and what stands right beside each number."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markdown_it.token import Token

from bench.errors import UsageError
from bench.publish.article.numerals import NUMBER, SPACE, WRITTEN
from bench.publish.article.passages import Layout, Passage
from bench.publish.article.tables import CELL_BORDER, header_at, units_in
from bench.publish.article.units import UNIT
from bench.records.files import require_readable

MAX_ARTICLE_BYTES = 4 * 2**20
# In the masked text, each of these characters stands for one of the article's.
IN_ASIDE, IN_COMMENT = "\x01", "\x02"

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
_ITS_UNIT = rf"{_GAP}[-(\[]?(?P<unit>{UNIT})"
_BEFORE_COMMENT = re.compile(
    rf"(?P<number>{WRITTEN})(?:{_MARGIN}{_GAP}[-(]?{UNIT})?"
    f"(?:{_MARGIN}(?:(?<=[0-9]){_GAP}[-(]?{UNIT})?)?"
    rf"{_GAP}[)\].,]?{_GAP}\Z"
)
# All that follows a number and still belongs to it.
_REST_OF_VALUE = re.compile(
    rf"{_COMMENT}?{_MARGIN}{_COMMENT}?(?:{_ITS_UNIT}(?:(?<=\(..)\))?)?"
    rf"{_COMMENT}?(?:{_MARGIN}(?:(?<=[0-9]){_GAP}{UNIT})?){_COMMENT}?"
)
# A > or a - marks a quotation or a list at the start of a line, and is a sign elsewhere.
_MARKUP = re.compile(
    r"(?m)(?:^|(?<=\r))[ \t>]*(?:[-+*][ \t]+)?"
    rf"|(?<![^\W_])_+|_+(?![^\W_])|[\[*`${{}}\ufeff\u00ad{IN_ASIDE}{IN_COMMENT}]|~~"
    r"|\\(?:text|mathrm|[,;!]|(?=[-+<>~]))"
)
_BLOCK_TAG = re.compile(r"(?i)</?(?:t[dhr]|li|p|br)\b[^<>]*>")
_NUMBER = re.compile(WRITTEN)
_OPENS_CELL = re.compile(rf"(?:^|[|>]){_GAP}\Z")
_OPENS_MARGIN = re.compile(rf"{_PLUS_MINUS}{_GAP}\Z")
_DIMENSIONS = re.compile(r" [x\u00d7] [0-9]")
_HTML_IMAGE = re.compile(r"""(?i)<img\b[^<>]*?\bsrc=["']?([^"'\s<>]+)""")
_LOOK_BACK, _CONTEXT = 2200, 400


@dataclass(frozen=True)
class Value:
    """A number at `start` in the text. The words around it are without their markup."""

    start: int
    number: str
    line: int
    unit: str | None
    before: str
    # From the end of its unit on.
    after: str
    # In the body of a table: its column's header, and the whole of its cell.
    header: str
    cell: str | None

    @property
    def end(self) -> int:
        return self.start + len(self.number)


@dataclass(frozen=True)
class Comment:
    words: tuple[str, ...]
    line: int
    value: Value | None = None
    is_well_formed: bool = True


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
    def measures(self) -> list[Value]:
        """The numbers that have a unit, or that open a cell under one."""
        found = []
        for passage in self._passages:
            for match in _NUMBER.finditer(self._masked, passage.start, passage.end):
                start, end = match.span()
                just_before = self._masked[max(passage.start, start - 20) : start]
                if _DIMENSIONS.match(self._masked, end) or _OPENS_MARGIN.search(just_before):
                    continue
                value = self._value(passage, start, end)
                if value.unit or (_OPENS_CELL.search(just_before) and units_in(value.header)):
                    found.append(value)
        return found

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
        )

    def _value(self, passage: Passage, start: int, end: int) -> Value:
        masked = self._masked
        rest = _REST_OF_VALUE.match(masked, end, passage.end)
        assert rest  # every part of the pattern is optional
        before = masked[max(passage.start, start - _CONTEXT) : start]
        after = masked[rest.end() : min(passage.end, rest.end() + _CONTEXT)]
        header = header_at(masked if passage.headers else self.text, passage, start)
        cell = CELL_BORDER.split(before)[-1] + masked[start:end] + CELL_BORDER.split(after)[0]
        return Value(
            start,
            self.text[start:end],
            self._layout.line_of(start),
            rest["unit"],
            before=_plain(before),
            after=_plain(after),
            header=_plain(header or ""),
            cell=None if header is None else _plain(cell),
        )


def _plain(masked: str) -> str:
    text = html.unescape(_MARKUP.sub("", _BLOCK_TAG.sub("|", masked)))
    return re.sub(r"\s+", " ", text).replace("\u2011", "-")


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
