"""Words that say which way a comparison goes, such as "faster", "saves" and "as long"."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Literal

from bench.errors import UsageError
from bench.publish.article.sentence import IN_COMMENT

Quantity = Literal["speed", "cost", "count"]
Sense = Literal["more", "less", "multiple", "apart"]
Place = Literal["before", "after", "label"]
Part = Literal["comparative", "verb", "noun"]


@dataclass(frozen=True)
class Direction:
    sense: Sense
    # None where the words leave it to a noun nearby, or else to the bound metric.
    quantity: Quantity | None
    # "A 44% gain" does not say whether the time fell by that much, or the speed rose.
    is_vague: bool = False
    part: Part = "comparative"
    words: str = ""

    @property
    def names_a_ratio(self) -> bool:
        """A speed-up or a slowdown may be below 1, whereas "0.75x faster" contradicts itself."""
        return self.part == "noun" and self.sense == "more" and self.quantity is not None

    @property
    def is_speed_up_or_slowdown(self) -> bool:
        return self.names_a_ratio and not self.is_vague


_NOUNS: dict[Quantity, str] = {
    "speed": "speed(?![- ]?up)|throughput|bandwidth|performance|rate",
    "cost": "(?:run ?)?time|latency|duration|cost|overhead",
}
_NOUN = "|".join(_NOUNS.values())
_COUNTED = re.compile(r"(?i)\b(?:nodes|kernels|launches)\b")
_S, _E = "(?:s|ed|ing)?", "(?:e|es|ed|ing)"
_GOES = "(?:is|are|was|were|go|goes|went)"
_PARTS: tuple[Part, ...] = ("comparative", "verb", "noun")
# Each direction as comparatives, as verbs and as nouns.
_VOCABULARY: dict[Direction, tuple[str, ...]] = {
    Direction("more", "speed"): (
        "faster|quicker|more quickly",
        rf"(?:speeds?|sped|speeding)(?: \S+){{0,4}} up|accelerat{_E}",
        "speed[- ]?ups?|acceleration",
    ),
    Direction("more", "cost"): (
        "slower|longer|costlier|more (?:slowly|expensive|costly)",
        rf"slow{_S}(?: \S+){{0,4}} down|slows|slowed",
        "slow[- ]?downs?",
    ),
    Direction("less", "cost"): ("shorter|cheaper|sooner|saved", f"sav{_E}|shav{_E}", "savings?"),
    Direction("multiple", "speed"): ("as (?:fast|quick|quickly)",),
    Direction("multiple", "cost"): ("as (?:slow|slowly|long|expensive|costly)",),
    Direction("multiple", None): ("as (?:much|many|high|large)",),
    Direction("more", None): (
        "(?:more|higher|greater|larger|extra)",
        f"(?:increas|rais|ris){_E}|rose|grows?|grew|add{_S}|{_GOES} up",
        "increase|rise",
    ),
    Direction("less", None): (
        "(?:less|lower|fewer|smaller)",
        f"(?:reduc|decreas){_E}|cuts?|cutting|lowers|lowered|drops?|dropped|falls?|fell"
        f"|shrinks?|{_GOES} down",
        "reduction|decrease|drop|cut",
    ),
    Direction("more", "speed", is_vague=True): (
        "better|ahead",
        f"improv{_E}|(?:gain|beat|outperform|outrun|boost){_S}|wins?|won",
        "improvements?|gains?|boost",
    ),
    Direction("more", "cost", is_vague=True): (
        "worse|behind",
        f"(?:los|degrad){_E}|lost|regress(?:es|ed)?|(?:trail|hurt|worsen){_S}",
        "regression|penalty|loss",
    ),
    Direction("apart", None): ("apart", f"differ{_S}", "difference|gap"),
}
# Words that can follow a number without changing what it means.
LINKING_WORD = (
    "(?:an?|the|this|these|that|which|it|we|each|and|or|but|if|when|where|while|whereas|because"
    "|since|though|although|once|until|to|on|in|at|by|for|from|with|without|per|before|after|across"
    "|between|during|despite|using|under|over|against|vs|versus|than|compared|relative|instead"
    "|rather|here|there|now|then|today|again|also|too|only|even|still|overall|respectively|is|are"
    "|was|were|has|have|holds|comes|sets|means|can|may|will|would|measured|figure|result|median"
    r"|total|as(?= (?:an?|the|in|on|shown|\w+ed)\b)|und|oder|bis|et|ou)\b"
)
_GAP_OF_WORDS = rf"(?: [^\s,;:{IN_COMMENT}]+){{0,8}}?"
_COPULA = r"(?: (?:of|is|are|was|were|reach(?:es|ed)?|at|to|from|between)| ?[:=])"
_ADVERB = r"(?: (?:only|just|still|now|an?|another|up to|a factor of|\w+ly))*"
_MODIFIERS = rf"(?:(?:overall|median|total|(?!{LINKING_WORD}|of\b)[\w-]+) ){{0,2}}"
_AFTER_NUMBER: dict[Part, str] = {"comparative": "", "noun": _MODIFIERS}
_BEFORE_NUMBER: dict[Part, str] = {
    "comparative": rf"{_GAP_OF_WORDS},? by",
    "verb": rf"(?:{_GAP_OF_WORDS} by| (?:you|us|it))?",
    "noun": f"{_GAP_OF_WORDS}{_COPULA}",
}
_MULTIPLE_OF = re.compile(r"(?i) ?(?:that of|of|the|its|their)\b")
_NOUN_PHRASE = re.compile(
    rf"(?i)(?: ?\b(?:in|of|the|total|median)\b| ?(?!{LINKING_WORD})\b[\w'-]+){{0,6}}"
)
_LEGEND = re.compile(
    r"(?i)(?:higher|lower|more|less|larger|smaller|bigger|1) (?:is|means|=) "
    "(?:better|worse|faster|slower)"
)
_SHARE_IN_LABEL = re.compile(
    rf"(?i)(?:%|percent|share|fraction) of\b|(?:relative|normali[sz]ed) (?:{_NOUN})"
    f"|(?:{_NOUN}),? (?:relative|normali[sz]ed)"
)


def direction_beside(before: str, after: str) -> Direction | None:
    """The words that grammar ties to the number: "77% faster", "faster by 77%", "saves 8 µs"."""
    if found := _nearest(_matches("after", after), last=False):
        rest = after.partition(found.words)[2]
        if found.part == "comparative" and not found.quantity and _noun_phrase(rest):
            return _of_noun_phrase(found, rest, before)
        return with_quantity(found, before, after if found.part == "noun" else rest)
    found = _nearest(_matches("before", before))
    if not found and (match := _MULTIPLE_OF.match(after)):
        found = Direction("multiple", None, words=match[0].strip())
    return found and with_quantity(found, before, after)


@lru_cache(maxsize=1024)
def direction_of_label(label: str) -> Direction | None:
    label = _LEGEND.sub("", label)
    found = [each for _, each in _matches("label", label)]
    if len({(each.sense, each.quantity) for each in found}) > 1 and all(e.quantity for e in found):
        raise UsageError(f"The label '{label}' names two directions. Put one beside the number.")
    # "Speed-up" is a noun before it is a verb, and "more quickly" is more than "more".
    found.sort(key=lambda each: (each.quantity is None, each.part != "noun"))
    if not found and _SHARE_IN_LABEL.search(label):
        found = [Direction("multiple", None, words=label)]
    return with_quantity(found[0], label, "") if found else None


def verdicts_in(words: str) -> list[Direction]:
    """The words that call something faster or slower, wherever they stand."""
    words = _LEGEND.sub("", words)
    found = (with_quantity(each, words, "") for _, each in _matches("label", words))
    return [each for each in found if each.sense in ("more", "less") and each.quantity]


def with_quantity(direction: Direction, before: str, after: str) -> Direction:
    """In "44% less time" and in "raises throughput by 77%", a noun says what changes."""
    if direction.quantity and not direction.is_vague:
        return direction
    quantity = quantity_in(_noun_phrase(after)) or quantity_in(before)
    if quantity is None:
        takes_time = re.search(r"(?i)\b(?:takes?|took)\b", before) and not direction.quantity
        return replace(direction, quantity="cost") if takes_time else direction
    # A gain in time is less of it, and a loss of speed is less of it.
    is_opposite = direction.is_vague and quantity != direction.quantity
    sense = "less" if is_opposite else direction.sense
    return replace(direction, sense=sense, quantity=quantity, is_vague=False)


def quantity_in(words: str) -> Quantity | None:
    named = [each for each, nouns in _NOUNS.items() if re.search(rf"(?i)\b(?:{nouns})\b", words)]
    if len(named) > 1:
        raise UsageError("Both a time and a speed are named beside it. Name only the one it is of.")
    return next(iter(named), None)


def _noun_phrase(words: str) -> str:
    match = _NOUN_PHRASE.match(words.removeprefix(" that"))
    return match[0].strip() if match else ""


def _of_noun_phrase(direction: Direction, rest: str, before: str) -> Direction:
    """Neither "less efficient" nor "less memory" may be taken for less of the bound time."""
    phrase = _noun_phrase(rest)
    if quantity_in(phrase) or phrase.split()[0] in ("in", "the"):
        return with_quantity(direction, before, rest)
    if _COUNTED.search(phrase):
        return replace(direction, quantity="count")
    raise UsageError(
        f"'{direction.words} {phrase}' is nothing that a run measures. Write 'faster', 'slower', "
        "'less time' or 'more throughput'."
    )


def _nearest(found: Iterator[tuple[int, Direction]], last: bool = True) -> Direction | None:
    """At a tie, the earlier entry of the vocabulary wins."""
    nearest = min(found, key=lambda each: -each[0] if last else each[0], default=None)
    return nearest[1] if nearest else None


def _matches(place: Place, text: str) -> Iterator[tuple[int, Direction]]:
    if not text.strip():
        return
    for direction, pattern in _patterns(place):
        if match := pattern.search(text):
            yield match.start("words"), replace(direction, words=match["words"])


@cache
def _patterns(place: Place) -> list[tuple[Direction, re.Pattern[str]]]:
    patterns = []
    for direction, spellings in _VOCABULARY.items():
        spelled = dict(zip(_PARTS, spellings, strict=False))
        # "Speed up" is a noun too, and as a noun it may be below 1.
        for part in sorted(spelled, key=lambda each: each != "noun"):
            if pattern := _pattern(place, direction, part, spelled[part]):
                patterns.append((replace(direction, part=part), re.compile(pattern, re.IGNORECASE)))
    return patterns


def _pattern(place: Place, direction: Direction, part: Part, words: str) -> str | None:
    if place == "after":
        return None if part == "verb" else rf"\A ?{_AFTER_NUMBER[part]}(?P<words>{words})\b"
    if place == "before":
        return rf"\b(?P<words>{words}){_BEFORE_NUMBER[part]}{_ADVERB} ?\Z"
    # In a label, "longer rows" and "fewer launches" describe the case and compare nothing. So
    # most words count only before a quantity, a preposition or the end of their phrase.
    ending = rf"(?= (?:{_NOUN}|by|than|as|to)\b| ?[^\w ]| ?\Z)"
    if part == "noun" or (direction.quantity and direction.sense != "less"):
        return rf"\b(?P<words>{words})\b(?:(?<!longer)|{ending})"
    return rf"\b(?P<words>{words}){ending}"
