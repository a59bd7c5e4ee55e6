"""The parts of a Markdown text: its paragraphs, headings, table rows and code."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from markdown_it import MarkdownIt
from markdown_it.token import Token

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
# MyST and Obsidian fence their notes, which hold prose and not code.
_FENCED_PROSE = re.compile(r"\{(?!code|literal|math|mermaid)[a-z-]{3,}\}|ad-")
_DEEPEST_FENCE = 8


@dataclass(frozen=True)
class Passage:
    start: int
    end: int
    # The column headers, if it is a row in the body of a Markdown table.
    headers: tuple[str, ...] = ()
    is_html: bool = False


class Layout:
    def __init__(self, text: str) -> None:
        self._starts = [0, *accumulate(map(len, _LINE.findall(text)))]
        self.tokens = list(_tokens(text.removeprefix("\ufeff")))
        self.fences = [self._span(each) for each in self.tokens if each.type == "fence"]
        passages = self._find_passages()
        # Markdown drops some lines, such as a footnote that it takes for a link's definition.
        spans = sorted([*self.fences, *((each.start, each.end) for each in passages)])
        for (_, start), (end, _) in pairwise([(0, 0), *spans, (len(text), 0)]):
            if re.search(r"[^\W\d]", text[start:end]):
                passages.append(Passage(start, end))
        self.passages = sorted(passages, key=lambda each: each.start)

    def line_of(self, position: int) -> int:
        return bisect_right(self._starts, position)

    def _find_passages(self) -> list[Passage]:
        passages: list[Passage] = []
        headers: list[str] = []
        for before, token in pairwise([Token("", "", 0), *self.tokens]):
            if token.type == "table_open":
                headers = []
            elif before.type == "th_open":
                headers.append(token.content)
            if token.type not in ("inline", "html_block") or not token.map:
                continue
            start, end = self._span(token)
            is_html = token.type == "html_block"
            # A comment that opens a line ends its paragraph for Markdown, but not for the writer.
            is_comment = is_html and token.content.lstrip().startswith("<!--")
            if is_comment and before.type == "paragraph_close" and passages[-1].end == start:
                passages[-1] = replace(passages[-1], end=end)
            elif not passages or passages[-1].end <= start:
                above = tuple(headers) if before.type == "td_open" else ()
                passages.append(Passage(start, end, above, is_html))
        return passages

    def _span(self, token: Token) -> tuple[int, int]:
        first, last = (self._starts[min(line, len(self._starts) - 1)] for line in token.map or ())
        return first, last


def _tokens(text: str, first_line: int = 0, depth: int = 0) -> Iterator[Token]:
    # Indented text is read as prose, since MkDocs and others indent their notes and tabs.
    for token in MarkdownIt().enable("table").disable("code").parse(text):
        if token.map:
            token.map = [line + first_line for line in token.map]
        is_prose = token.type == "fence" and _FENCED_PROSE.match(token.info.strip())
        if is_prose and token.map and depth < _DEEPEST_FENCE:
            yield from _tokens(token.content, token.map[0] + 1, depth + 1)
        else:
            yield token
