"""The closed list of words that are read beside a bound number. docs/publishing.md has the same."""

import re
from collections.abc import Iterator
from dataclasses import replace

from bench.errors import UsageError
from bench.publish.article.claim import Claim
from bench.publish.article.measurements import BANDWIDTH, Binding
from bench.publish.article.numerals import Conventions
from bench.publish.article.printed import Printed
from bench.publish.article.scan import Value
from bench.publish.article.tables import units_after_numbers, units_in
from bench.publish.article.units import PERCENT, TIMES, UNIT, unit_named
from bench.records.summary import METRICS
from bench.records.verification import ClaimForm, Hedge

_HEDGES: dict[Hedge, tuple[str, ...]] = {
    "about": ("about", "around", "roughly", "approximately", "~", "\u2248"),
    "just under": ("just under", "nearly", "almost"),
    "just over": ("just over",),
    "more than": ("more than", "over", "above", ">"),
    "less than": ("less than", "under", "below", "<"),
    "at least": ("at least", "no less than", "not less than", ">=", "\u2265"),
    "at most": ("at most", "no more than", "not more than", "within", "<=", "\u2264"),
}
_HEDGE_OF = {words: hedge for hedge, spellings in _HEDGES.items() for words in spellings}

# By the unit and the words or sign: the claim's form, and whether it is of NEW/OLD.
_Forms = dict[str, tuple[ClaimForm, bool]]
_FACTORS: _Forms = {
    **dict.fromkeys(("as fast", "speed-up", "of the speed", "ratio", ""), ("plain", False)),
    "faster": ("times", False),
    "slower": ("times", True),
    **dict.fromkeys(("as long", "slowdown", "of the time"), ("plain", True)),
}
_PERCENTAGES: _Forms = {
    **dict.fromkeys(("faster", "speed-up"), ("more", False)),
    **dict.fromkeys(("slower", "slowdown", "more time", "+"), ("more", True)),
    **dict.fromkeys(("less time", "saved", "-"), ("less", True)),
    **dict.fromkeys(("of the speed", "ratio"), ("plain", False)),
    "of the time": ("plain", True),
}
_DIFFERENCES: _Forms = {
    **dict.fromkeys(("faster", "less time", "saved", "-"), ("less", True)),
    **dict.fromkeys(("slower", "more time", "+"), ("more", True)),
}

_HEDGE = "|".join(rf"\b{each}" if each[0].isalpha() else each for each in _HEDGE_OF)
_SIGN = r"(?<![\w%)/+-])[-+\u2012\u2013\u2212]"
_BEFORE = re.compile(rf"(?i)(?:(?<![-=])(?P<hedge>{_HEDGE}) ?)?(?P<sign>{_SIGN})?\Z")
_PHRASES = [each for each in _FACTORS | _PERCENTAGES if len(each) > 1]
_WORDS = re.compile(rf"\b(?:{'|'.join(_PHRASES)})\b")


def claim_of(value: Value, binding: Binding, usual: Conventions) -> Claim:
    """Raises UsageError for a form that is not in the list."""
    printed, before = printed_of(value, binding, usual), _BEFORE.search(value.before)
    assert before  # every part of the pattern is optional
    claim = Claim(printed, hedge=_HEDGE_OF.get((before["hedge"] or "").lower()))
    sign = before["sign"] and ("+" if before["sign"] == "+" else "-")
    words = " ".join(filter(None, (sign, comparing_words(value))))
    if not binding.is_pair:
        # Other metrics, such as the cost of a node, are themselves something added or saved.
        if sign == "-" or (words and binding.metric in (*METRICS, BANDWIDTH)):
            raise UsageError(
                f"'{words}' makes {printed} a comparison, but one variant is bound. Bind two, as "
                "in staged_stream/staged_graph."
            )
        return claim
    if words not in (forms := _forms_for(printed, binding)):
        said = f"with '{words}'" if words else "without words right after it"
        raise UsageError(f"{printed} {said} is no form that is read for two variants.")
    return replace(claim, form=forms[words][0], inverse=forms[words][1])


def printed_of(value: Value, binding: Binding, usual: Conventions) -> Printed:
    if value.unit:
        return Printed(value.number, value.unit, usual, has_own_unit=True)
    units = {unit_named(each): each for each in units_in(value.header)}
    suitable = [text for unit, text in units.items() if unit.kind == binding.kind]
    if len(suitable) > 1:
        raise UsageError(f"The header above {value.number} has two units. Put one after it.")
    for text in units_after_numbers(value.header) if not (suitable or binding.is_pair) else ():
        if unit_named(text).kind == binding.kind and unit_named(text).scale != 1:
            raise UsageError(
                f"The {text} in the header above {value.number} may belong to the number before "
                "it. Put the column's unit in parentheses."
            )
    return Printed(value.number, next(iter([*suitable, *units.values()]), None), usual)


def comparing_words(value: Value) -> str:
    """Those right after the number and its unit, or else those in its column's header."""
    if after := _WORDS.match(_spelled_alike(value.after).lstrip()):
        return after[0]
    found = dict.fromkeys(_WORDS.findall(_spelled_alike(value.header)))
    # In "speed-up ratio" and "slowdown ratio", the other word says which ratio it is.
    return " and ".join(each for each in found if each != "ratio" or len(found) == 1)


def phrasings(printed: Printed, binding: Binding) -> Iterator[tuple[str, Claim]]:
    """The number with the words of each form that its unit can have."""
    unit = "" if printed.unit or printed.notation.is_ratio else "x"
    for words, (form, inverse) in _forms_for(printed, binding).items():
        if words in _PHRASES:
            yield f"'{printed}{unit} {words}'", Claim(printed, form, inverse)


def is_alone_in_a_cell(value: Value) -> bool:
    """A cell that has words of its own is prose."""
    rest = re.sub(rf"{_WORDS.pattern}|{_HEDGE}", "", _spelled_alike(value.cell or ""))
    rest = re.sub(rf"(?i){UNIT}|(?<=\d)e", "", rest)
    return value.cell is not None and not re.search(r"[^\W\d]", rest)


def _forms_for(printed: Printed, binding: Binding) -> _Forms:
    unit = printed.unit_meant
    if binding.metric_kind == "count":
        return {key: _FACTORS[key] for key in ("ratio", "")}
    forms = {TIMES: _FACTORS, PERCENT: _PERCENTAGES}.get(unit, _DIFFERENCES)
    if binding.metric_kind == "time":
        return forms
    # A sign or a difference would leave open whether it is of the bandwidth or of the time.
    return {key: forms[key] for key in forms if unit.kind == "ratio" and key not in ("+", "-")}


def _spelled_alike(text: str) -> str:
    return re.sub(
        r"\bspeed ?-?ups?\b", "speed-up", re.sub(r"slow-?downs?", "slowdown", text.lower())
    )
