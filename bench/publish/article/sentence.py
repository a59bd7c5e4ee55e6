"""The words around a number, without their markup."""

import html
import re
from dataclasses import dataclass

# In the masked text, each of these characters stands for one of the article's.
IN_ASIDE, IN_COMMENT = "\x01", "\x02"

CELL_BORDER = re.compile(r"(?i)(?<!\\)\||</?(?:t[dhr]|li|p)\b[^<>]{0,2000}>")
_ABBREVIATIONS = ("vs", "approx", "ca", "cf", r"e\.g", r"i\.e", "fig", "tab", "eq", "no")
SENTENCE_END = re.compile(
    "(?i:(?=[.!?])" + "".join(rf"(?<!\b{each})" for each in _ABBREVIATIONS) + ")"
    rf"[.!?](?=[*_)\]\"\u201d{IN_ASIDE}{IN_COMMENT}]*+\s)|\u3002"
)

_LINE_START = re.compile(r"(?m)(?:^|(?<=\r))[ \t>]*(?:(?:[-+*]|#+|[0-9]+[.)])[ \t]+)?")
_MARKUP = re.compile(
    rf"[*`${{}}\ufeff\u00ad\u200b{IN_ASIDE}]|~~|(?<![^\W_])_+|_+(?![^\W_])|\[(?![^\[\]]*\])"
    r"|\\(?:text|mathrm|[,;!]|(?=[-+<>~]))"
)
_SPACES = re.compile(r"(?:\s|<br ?/?>)+")
_PLAINER = str.maketrans("[]\u2010\u2011\u2019", "()--'")


@dataclass(frozen=True)
class Sentence:
    """In its text, one IN_COMMENT stands for each comment."""

    # Up to the number, and from the end of the number's unit.
    before: str
    after: str
    # In a table: the column's header, then the row's first cell.
    labels: tuple[str, ...]
    # The heading or paragraph right above its table or list.
    lead_in: str
    # Its table cell or its paragraph holds nothing but bound numbers.
    stands_alone: bool


def plain_words(masked: str, opens_line: bool = False) -> str:
    """A > or a - marks a quotation or a list at the start of a line, and is a sign elsewhere."""
    text = _LINE_START.sub(lambda mark: " " if opens_line or mark.start() else mark[0], masked)
    text = re.sub(f"{IN_COMMENT}+", IN_COMMENT, _MARKUP.sub("", text))
    return _SPACES.sub(" ", html.unescape(text)).translate(_PLAINER)
