"""Mends the invalid JSON that versions of the PyTorch profiler write."""

import json
import re
from collections.abc import Iterator

_BARE_WORD = re.compile(r"(?<=[:,\[])(\s*)(?:N/A|-?(?:nan|NaN|inf|Infinity))(?=\s*[,}\]])")
_VALID_ESCAPE = r'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})'
_ESCAPE = re.compile(rf"({_VALID_ESCAPE})|\\")
_VALID_STRING = re.compile(rf'(?:[^"\\]++|{_VALID_ESCAPE})*+')
_CONTROL = dict.fromkeys(range(32), " ")
# An event's name may hold any source text, but "pid" always follows it. Any other string ends
# where the next key begins or its object closes.
_EVENT_NAME = r'("cat": ?"\w*", *"name": ?")((?:(?!"ph":).){0,20000}?)(?=", *"pid":)'
_OTHER_STRING = r'("(?!cat": ?"\w*", *"name")[^"]{1,80}": ?")(.{0,20000}?)(?=" *(?:, *"[^"]*":|\}))'
_STRING = re.compile(f"{_EVENT_NAME}|{_OTHER_STRING}")


def repairs(data: bytes) -> Iterator[str]:
    """Yield the text with more and more of it mended. The later repairs take longer."""
    text = data.decode("utf-8-sig", "replace").translate(_CONTROL)
    text = _BARE_WORD.sub(r"\1null", text)
    yield _with_backslashes_escaped(text)
    # No repair helps a file that is cut short.
    if text.rstrip().endswith(("}", "]")):
        yield _with_backslashes_escaped(_STRING.sub(_with_quotes_escaped, text))


def _with_backslashes_escaped(text: str) -> str:
    return _ESCAPE.sub(lambda escape: escape[1] or r"\\", text)


def _with_quotes_escaped(found: re.Match[str]) -> str:
    opening, value = found.group(1, 2) if found[1] else found.group(3, 4)
    return found[0] if _VALID_STRING.fullmatch(value) else opening + json.dumps(value)[1:-1]
