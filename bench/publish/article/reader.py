"""Reads the sentence around a bound number as a claim. What it cannot be sure of is refused."""

import re
from dataclasses import replace

from bench.errors import UsageError
from bench.publish.article.claim import Claim
from bench.publish.article.comparison import read_comparison
from bench.publish.article.directions import direction_beside
from bench.publish.article.hedges import refuse_negation, split_hedge
from bench.publish.article.measurements import BANDWIDTH, Binding
from bench.publish.article.numerals import WRITTEN, Conventions
from bench.publish.article.printed import Printed
from bench.publish.article.reading import ENDS_IN_BY, Reading
from bench.publish.article.scan import Article, Value
from bench.publish.article.sentence import IN_COMMENT, Sentence
from bench.records.summary import METRICS

_SIGN = re.compile(rf"(?<![\w%){IN_COMMENT}\u00d7/+-])(?:[-+\u2012\u2013\uff0d]|\u2212 ?)\Z")
_END_OF_EXPRESSION = re.compile(
    r"(?:[0-9](?:[eE][-+\u2212]| ?/ ?|:| \u00d7 | x | ?\\times ?)|(?:\u00b1|\+/-) ?|#|\^-?"
    r"|(?i:\b(?:minus|negative|twice|double|triple|(?:half|third|quarter)(?: of)?)) )\Z"
)
_START_OF_EXPRESSION = re.compile(
    rf"(?:[:^]| ?/ ?)-?(?>{WRITTEN})(?![^ ]*{IN_COMMENT})|[\u00b2\u00b3\u00b9\u2070-\u207b]"
)
_CLAUSE_BREAK = re.compile(
    r"(?i);|\b(?:but|while|whereas|although|though|because)\b|, (?:and|so)\b"
    r"|\band(?= (?:it|is|are|runs|takes|saves)\b)"
)
_ARROW = re.compile(r"[\u2191\u2193\u2197\u2198\u25b2\u25bc\u2b06\u2b07]")
_MULTIPLIER = re.compile(r"(?i) ?(?:k|m|dozen|hundred|thousand|million)\b")
_SAVING = re.compile(r"(?i)\b(?:s[h]?av(?:e[sd]?|ings?)|differ(?:s|ence)?)\b")
_WORDS_OF_A_DENIAL = 3


def read(article: Article, value: Value, binding: Binding, usual: Conventions) -> Reading:
    """Raises UsageError, with the reason and a way to write it, if the claim is in doubt."""
    sentence = article.sentence(value)
    before, after = sentence.before, sentence.after
    if _END_OF_EXPRESSION.search(before) or _START_OF_EXPRESSION.match(after):
        raise UsageError(
            f"{value.number} is part of a longer expression. Bind a number that stands alone, or "
            "one written as 1/95, 1.77:1 or 1.98e-5."
        )
    if _ARROW.search(before[-2:] + after[:2]):
        raise UsageError(
            f"The arrow beside {value.number} may be about the time or about the speed. "
            "Write a sign, or a word such as 'faster'."
        )
    sign = _SIGN.search(before)
    hedge, before, after = split_hedge(before[: sign.start()] if sign else before, after)
    before, after = _CLAUSE_BREAK.split(before)[-1], _CLAUSE_BREAK.split(after)[0]
    # The "not" of "when it is not captured it takes 19.77 µs" is too far off to deny a plain time.
    last_words = " ".join(before.split(" ")[-_WORDS_OF_A_DENIAL - 1 :])
    refuse_negation(before if binding.is_pair or hedge else last_words)

    unit = value.unit or value.range_unit
    reading = Reading(
        Claim(Printed(value.number, unit, usual, has_own_unit=bool(value.unit)), hedge=hedge),
        sentence,
        clause=replace(sentence, before=before, after=after),
        sign=None if sign is None else "+" if sign[0] == "+" else "-",
        is_marked=bool(unit),
    )
    stated = [] if unit else article.stated_units.around(value.start)
    return (read_comparison if binding.is_pair else _read_single)(reading, binding, stated)


def _read_single(reading: Reading, binding: Binding, stated: list[dict[str, int]]) -> Reading:
    clause = reading.clause
    # Other metrics, such as the cost of a node, are themselves something added or saved.
    is_total = binding.metric in (*METRICS, BANDWIDTH)
    words = (reading.sign or _comparing_words(clause)) if is_total else reading.sign
    if words and (is_total or words == "-"):
        raise UsageError(
            f"'{words}' makes {reading.printed} a difference, but one variant is bound. Bind two, "
            "as in staged_stream/staged_graph."
        )
    if reading.printed.unit:
        return reading
    # What is counted has many names, such as kernels and launches.
    if binding.kind != "count" or _MULTIPLIER.match(clause.after):
        reading.refuse_unknown_word(clause.after, "Put its unit right after it")
    return reading.with_unit(clause.labels, stated, (binding.kind,))


def _comparing_words(clause: Sentence) -> str | None:
    """Words such as "falls by 8 µs" compare two times, whereas "falls to 11 µs" does not."""
    after = direction_beside("", clause.after)
    if after and after.sense != "multiple":
        return after.words
    before = direction_beside(clause.before, "")
    if before and (ENDS_IN_BY.search(clause.before) or _SAVING.match(before.words)):
        return before.words
    header = _SAVING.search(clause.labels[0]) if clause.labels else None
    return header[0] if header else None
