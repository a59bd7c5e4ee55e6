"""One printed number and its unit, held against a measurement."""

import html
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, log10
from typing import Self

from bench.publish.article.numerals import Conventions, Notation, Numeral, other_reading
from bench.publish.article.units import TIMES, Kind, Unit, unit_named
from bench.records.verification import Hedge

# What a unit that was missed or misread would scale a number by.
_OTHER_SCALES: dict[Kind, tuple[float, ...]] = {
    "time": (1e-6, 1e-3, 1e3, 1e6),
    "bandwidth": (1e-3, 1e3),
    "ratio": (0.01, 100),
}
_NEAR_DECADES = 0.5
_ABOUT = 0.05
_MOST_ADDED_DECIMALS = 4


@dataclass(frozen=True)
class Printed:
    """Measurements are given to it in µs, GB/s or times, whatever its own unit."""

    number: str
    unit: str | None
    usual: Conventions
    # The unit stands right by the number, and not in its column's header.
    has_own_unit: bool = False

    @cached_property
    def notation(self) -> Notation:
        return Notation.of(self.number)

    @cached_property
    def numeral(self) -> Numeral:
        return Numeral.read(self.notation.digits, self.usual.point)

    @property
    def unit_meant(self) -> Unit:
        """For a comparison, in which a number without a unit is a factor."""
        return unit_named(self.unit) if self.unit else TIMES

    @property
    def scale(self) -> float:
        return self.unit_meant.scale or 1

    @property
    def amount(self) -> float:
        """What it says, in the units of measurements."""
        value = float(self.numeral.value) * self.notation.power_of_ten
        return (1 / value if value and self.notation.is_fraction else value) * self.scale

    def __str__(self) -> str:
        unit = " ".join(html.unescape(self.unit or "").split())
        space = " " if len(unit) > 1 or unit == "s" else ""
        return f"{html.unescape(self.number)}{space}{unit}"

    def holds(self, measured: float, hedge: Hedge | None = None) -> bool:
        wanted, digits = self._as_digits(measured), float(self.numeral.value)
        rounds = wanted != inf and self.numeral.shows(wanted)
        # Near 1, five percent of a factor may be all of its gain.
        is_small_factor = self.unit and self.unit_meant == TIMES and 0.5 < self.amount < 2
        is_near = rounds or (abs(wanted - digits) <= _ABOUT * digits and not is_small_factor)
        # Zero stands for a value that is yet to be filled in, and so is no limit either.
        is_above, is_below = 0 < self.amount < measured, measured < self.amount
        return {
            None: rounds,
            "about": is_near,
            "just under": is_near and not is_above,
            "just over": is_near and is_above,
            "more than": is_above,
            "at least": is_above or rounds,
            "less than": is_below,
            "at most": is_below or rounds,
        }[hedge]

    def respellings(self, measured: float, is_round: bool) -> Iterator[Self]:
        """The measurement in this number's format, and then with more and more digits."""
        wanted, numeral, notation = self._as_digits(measured), self.numeral, self.notation
        if wanted == inf:
            return
        # "About 150" becomes "about 170", and not "about 172".
        coarse = round(wanted / numeral.step) * numeral.step
        spellings = [numeral.spell(coarse, self.usual)] if is_round and numeral.step > 1 else []
        for added in range(_MOST_ADDED_DECIMALS + 1):
            finer = replace(numeral, decimals=numeral.decimals + added)
            spellings.append(finer.spell(wanted, self.usual))
        for digits in spellings:
            yield replace(self, number=f"{notation.prefix}{digits}{notation.suffix}")

    def doubts(self, measured: float, kind: Kind) -> Iterator[str]:
        """Other things that the writer may have meant, which lie nearer the measurement."""
        value, wanted = float(self.numeral.value), self._as_digits(measured)
        if not value or not 0 < wanted < inf:
            return

        def decades(number: float) -> float:
            return abs(log10(number / wanted))

        other = other_reading(self.notation.digits, self.usual.point)
        if other and other.value and decades(float(other.value)) < decades(value):
            yield f"it may mean {other.value}. Check its unit, or write it so that it reads one way"
        scales = () if self.has_own_unit else _OTHER_SCALES.get(kind, ())
        if any(decades(value * scale) < _NEAR_DECADES for scale in scales):
            yield "it may be in another unit. Put that right after it, or in its column's header"

    def _as_digits(self, measured: float) -> float:
        in_unit = measured / self.scale
        if self.notation.is_fraction:
            in_unit = 1 / in_unit if in_unit else inf
        return in_unit / self.notation.power_of_ten
