"""Holds one bound number against the run, and decides whether `--update` may rewrite it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from bench.errors import UsageError
from bench.publish.article.claim import Claim
from bench.publish.article.forms import (
    claim_of,
    comparing_words,
    is_alone_in_a_cell,
    phrasings,
    printed_of,
)
from bench.publish.article.measurements import Binding
from bench.publish.article.numerals import Conventions
from bench.publish.article.printed import Printed
from bench.publish.article.scan import Value

_ValueOf = Callable[[Binding], float]
# The words around a number that moved further may no longer suit it.
_MOST_MOVE_IN_PROSE = 0.1


@dataclass(frozen=True)
class BoundValue:
    value: Value
    binding: Binding
    claim: Claim
    fault: str | None = None
    # What `--update` writes in its place. A fault without one is for the writer to mend.
    correction: Printed | None = None


def judge(value: Value, binding: Binding, usual: Conventions, value_of: _ValueOf) -> BoundValue:
    """Raises UsageError if the number cannot be read, or may be meant another way."""
    printed = printed_of(value, binding, usual)
    try:
        claim = claim_of(value, binding, usual)
    except UsageError as error:
        raise UsageError(f"{error}{_advice(Claim(printed), binding, value_of)}") from None
    bound, measured = BoundValue(value, binding, claim), claim.measure(binding, value_of)
    if claim.holds(measured):
        return bound
    for doubt in printed.doubts(measured, binding.kind):
        raise UsageError(f"{claim.mismatch(measured)}, or is ambiguous: {doubt}.")
    fault = f"{claim.mismatch(measured)} ({binding})."
    corrected = claim.corrected(measured)
    # Words further away, which are not read, may be what makes such a number right.
    is_other_form = not comparing_words(value) and _fitting(printed, binding, value_of)
    if corrected and not is_other_form and _may_rewrite(value, binding, claim, corrected.printed):
        return replace(bound, fault=fault, correction=corrected.printed)
    return replace(bound, fault=f"{fault}{_advice(claim, binding, value_of)}")


def meaning(binding: Binding, ratio: float) -> str:
    first, second = binding.sides
    factor = np.format_float_positional(ratio, 3, fractional=False, trim="-")
    if binding.metric_kind == "time":
        return f"`{second}` is {factor}x as fast as `{first}`"
    return f"`{first}` has {factor}x the {binding.metric} of `{second}`"


def _may_rewrite(value: Value, binding: Binding, claim: Claim, right: Printed) -> bool:
    old, new = claim.printed.amount, right.amount
    # Without an x or a word, a cell of two variants may be meant as their difference.
    is_marked = not binding.is_pair or claim.printed.unit or comparing_words(value)
    if not old or (is_alone_in_a_cell(value) and is_marked):
        return True
    crosses_one = binding.is_pair and claim.form == "plain" and np.sign(old - 1) != np.sign(new - 1)
    return abs(new - old) < _MOST_MOVE_IN_PROSE * old and not crosses_one


def _holds(claim: Claim, binding: Binding, value_of: _ValueOf) -> bool:
    with suppress(UsageError):
        return claim.holds(claim.measure(binding, value_of))
    return False


def _fitting(printed: Printed, binding: Binding, value_of: _ValueOf) -> str | None:
    forms = phrasings(printed, binding) if binding.is_pair else ()
    return next((phrase for phrase, claim in forms if _holds(claim, binding, value_of)), None)


def _advice(claim: Claim, binding: Binding, value_of: _ValueOf) -> str:
    """What a ratio means, and how else its number could be written or bound."""
    if not binding.is_pair:
        return ""
    advice = f" In the run, {meaning(binding, value_of(binding))}."
    if phrase := _fitting(claim.printed, binding, value_of):
        advice += f" The number would match as {phrase}."
    if _holds(claim, binding.swapped, value_of):
        advice += f" If it is said of the other variant, bind {binding.swapped.variant}."
    return advice
