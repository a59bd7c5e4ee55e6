"""Holds one reading against the run, and says what is wrong with it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from bench.errors import UsageError
from bench.publish.article.comparison import CHANGE_OR_SHARE
from bench.publish.article.measurements import Binding
from bench.publish.article.printed import Printed
from bench.publish.article.reading import Reading
from bench.publish.article.rewriting import obstacle
from bench.publish.article.scan import Value
from bench.publish.article.subject import usual_side
from bench.publish.article.units import PERCENT, unit_named


@dataclass(frozen=True)
class BoundValue:
    value: Value
    binding: Binding
    reading: Reading
    fault: str | None = None
    # What `--update` writes in its place. A fault without one is for the writer to mend.
    correction: Printed | None = None

    def left_to_the_writer(self, reason: str) -> Self:
        return replace(self, fault=f"{self.fault} Mend it by hand: {reason}.", correction=None)


def judge(
    value: Value,
    binding: Binding,
    reading: Reading,
    value_of: Callable[[Binding], float],
    unbound: str | None,
) -> BoundValue:
    """Raises UsageError if the number is wrong as it was read, but may be meant another way."""
    claim, printed = reading.claim, reading.claim.printed
    bound = BoundValue(value, binding, reading)
    measured = claim.measure(binding, value_of)
    if reading.subject and (words := _contrary_words(reading, binding, measured, value_of)):
        ratio, side = value_of(binding), reading.subject.side
        return replace(bound, fault=_wrong_way(words, printed, binding, ratio, side))
    if claim.holds(measured):
        return bound
    corrected, mismatch = claim.corrected(measured), claim.mismatch(measured)
    if reading.unit_line:
        mismatch += f", in the unit that line {reading.unit_line} states"
    kind = unit_named(printed.unit).kind if printed.unit else binding.kind
    for doubt in printed.doubts(measured, kind):
        raise UsageError(f"{mismatch}, or is ambiguous: {doubt}.")
    is_nearer_a_change = abs(printed.amount - abs(measured - 1)) < abs(printed.amount - measured)
    if printed.unit_meant == PERCENT and not reading.direction and is_nearer_a_change:
        raise UsageError(f"{mismatch}, or is ambiguous: {CHANGE_OR_SHARE}.")
    bound = replace(bound, fault=f"{mismatch} ({binding}).")
    if corrected is None:
        return bound.left_to_the_writer("only the writer can choose a number for these words")
    if reason := obstacle(reading, binding, corrected.printed, unbound):
        return bound.left_to_the_writer(reason)
    return replace(bound, correction=corrected.printed)


def _contrary_words(
    reading: Reading, binding: Binding, measured: float, value_of: Callable[[Binding], float]
) -> str | None:
    if reading.direction and not reading.claim.points_the_right_way(measured):
        return reading.direction.words
    assert reading.subject
    is_faster = (value_of(binding) > 1) == (reading.subject.side == usual_side(binding))
    for verdict in reading.verdicts:
        says_faster = (verdict.sense == "more") == (verdict.quantity == "speed")
        if says_faster != is_faster:
            return verdict.words
    return None


def _wrong_way(words: str, printed: Printed, binding: Binding, ratio: float, side: int) -> str:
    subject, other = binding.sides[side], binding.sides[1 - side]
    multiple = 1 / ratio if side and ratio > 0 else ratio
    metric = "nodes" if binding.metric_kind == "count" else binding.metric_kind
    verb = "takes" if metric == "time" else "has"
    cure = (
        f"bind {binding.swapped.variant}"
        if side == usual_side(binding)
        else f"write 'than {subject}'"
    )
    return (
        f"'{words}' beside {printed} is the wrong way round: {subject} {verb} {multiple:.3g} times "
        f"the {metric} of {other} ({binding}). Reword it or, if it is about {other}, {cure}."
    )
