"""Numbers as a locale printed them. One alone may have two readings, so the file decides."""

import re
from collections.abc import Iterable
from typing import Literal

from bench.counters.readers.printed import UnreadableError
from bench.counters.record import Number, tidy

DecimalMark = Literal["point", "comma"]
# The last stands for a no-break space in a file that is not UTF-8.
_SPACES = " '\u00a0\u202f\u2009\u2019\ufffd"


def _form(decimal: str, group: str) -> re.Pattern[str]:
    # Indian locales group by twos, above the last three digits.
    grouped = rf"[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{2,3}})*[{group}{_SPACES}]\d{{3}}"
    return re.compile(
        rf"([-+]?(?:\d+|{grouped})(?:[{decimal}]\d+)?)(?:[eE]([-+]?\d{{1,3}}))?", re.ASCII
    )


_FORMS: dict[DecimalMark, re.Pattern[str]] = {"point": _form(".", ","), "comma": _form(",", ".")}
_TO_PLAIN = {
    "point": str.maketrans("", "", f",{_SPACES}"),
    "comma": str.maketrans(",", ".", f".{_SPACES}"),
}
_TO_SHAPE = str.maketrans("0123456789\0", "11111111110")
# A warning before the value, and its instances or their count after it.
_DECORATION = re.compile(r"^\(!\) *| *\([^()]*(?:;.*|\))$| \{\d+\}$|;.*")
_NO_VALUE = {"", "nan", "-nan", "n/a", "inf", "-inf", "no data"}
_DIGITS_AND_MARKS = re.compile(rf"[-+]?\d[\d.,{_SPACES}]*")


def decimal_mark(with_units: Iterable[str], others: Iterable[str]) -> DecimalMark | None:
    """Values without units count only where no other does, as they may be versions."""
    for values in (with_units, others):
        # Of its digits, only a leading zero says anything, so a file has few distinct shapes.
        shapes = "\n".join(["", *values]).replace("\n0", "\n\0").translate(_TO_SHAPE)
        readings = (_readings(_bare(shape)) for shape in set(shapes.split("\n")))
        marks = {mark for each in readings if len(each) == 1 for mark in each}
        if marks:
            return marks.pop() if len(marks) == 1 else None
    return None


def read_value(
    name: str, printed: str, power: int, mark: DecimalMark | None, has_unit: bool
) -> Number | str | None:
    """Return the number times ten to `power`, None for no value, or the text for a word."""
    if mark and (match := _FORMS[mark].fullmatch(printed)):
        return _number(match, mark, power)
    value = _bare(printed)
    if mark and value != printed:
        return read_value(name, value, power, mark, has_unit)
    if value.lower() in _NO_VALUE:
        return None
    numbers = {_number(match, each, power) for each, match in _readings(value).items()}
    if len(numbers) > 1:
        raise UnreadableError(
            f"is ambiguous: {name} is {value}, and no other number shows whether that mark "
            "separates decimals or thousands. Say which with --decimal point or --decimal comma"
        )
    if not numbers and has_unit and _DIGITS_AND_MARKS.fullmatch(value):
        raise UnreadableError(f"is damaged: {name} is {value}, which is a number in no locale")
    return numbers.pop() if numbers else value


def _bare(value: str) -> str:
    return _DECORATION.sub("", value.strip())


def _readings(value: str) -> dict[DecimalMark, re.Match[str]]:
    return {mark: match for mark, form in _FORMS.items() if (match := form.fullmatch(value))}


def _number(match: re.Match[str], mark: DecimalMark, power: int) -> Number | None:
    digits, exponent = match.groups(0)
    return tidy(float(f"{str(digits).translate(_TO_PLAIN[mark])}e{power + int(exponent)}"))
