"""Words that say which way a comparison goes, such as "faster", "saves" and "as long"."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from bench.errors import UsageError

Quantity = Literal["speed", "cost"]
Sense = Literal["more", "less", "multiple", "apart"]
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
    "cost": "(?:run ?)?time|latency|duration|cost|overhead|nodes",
}
_NOUN = "|".join(_NOUNS.values())
_S, _E = "(?:s|ed|ing)?", "(?:e|es|ed|ing)"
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
        f"(?:increas|rais|ris){_E}|rose|grows?|grew|add{_S}",
        "increase|rise",
    ),
    Direction("less", None): (
        "(?:less|lower|fewer|smaller)",
        f"(?:reduc|decreas){_E}|cuts?|cutting|lowers|lowered|drops?|dropped|falls?|fell|shrinks?",
        "reduction|decrease|drop|cut",
    ),
    Direction("more", "speed", is_vague=True): (
        "better|ahead",
        f"improv{_E}|(?:gain|beat|outperform|boost){_S}|wins?|won",
        "improvements?|gains?|boost",
    ),
    Direction("more", "cost", is_vague=True): (
        "worse|behind",
        f"los{_E}|lost|regress(?:es|ed)?|trail{_S}",
        "regression|penalty|loss",
    ),
    Direction("apart", None): ("apart", f"differ{_S}", "difference|gap"),
}
# Words that can follow a number without changing what it means.
LINKING_WORD = (
    "(?:an?|the|and|or|but|so|to|on|in|at|for|from|with|without|when|where|while|whereas|which|if"
    "|that|as|per|each|here|there|now|then|is|are|was|were|it|we|against|vs|versus|over|compared"
    "|relative|respectively|instead|rather|because|since|before|after|across|using|under|overall"
    r"|between|though|although|once|by|und|oder|bis|et|ou)\b"
)
_GAP_OF_WORDS = r"(?: [^\s,;:]+){0,8}?"
_COPULA = r"(?: (?:of|is|are|was|were|reach(?:es|ed)?|at|to|from|between)| ?[:=])"
_ADVERB = r"(?: (?:only|just|still|now|an?|another|up to|a factor of|\w+ly))*"
_AFTER_NUMBER: dict[Part, str] = {
    "comparative": r"\A ?(?P<words>{})\b",
    "noun": rf"\A ?(?:(?!{LINKING_WORD}|of\b)[\w-]+ ){{{{0,2}}}}(?P<words>{{}})\b",
}
_BEFORE_NUMBER: dict[Part, str] = {
    "comparative": rf"{_GAP_OF_WORDS},? by",
    "verb": rf"(?:{_GAP_OF_WORDS} by| (?:you|us|it))?",
    "noun": f"{_GAP_OF_WORDS}{_COPULA}",
}
_MULTIPLE_OF = re.compile(
    rf"(?i)\A ?(?:that of\b|of\b|(?:the|its|their) (?:[\w'-]+ ){{0,3}}?(?:{_NOUN})\b)"
)
_LEGEND = re.compile(
    r"(?i)(?:higher|lower|more|less|larger|smaller|bigger|1) (?:is|means|=) (?:better|worse|faster|slower)"
)


def direction_beside(before: str, after: str) -> Direction | None:
    """The words that grammar ties to the number: "77% faster", "faster by 77%", "saves 8 µs"."""
    found = _nearest(_matches("after", after), last=False) or _nearest(_matches("before", before))
    if not found and (match := _MULTIPLE_OF.match(after)):
        found = Direction("multiple", None, words=match[0].strip())
    return found and with_quantity(found, before, after)


def direction_of_label(label: str) -> Direction | None:
    label = _LEGEND.sub("", label)
    found = [each for _, each in _matches("label", label)]
    if len({(each.sense, each.quantity) for each in found}) > 1 and all(e.quantity for e in found):
        raise UsageError(f"The label '{label}' names two directions. Put one beside the number.")
    # "Speed-up" is a noun before it is a verb, and "more quickly" is more than "more".
    found.sort(key=lambda each: (each.quantity is None, each.part != "noun"))
    if not found and re.search(r"(?i)(?:%|percent|share|fraction) of\b", label):
        found = [Direction("multiple", None, words=label)]
    return with_quantity(found[0], "", label) if found else None


def verdicts_in(words: str) -> list[Direction]:
    """The words that call something faster or slower, wherever they stand."""
    words = _LEGEND.sub("", words)
    found = (with_quantity(each, words, "") for _, each in _matches("label", words))
    return [each for each in found if each.sense in ("more", "less") and each.quantity]


def with_quantity(direction: Direction, before: str, after: str) -> Direction:
    """In "44% less time" and in "raises throughput by 77%", a noun says what changes."""
    if direction.quantity and not direction.is_vague:
        return direction
    quantity = quantity_in(" ".join(after.split()[:5])) or quantity_in(before)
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


def _nearest(found: Iterator[tuple[int, Direction]], last: bool = True) -> Direction | None:
    """At a tie, the earlier entry of the vocabulary wins."""
    nearest = min(found, key=lambda each: -each[0] if last else each[0], default=None)
    return nearest[1] if nearest else None


def _matches(place: str, text: str) -> Iterator[tuple[int, Direction]]:
    for direction, pattern in _patterns(place):
        if match := pattern.search(text):
            yield match.start("words"), replace(direction, words=match["words"])


@cache
def _patterns(place: str) -> list[tuple[Direction, re.Pattern[str]]]:
    patterns = []
    for direction, spellings in _VOCABULARY.items():
        spelled = dict(zip(_PARTS, spellings, strict=False))
        # "Speed up" is a noun too, and as a noun it may be below 1.
        for part in sorted(spelled, key=lambda each: each != "noun"):
            if pattern := _pattern(place, direction, part, spelled[part]):
                patterns.append((replace(direction, part=part), re.compile(pattern, re.IGNORECASE)))
    return patterns


def _pattern(place: str, direction: Direction, part: Part, words: str) -> str | None:
    if place == "after":
        return _AFTER_NUMBER[part].format(words) if part in _AFTER_NUMBER else None
    if place == "before":
        return rf"\b(?P<words>{words}){_BEFORE_NUMBER[part]}{_ADVERB} ?\Z"
    # In a label, "longer rows" and "fewer launches" describe the case and compare nothing.
    is_sure = part == "noun" or (direction.quantity and direction.sense != "less")
    ending = rf"(?= (?:{_NOUN}|by|than|as|to)\b| ?[^\w ]| ?\Z)"
    if is_sure:
        return rf"\b(?P<words>{words})\b(?:(?<!longer)|{ending})"
    return rf"\b(?P<words>{words}){ending}"
