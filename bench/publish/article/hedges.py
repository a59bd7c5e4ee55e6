"""Words that loosen a number, such as "about" and "more than", and words that deny it."""

import re

from bench.errors import UsageError
from bench.records.verification import Hedge

_MORE, _LESS = "(?:more|greater|higher|longer) than", "(?:less|fewer|lower|shorter) than"
_JUST = "(?:just|slightly|barely|a (?:little|bit))"
_NOT = r"(?:no|not|never|\w+n't)(?: \w+)?"
# Each hedge as it is written before a number, and after one. "Up to" is none of them, because it
# claims that the number is reached.
_HEDGES: dict[Hedge, tuple[str, str | None]] = {
    "at most": (
        rf"at (?:most|maximum)|within|{_NOT} (?:{_MORE}|over|above|exceeds?)|<=|\u2264|\\leq?",
        "or (?:less|fewer|under|lower|below)|at (?:the )?most",
    ),
    "at least": (
        rf"at (?:least|minimum)|{_NOT} (?:{_LESS}|under|below)|>=|\u2265|\\geq?",
        r"or (?:more|over|higher|above|longer)|at (?:the )?least|\+(?! ?[0-9])",
    ),
    "more than": (
        rf"{_MORE}|over|above|beyond|exceed(?:s|ed|ing)?|(?:upwards|north|in excess) of"
        "|(?<![-=])>",
        None,
    ),
    "less than": (f"{_LESS}|under|below|short of|shy of|sub-|<", None),
    "just under": (f"nearly|almost|not quite|{_JUST} (?:{_LESS}|under|below|short of)", None),
    "just over": (f"{_JUST} (?:{_MORE}|over|above)", None),
    "about": (
        r"about|around|roughly|approximately|approx\.?|circa|ca\.|some|close to|near"
        r"|[~\u2248\u223c]|\\approx|\\sim",
        "or so",
    ),
}
_BEFORE = re.compile(
    "|".join(
        rf"(?P<h{at}>(?:(?<![\w-])|(?=\W))(?:{before}) ?\Z)"
        for at, (before, _) in enumerate(_HEDGES.values())
    ),
    re.IGNORECASE,
)
_LONGEST_HEDGE = 50
_OTHER_COMPARISON = re.compile(r"(?i)\b(?!rather)\w+ than \Z|(?:\u2260|!=|\bfar from) ?\Z")
_NEGATION = re.compile(
    r"(?i)(?:\b(?:not(?! only| surprisingly)|never|cannot|neither|nor|no longer|nothing|none"
    r"|hardly|fails? to|failed to)\b|\b\w+n't\b|\bno \Z|\A ?no\b(?!.*[,:]))"
)


def split_hedge(before: str, after: str) -> tuple[Hedge | None, str, str]:
    """The hedge, and the words on each side of the number without it."""
    found: list[Hedge] = []
    while match := _BEFORE.search(before, max(0, len(before) - _LONGEST_HEDGE)):
        found.append(list(_HEDGES)[int(str(match.lastgroup)[1:])])
        before = before[: match.start()]
    for hedge, (_, trailing) in _HEDGES.items():
        # In "20 µs or more than the graph", the words belong to what follows.
        if trailing and (match := re.match(rf"(?i) ?(?:{trailing})(?!\w| than| [0-9])", after)):
            found.append(hedge)
            after = after[match.end() :]
    if len(set(found)) > 1:
        raise UsageError(f"It has two hedges, '{found[1]}' and '{found[0]}'. Keep one.")
    if other := _OTHER_COMPARISON.search(before):
        raise UsageError(
            f"It is not clear what '{other[0].strip()}' claims of the number. "
            "Write 'about', 'more than' or 'less than'."
        )
    return next(iter(found), None), before, after


def refuse_negation(words: str) -> None:
    if match := _NEGATION.search(words):
        raise UsageError(
            f"'{match[0].strip()}' may deny the number, and a denial cannot be checked. "
            "Say what was measured, in a clause of its own."
        )
