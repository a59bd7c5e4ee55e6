"""Which of a pair of variants a comparison is about."""

import re
from dataclasses import dataclass
from functools import cache

from bench.errors import UsageError
from bench.model.modes import MODES
from bench.publish.article.directions import Direction
from bench.publish.article.measurements import BANDWIDTH, Binding
from bench.publish.article.sentence import IN_COMMENT, Sentence

_ARTICLES = r"(?:(?:an?|the|our|one|plain|single|cuda|using) ){0,3}"
# What stands before the name of the side that the other is measured against.
_AGAINST = (
    r"(?:\bthan|\bas \w+ as)(?: [^\s,]+){0,5}? "
    r"|\b(?:over|against|vs\.?|versus|compared (?:with|to)|relative to|next to|without|no|unlike"
    r"|instead of|in place of|replac\w+|beat\w*|out(?:perform|run)\w*|trail\w*|behind|ahead of"
    rf"|from(?=.* to )) {_ARTICLES}"
)
# In "56% of the stream's time" and "1.77x the speed of the stream".
_MULTIPLE_OF = rf"\bof {_ARTICLES}|{IN_COMMENT} the "
_VERB = (
    r"(?:is|are|was|were|runs?|ran|takes?|took|has|have|needs?|costs?|moves?|reach(?:es)?|adds?"
    r"|loses?|saves?|gains?)\b"
)
_PHRASE_BREAK = re.compile(
    rf"(?i)[,;:()\u2014{IN_COMMENT}]|\b(?:and|but|while|whereas|although|though|because|so)\b"
)


@dataclass(frozen=True)
class Subject:
    # 0 for A of A/B, and 1 for B.
    side: int
    is_named: bool


def usual_side(binding: Binding) -> int:
    """The side whose speed-up the ratio is, as in the summary's verdicts."""
    return 0 if binding.metric == BANDWIDTH else 1


def subject_of(sentence: Sentence, binding: Binding, direction: Direction) -> Subject:
    """The usual side, unless the words clearly say otherwise. Raises UsageError if they might."""
    usual, names = usual_side(binding), _names(binding.sides)
    other = 1 - usual
    against = f"{_AGAINST}|{_MULTIPLE_OF}" if direction.sense in ("multiple", "apart") else _AGAINST
    opening = _PHRASE_BREAK.split(sentence.before)[-1].lstrip()
    phrase = f"{opening}{IN_COMMENT}{_PHRASE_BREAK.split(sentence.after)[0]}"
    # A header such as "speed-up over" is completed by the row's first cell.
    labels = [" ".join(sentence.labels), *sentence.labels] if sentence.labels else []
    whole = f"{sentence.before}{IN_COMMENT}{sentence.after}"
    # "Stream/graph" and "stream-to-graph" spell the ratio, and make neither name the subject.
    ratio = rf"(?i)(?<!from ){names[0]}(?: ?(?:/|\u2192|->) ?|[- ]to[- ]){names[1]}"
    for scope in (phrase, whole, *labels):
        text = re.sub(ratio, "ratio", scope)
        marked = re.finditer(f"(?i)(?:{against})(?:(?P<a>{names[0]})|{names[1]})", text)
        if len(subjects := {1 if each["a"] else 0 for each in marked}) == 1:
            return Subject(subjects.pop(), is_named=True)
        named = [side for side in (0, 1) if re.search(f"(?i){names[side]}", text)]
        if scope is whole:
            # Of the names in other phrases, the last one before the number may be its subject.
            last = re.match(f"(?is).*(?:(?P<other>{names[other]})|{names[usual]})", sentence.before)
            if last and last["other"] and direction.part != "noun":
                raise _unclear(binding, direction)
        elif labels and scope is labels[0]:
            continue
        elif named == [usual]:
            return Subject(usual, is_named=True)
        elif named == [other] and _is_plainly_about(names[other], text):
            return Subject(other, is_named=True)
        elif named:
            raise _unclear(binding, direction)
    return Subject(usual, is_named=False)


def _is_plainly_about(name: str, text: str) -> bool:
    """As in "the stream is" and "on a stream", but not in "capturing the stream makes it"."""
    pattern = (
        rf"(?i)\A{_ARTICLES}{name}(?:(?: \w+)? {_VERB}| ?{IN_COMMENT}| ?\Z)"
        rf"|\b(?:on|as|in) {_ARTICLES}{name}"
    )
    return bool(re.search(pattern, text))


def _unclear(binding: Binding, direction: Direction) -> UsageError:
    return UsageError(
        f"It is not clear which variant '{direction.words}' is about. Name the other one after "
        f"'than' or 'over', as in 'faster than {binding.sides[1 - usual_side(binding)]}'."
    )


@cache
def _names(sides: tuple[str, str]) -> tuple[str, ...]:
    """For each side, a pattern of the words that tell it from the other."""
    first, second = map(_words, sides)
    own = ("|".join(map(re.escape, each)) or "(?!)" for each in (first - second, second - first))
    # Not the start of a case's name.
    return tuple(rf"(?<!\w)(?:{each})s?(?!\w|-[0-9])" for each in own)


def _words(side: str) -> set[str]:
    variant, _, mode = side.rpartition("_")
    return {side, variant, mode} if mode in MODES else {side, f"{side}_graph", "graph"}
