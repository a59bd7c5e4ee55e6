"""When a wrong number may be rewritten: it is surely the bound one, and its sentence stays true."""

from itertools import combinations

from bench.publish.article.measurements import Binding
from bench.publish.article.printed import Printed
from bench.publish.article.reading import Reading
from bench.publish.article.subject import usual_side


def obstacle(reading: Reading, binding: Binding, right: Printed, unbound: str | None) -> str | None:
    """Why the writer must mend this number. `unbound` is a like number in the same sentence."""
    claim, sentence, subject = reading.claim, reading.sentence, reading.subject
    has_unit = reading.is_marked or (claim.printed.unit and sentence.stands_alone)
    if not has_unit and (binding.is_pair or not sentence.stands_alone):
        return "without a unit after it, it may not be the number that the comment is for"
    if unbound:
        return f"{unbound} in its sentence is not bound, and may depend on it or be the one meant"
    if subject and subject.side != usual_side(binding):
        name, swapped = binding.sides[subject.side], binding.swapped.variant
        return f"its sentence seems to be about {name}, and if so it should bind {swapped}"
    if binding.is_pair and claim.form == "plain" and _crosses_one(claim.printed, right):
        # A column of speed-ups holds either way, and so does "0.9x as fast as `copy`".
        is_neutral = reading.direction and reading.direction.sense == "multiple"
        is_named = subject and subject.is_named
        if not (is_neutral and is_named) and not (
            sentence.labels and (is_named or not claim.inverse)
        ):
            return "the other variant is now the faster, so the words around it may not hold"
    return None


def changes_order(old_and_new: list[tuple[Printed, Printed]]) -> bool:
    """ "Falls from 19 µs to 11 µs" is false once the second number is the larger."""
    amounts = [(old.amount, new.amount) for old, new in old_and_new if old.amount]
    return any((a - b) * (new_a - new_b) < 0 for (a, new_a), (b, new_b) in combinations(amounts, 2))


def _crosses_one(old: Printed, new: Printed) -> bool:
    return bool(old.amount) and (old.amount < 1) != (new.amount < 1)
