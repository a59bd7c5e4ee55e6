"""When a wrong number may be rewritten: it is surely the bound one, and its sentence stays true."""

import re
from itertools import pairwise

from bench.publish.article.directions import verdicts_in
from bench.publish.article.measurements import Binding
from bench.publish.article.printed import Printed
from bench.publish.article.reading import Reading
from bench.publish.article.sentence import IN_COMMENT
from bench.publish.article.subject import usual_side

_AMOUNT_IN_WORDS = re.compile(r"(?i)\b(?:twice|half|halve[sd]|(?:doubl|tripl)e[sd]?|magnitude)\b")


def obstacle(reading: Reading, binding: Binding, right: Printed, unbound: str | None) -> str | None:
    """Why the writer must mend this number. `unbound` is a like number in the same sentence."""
    claim, sentence, subject = reading.claim, reading.sentence, reading.subject
    has_unit = reading.is_marked or (claim.printed.unit and sentence.stands_alone)
    if not has_unit and (binding.is_pair or not sentence.stands_alone):
        return "without a unit after it, it may not be the number that the comment is for"
    if unbound:
        return f"{unbound} in its sentence is not bound, and may depend on it or be the one meant"
    words = f"{reading.clause.before} {sentence.after}"
    if amount := _AMOUNT_IN_WORDS.search(f"{sentence.before} {sentence.after}"):
        return f"'{amount[0]}' in its sentence may depend on it"
    is_only_value = not binding.is_pair and IN_COMMENT not in sentence.before + sentence.after
    if is_only_value and (re.search(r"(?i)(?<!rather)\sthan\b", words) or verdicts_in(words)):
        return "its sentence compares it with something that is not bound"
    if subject and subject.side != usual_side(binding):
        name, swapped = binding.sides[subject.side], binding.swapped.variant
        return f"its sentence seems to be about {name}, and if so it should bind {swapped}"
    crosses_one = binding.is_pair and claim.form == "plain" and _crosses_one(claim.printed, right)
    if crosses_one and not _holds_on_both_sides_of_one(reading):
        return "the other variant is now the faster, so the words around it may not hold"
    return None


def changes_order(old_and_new: list[tuple[Printed, Printed]]) -> bool:
    """The words "falls from 19 µs to 11 µs" are false once the second number is the larger."""
    amounts = sorted((old.amount, new.amount) for old, new in old_and_new if old.amount)
    return any(lower > higher for (_, lower), (_, higher) in pairwise(amounts))


def _crosses_one(old: Printed, new: Printed) -> bool:
    return bool(old.amount) and (old.amount < 1) != (new.amount < 1)


def _holds_on_both_sides_of_one(reading: Reading) -> bool:
    """A column of speed-ups does, and so does "0.9x as fast as `copy`".

    Where no variant is named, an inverse that crosses 1 may only be a binding the wrong way up.
    """
    is_named = bool(reading.subject and reading.subject.is_named)
    if reading.sentence.labels:
        return is_named or not reading.claim.inverse
    return is_named and bool(reading.direction and reading.direction.sense == "multiple")
