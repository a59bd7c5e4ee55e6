"""A document as GitHub's Markdown."""

import html
import re
from collections.abc import Iterable

from bench.publish.document import Block, Fold, Heading, Items, Note, Table, Words, printable

# An underscore inside a word is no markup. The rest are lists and headings at a line's start.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=](?=\s|-|=|$)")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?=\s|$)")
# GitHub makes links and notifications of these even when they are escaped, but not in code.
_AUTOLINK = re.compile(r"(\S*(?:@\w|://|www\.)\S*)")


def to_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, map(_block, blocks))) + "\n"


def _block(block: Block) -> str:
    match block:
        case str():
            return _text(block)
        case Heading(text, detail, level):
            return f"{'#' * level} {_text(text)}" + (detail and f"\n\n{_text(detail)}")
        case Note(text, "aside"):
            return _text(text)
        case Note(text):
            return f"**{_text(text)}**"
        case Items(lines):
            return "\n".join(f"- {_text(line)}" for line in lines)
        case Table(columns, rows):
            cells = [
                list(map(_text, columns)),
                ["---" if isinstance(column, Words) else "--:" for column in columns],
                *([_text(cell) if cell != "-" else "-" for cell in row] for row in rows),
            ]
            return "\n".join(f"| {' | '.join(line)} |" for line in cells)
        case Fold(title, inner):
            summary = f"<summary>{html.escape(' '.join(printable(title).split()))}</summary>"
            return f"<details>{summary}\n\n{to_markdown(inner)}\n</details>"
    return ""


def _text(text: str) -> str:
    pieces = _AUTOLINK.split(" ".join(printable(text).split()))
    pieces[::2] = [_MARKUP.sub(r"\\\g<0>", piece) for piece in pieces[::2]]
    pieces[1::2] = [
        "`" + piece.replace("`", "'").replace("|", r"\|") + "`" for piece in pieces[1::2]
    ]
    return _LIST_NUMBER.sub(r"\1\\\2", "".join(pieces))
