"""Reads a number that is bound to two variants: a ratio, a change in percent or a difference."""

import re
from dataclasses import replace

from bench.errors import UsageError
from bench.publish.article.directions import (
    Direction,
    direction_beside,
    direction_of_label,
    quantity_in,
    verdicts_in,
    with_quantity,
)
from bench.publish.article.hedges import split_hedge
from bench.publish.article.measurements import BANDWIDTH, Binding
from bench.publish.article.numerals import WRITTEN
from bench.publish.article.reading import ENDS_IN_BY, Reading
from bench.publish.article.sentence import IN_COMMENT
from bench.publish.article.subject import subject_of
from bench.publish.article.tables import units_in
from bench.publish.article.units import PERCENT, TIMES, Kind, unit_named
from bench.records.verification import ClaimForm

CHANGE_OR_SHARE = (
    "it may be a change or a share. Say which, as in '77% faster', '44% less time' or "
    "'56% of the time'"
)
_CALLS_IT_A_RATIO = re.compile(r"(?i)\b(?:ratios?|factor)\b")
_LABEL_IN_TIMES = re.compile(r"(?i)(?<!\w)(?:x|\u00d7|times(?= \w+er\b| as\b))(?!\w)")
_LONGEST_LEAD_IN = 12
_WITHIN = re.compile(r"(?i)\bwithin (?:a factor of )?\Z")


def read_comparison(reading: Reading, binding: Binding, stated: list[dict[str, int]]) -> Reading:
    reading = _without_its_list(reading)
    clause, direction = reading.clause, _direction_in_words(reading)
    # The column's header may give a unit. A row's label, such as "time, µs", gives one only if it
    # makes the row a comparison.
    unit_labels = [*clause.labels[:1]]
    for label in clause.labels:
        compares = direction is None and (direction := direction_of_label(label))
        if compares or PERCENT in map(unit_named, units_in([label])):
            unit_labels.append(label)
    direction = direction or _direction_of_lead_in(clause.lead_in)
    if not reading.printed.unit:
        may_differ = direction or reading.sign
        kinds: tuple[Kind, ...] = ("ratio", binding.metric_kind) if may_differ else ("ratio",)
        reading = reading.with_unit(unit_labels, stated, kinds)
    if _is_called_a_ratio(reading) or (direction and direction.is_speed_up_or_slowdown):
        reading = replace(reading, is_marked=True)
    if reading.sign:
        direction = _with_sign(reading, direction)
    if direction is None:
        return _plain_ratio(reading, binding)

    subject = subject_of(reading.sentence, binding, direction)
    _refuse_vague(reading, direction, binding)
    form, inverse = _form(reading, direction, binding, is_about_second=subject.side == 1)
    return replace(
        reading,
        claim=replace(reading.claim, form=form, inverse=inverse),
        direction=direction,
        subject=subject,
        verdicts=_verdicts(reading) if direction.sense == "multiple" else (),
    )


def _without_its_list(reading: Reading) -> Reading:
    """In "1.2x to 1.8x faster" and in "speed-ups of 1.2x and 1.8x", both numbers have the words."""
    clause, unit = reading.clause, reading.printed.unit
    its_unit = f"(?: ?{re.escape(unit)})?" if unit else ""
    number = rf"[-+~\u2212]?(?>{WRITTEN}){its_unit}"
    bound = f"{number} ?{IN_COMMENT}{its_unit}"
    to, also = r" ?(?:to|[-\u2013\u2014\u2192]) ?", r"(?:,? (?:and|or)|,) "
    earlier = re.search(rf"(?:(?:{bound}|{number}){to}|{bound}{also}){{1,8}}\Z", clause.before)
    # An interval in brackets may also stand between a number and its words.
    item = rf"(?:{to}(?:{bound}|{number})(?!%|[x\u00d7])|{also}{bound}| ?\((?=[^()]*[0-9])[^()]*\))"
    after = re.sub(rf"\A{item}{{1,8}}", "", clause.after)
    before = split_hedge(clause.before[: earlier.start()], "")[1] if earlier else clause.before
    whole_after = reading.sentence.after.replace(clause.after, after, 1)
    whole_before = reading.sentence.before.replace(clause.before, before, 1)
    return replace(
        reading,
        clause=replace(clause, before=before, after=after),
        sentence=replace(reading.sentence, before=whole_before, after=whole_after),
    )


def _direction_in_words(reading: Reading) -> Direction | None:
    before, after = reading.clause.before, reading.clause.after
    if _WITHIN.search(reading.sentence.before):
        return Direction("apart", None, words="within")
    if direction := direction_beside(before, after):
        return direction
    # "1.77x throughput" is a multiple, whereas "33% overhead" may be a multiple or a change.
    noun = "".join(after.split()[:1])
    if quantity_in(noun) and (reading.sign or reading.printed.unit_meant == TIMES):
        return Direction("multiple", quantity_in(noun), words=noun)
    if not _CALLS_IT_A_RATIO.fullmatch(noun.rstrip(".,")):
        reading.refuse_unknown_word(after, "Write 'faster', 'slower' or 'as fast' after it")
    if ENDS_IN_BY.search(before) and not reading.sign:
        raise UsageError(
            f"The words do not say which way {reading.printed} goes. Write 'faster by' or "
            "'slower by'."
        )
    return None


