"""Numbers as writers print them."""

import re
from dataclasses import dataclass, replace
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Self

from bench.publish.article.units import LETTER

_SPACE_ENTITY = r"&(?:[a-z]{2,4}sp|#160|#8201|#8239|(?i:#x(?:a0|2009|202f)));"
SPACE = rf"(?:[ \u00a0\u2000-\u200b\u202f\u3000]|{_SPACE_ENTITY})"
_SPACING = rf"(?:['\u2019]|\{{,\}}|\\,|{SPACE})"
_FRACTION = "[0-9]{1,17}"
_GROUPED = "|".join(
    rf"(?:{group}[0-9]{{3}}){{1,4}}(?:{point}{_FRACTION})?"
    for group, point in ((",", r"\."), (r"\.", ","), (_SPACING, "[.,]"))
)
# Neither the tail of a word such as H100, nor a piece of a longer number.
NUMBER = (
    rf"(?=[0-9])(?<!{LETTER})(?<!\.)(?<![0-9],)(?<![0-9]\{{,\}})"
    rf"(?:[1-9][0-9]{{0,2}}(?:{_GROUPED})|[0-9]{{1,15}}(?:[.,]{_FRACTION})?)"
    r"(?![0-9]|[.,][0-9])"
)
# A number with its notation, if it has one: 1/95, 1.98e-5 or 1.77:1.
_FRACTION_BAR = r"(?<![\w.,/])1/"
_EXPONENT, _TO_ONE = r"[eE][-+\u2212]?[01]?[0-9](?![0-9])", r":1(?![0-9]|[.,][0-9])"
WRITTEN = f"(?:{_FRACTION_BAR})?{NUMBER}(?:{_EXPONENT}|{_TO_ONE})?"
_PARTS = re.compile(f"({_FRACTION_BAR}|)(.+?)({_EXPONENT}|{_TO_ONE}|)")
_EITHER_WAY = re.compile("([1-9][0-9]{0,2})([.,])([0-9]{3})")
_ROUNDING = Context(prec=80, rounding=ROUND_HALF_UP)


@dataclass(frozen=True)
class Notation:
    """A written number in three parts, of which only the digits are ever rewritten."""

    prefix: str
    digits: str
    suffix: str

    @classmethod
    def of(cls, written: str) -> Self:
        parts = _PARTS.fullmatch(written)
        assert parts
        return cls(*parts.groups())

    @property
    def is_fraction(self) -> bool:
        return bool(self.prefix)

    @property
    def is_ratio(self) -> bool:
        return self.is_fraction or self.suffix == ":1"

    @property
    def power_of_ten(self) -> float:
        is_exponent = self.suffix.lower().startswith("e")
        return 10.0 ** int(self.suffix[1:].replace("\u2212", "-")) if is_exponent else 1


@dataclass(frozen=True)
class Numeral:
    """A printed number's value, and its format."""

    value: Decimal
    decimals: int
    # Empty where the number does not show one.
    point: str
    group: str

    @classmethod
    def read(cls, text: str, usual_point: str = ".") -> Self:
        """`usual_point` decides the likes of 1,027 and 1.027, which alone could be either."""
        pieces = re.split(rf"([.,]|{_SPACING})", text)
        digits, marks = pieces[::2], pieces[1::2]
        if _EITHER_WAY.fullmatch(text):
            has_point = marks[0] == usual_point
        else:
            has_point = bool(marks) and marks[-1] in ",." and marks.count(marks[-1]) == 1
        point, fraction = (marks.pop(), digits.pop()) if has_point else ("", "")
        value = Decimal(f"{''.join(digits)}.{fraction}")
        return cls(value, len(fraction), point, marks[0] if marks else "")

    def shows(self, measured: float) -> bool:
        """At a tie, a person rounds the decimal digits up, and a program rounds the float."""
        by_program = Decimal(f"{measured:.{self.decimals}f}")
        # Everything rounds to zero in a large enough unit.
        says_something = bool(self.value) == bool(measured)
        return says_something and self.value in (self._rounded(measured), by_program)

    @property
    def step(self) -> float:
        """What its last digit is worth. The zeros that end a whole number are not counted."""
        if self.decimals or not self.value:
            return 10.0**-self.decimals
        digits = str(int(self.value))
        return 10.0 ** (len(digits) - len(digits.rstrip("0")))

    def spell(self, measured: float, usual: "Conventions") -> str:
        """Another value in this format, with more decimals only if it would otherwise be zero."""
        if measured > 0 and not self._rounded(measured):
            return replace(self, decimals=self.decimals + 1).spell(measured, usual)
        point = self.point or {",": ".", ".": ","}.get(self.group, usual.point)
        # A number below 1,000 does not show how it would be grouped.
        group = self.group or (usual.group if self.value < 1000 and usual.group != point else "")
        return f"{self._rounded(measured):,f}".translate({ord(","): group, ord("."): point})

    def _rounded(self, measured: float) -> Decimal:
        # Fifteen digits undo what a change of unit did to the last bits.
        return _ROUNDING.quantize(Decimal(f"{measured:.15g}"), Decimal(1).scaleb(-self.decimals))


@dataclass(frozen=True)
class Conventions:
    """How an article writes numbers, going by those that can be read only one way."""

    point: str = "."
    group: str = ""

    @classmethod
    def of(cls, written: list[str]) -> Self:
        texts = [Notation.of(each).digits for each in written]
        clear = [Numeral.read(text) for text in texts if not _EITHER_WAY.fullmatch(text)]
        points = {each.point or {",": ".", ".": ","}.get(each.group) for each in clear} - {None}
        point = "," if points == {","} else "."
        groups = (Numeral.read(text, point).group for text in texts)
        return cls(point, next((group for group in groups if group and group != point), ""))


def other_reading(text: str, usual_point: str) -> Numeral | None:
    """1,027 may be a little over one, and in "batch 32 867.48" the space may part two numbers."""
    if _EITHER_WAY.fullmatch(text):
        return Numeral.read(text, "," if usual_point == "." else ".")
    _, space, rest = text.partition(" ")
    return Numeral.read(rest, usual_point) if space and not rest.startswith("0") else None
