"""A printed number with its form and its hedge, and whether a measurement matches it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from bench.errors import UsageError
from bench.publish.article.measurements import Binding
from bench.publish.article.printed import Printed
from bench.publish.article.units import PERCENT, unit_named
from bench.records.verification import ClaimForm, Hedge


@dataclass(frozen=True)
class Claim:
    """For the variants A/B on a time, "33% slower" is the form "more", inverse: B/A - 1 = 0.33.

    The check, `--update` and the check of a saved record all judge a number through this class.
    Only older records have the form "apart".
    """

    printed: Printed
    form: ClaimForm = "plain"
    inverse: bool = False
    hedge: Hedge | None = None

    @property
    def is_limit(self) -> bool:
        return self.hedge not in (None, "about", "just under", "just over")

    def measure(self, binding: Binding, value_of: Callable[[Binding], float]) -> float:
        """What the number should be. Raises UsageError if the claim does not suit the binding."""
        unit = unit_named(self.printed.unit) if self.printed.unit else None
        is_difference = binding.is_pair and self.form in ("more", "less", "apart")
        kinds = (binding.kind, binding.metric_kind) if is_difference else (binding.kind,)
        if unit and (unit.kind not in kinds or unit.scale is None):
            raise UsageError(
                f"{self.printed} is bound to a {binding.kind}, and is in no known unit of one."
            )
        value = value_of(binding)
        if self.form == "plain" and not self.inverse:
            return value
        if value <= 0:
            raise UsageError(f"The ratio is {value:.3g}, so the two cannot be compared.")
        if unit and unit.kind != "ratio":
            return self._difference(binding, value_of)
        ratio = 1 / value if self.inverse else value
        if self.form in ("plain", "times"):
            return ratio
        if self.form == "apart" and unit != PERCENT:
            return max(ratio, 1 / ratio)
        return self._in_its_direction(ratio - 1)

    def points_the_right_way(self, measured: float) -> bool:
        """No number can make "faster" true of something that is slower."""
        if self.form in ("plain", "apart"):
            return True
        return measured > (1 if self.form == "times" else 0)

    def holds(self, measured: float) -> bool:
        # "1x faster" contradicts itself, although 1.2 rounds to 1.
        says_which_way = self.is_limit or self.points_the_right_way(self.printed.amount)
        return (
            says_which_way
            and self.points_the_right_way(measured)
            and self.printed.holds(measured, self.hedge)
        )

    def corrected(self, measured: float) -> Self | None:
        """The same words with the number that makes them true, if there is one."""
        if self.is_limit:
            return None
        spellings = self.printed.respellings(measured, is_round=bool(self.hedge))
        claims = (replace(self, printed=each) for each in spellings)
        return next((each for each in claims if each.holds(measured)), None)

    def mismatch(self, measured: float) -> str:
        if corrected := self.corrected(measured):
            return f"{self.printed} should be {corrected.printed}"
        if not self.points_the_right_way(measured):
            return f"the words or the sign beside {self.printed} go the wrong way"
        spellings = self.printed.respellings(measured, is_round=False)
        shown = next((each for each in spellings if each.amount != self.printed.amount), measured)
        said = f"{self.hedge} {self.printed}" if self.hedge else self.printed
        return f"'{said}' does not match {shown}"

    def _difference(self, binding: Binding, value_of: Callable[[Binding], float]) -> float:
        """That of the medians, unless the number shows the one that the paired ratio implies.

        Each is a fair estimate of the same saving, and they can differ in the last digit.
        """
        if binding.stat != "median":
            raise UsageError(f"A difference is one of medians, and has no {binding.stat}.")
        first, second = (value_of(replace(binding, variant=each)) for each in binding.sides)
        of_medians, paired = (
            self._in_its_direction(other - first if self.inverse else first - other)
            for other in (second, first / value_of(binding))
        )
        is_paired = of_medians > 0 and not self.is_limit and self.holds(paired)
        return paired if is_paired else of_medians

    def _in_its_direction(self, excess: float) -> float:
        return {"less": -excess, "apart": abs(excess)}.get(self.form, excess)