def _direction_of_lead_in(words: str) -> Direction | None:
    """A title such as "Slowdowns:" says what the numbers are. "Why it is faster" does not."""
    direction = direction_of_label(words) if len(words.split()) <= _LONGEST_LEAD_IN else None
    is_title = direction and (direction.is_speed_up_or_slowdown or words.endswith(" by:"))
    return direction if is_title else None


def _is_called_a_ratio(reading: Reading) -> bool:
    clause = reading.clause
    return bool(
        reading.printed.notation.is_ratio
        or _CALLS_IT_A_RATIO.search(" ".join([clause.before, clause.after, *clause.labels]))
        or any(map(_LABEL_IN_TIMES.search, clause.labels))
    )


def _with_sign(reading: Reading, direction: Direction | None) -> Direction:
    """A sign is a direction too: -44% is 44% less, and a speed-up of -25% is 25% less speed."""
    clause, is_minus = reading.clause, reading.sign == "-"
    goes_one_way = direction and direction.sense in ("more", "less")
    is_doubled = (
        direction and goes_one_way and (direction.part, direction.sense) != ("noun", "more")
    )
    if reading.printed.unit_meant == TIMES or (is_minus and is_doubled):
        raise UsageError(
            f"It is not clear what the sign of {reading.printed} adds. Write a change as '-44%', "
            "'+3.3 µs' or '44% less time', and a factor without a sign."
        )
    if direction is None or not goes_one_way:
        direction = Direction("more", None, words=str(reading.sign))
        direction = with_quantity(
            direction, " ".join([clause.before, *clause.labels]), clause.after
        )
    return replace(direction, sense="less") if is_minus else direction


def _plain_ratio(reading: Reading, binding: Binding) -> Reading:
    printed, clause = reading.printed, reading.clause
    has_words = re.search(r"[^\W\d]", " ".join([clause.before, clause.after, *clause.labels]))
    if printed.unit_meant == PERCENT and has_words and not _is_called_a_ratio(reading):
        raise UsageError(f"{printed} is ambiguous: {CHANGE_OR_SHARE}.")
    if printed.unit_meant.kind == binding.metric_kind:
        raise UsageError(
            f"{printed} is bound to two variants. For their difference, say which way it goes, "
            "as in 'saves 8.6 µs' or '8.6 µs slower'."
        )
    verdicts = _verdicts(reading)
    subject = subject_of(reading.sentence, binding, verdicts[0]) if verdicts else None
    return replace(reading, subject=subject, verdicts=verdicts)


def _verdicts(reading: Reading) -> tuple[Direction, ...]:
    return tuple(verdicts_in(f"{reading.clause.before}{IN_COMMENT}{reading.clause.after}"))


def _refuse_vague(reading: Reading, direction: Direction, binding: Binding) -> None:
    printed, is_multiple = reading.printed, direction.sense == "multiple"
    if not (printed.unit or reading.is_marked or direction.names_a_ratio or is_multiple):
        raise UsageError(f"{printed} has no unit. Put x, % or a unit such as µs right after it.")
    if is_multiple and not direction.quantity and binding.metric_kind == "time":
        raise UsageError(f"Say what {printed} is a multiple of: 'of the time' or 'of the speed'.")
    is_of_count = direction.quantity == "count" or printed.unit_meant.kind == "count"
    if direction.quantity and is_of_count != (binding.metric_kind == "count"):
        raise UsageError(f"'{direction.words}' is not about what {binding.metric} measures.")
    if direction.is_vague and printed.unit_meant == PERCENT:
        raise UsageError(
            f"'{direction.words}' does not say whether {printed} is of the time or of the speed. "
            "Write '77% faster' or '44% less time'."
        )


def _form(
    reading: Reading, direction: Direction, binding: Binding, is_about_second: bool
) -> tuple[ClaimForm, bool]:
    """The claim's form, and whether it sets B against A.

    A/B is A's metric as a multiple of B's. It turns over if the words are about B, and again if
    they are about a speed while the metric is a time, or the other way round.
    """
    unit, sense = reading.printed.unit_meant, direction.sense
    is_reciprocal = direction.quantity == ("cost" if binding.metric == BANDWIDTH else "speed")
    inverse = is_about_second != is_reciprocal
    if sense == "multiple" or (direction.names_a_ratio and unit == TIMES):
        return "plain", inverse
    if sense == "apart" or unit != TIMES:
        return sense, inverse
    # "1.77x less time" is the time divided by 1.77.
    return "times", inverse != (sense == "less")
