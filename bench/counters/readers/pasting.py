"""Undoes what logs, comments, quotations and web pages do to every line."""

import re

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


def as_printed(text: str) -> str:
    if "\u00a0" in text:
        text = _PADDING.sub(" ", text)
    for sign in _SIGNS:
        if (at := text.find(sign, 0, _FIRST_TABLE_WITHIN)) >= 0:
            line = text[text.rfind("\n", 0, at) + 1 : at]
            if prefix := next((each for each in _PREFIXES if re.match(each, line)), None):
                return re.sub(f"(?m)^{prefix} ?", "", text)
    return text
