"""Every format of float that PTX has, decoded and rounded with exact rationals.

A value is a `Fraction` if it is finite and not zero. Otherwise it is a float, which keeps its sign.
"""

import math
from fractions import Fraction
from functools import cache
from typing import NamedTuple


class Format(NamedTuple):
    exponent_bits: int
    fraction_bits: int
    # A tf32 has the layout of an f32, and leaves the lowest bits empty.
    empty_bits: int = 0
    has_infinity: bool = True

    @property
    def bits(self):
        return 1 + self.exponent_bits + self.fraction_bits + self.empty_bits

    @property
    def bias(self):
        return 2 ** (self.exponent_bits - 1) - 1

    @property
    def largest(self):
        """The bits of the largest finite number, without the empty ones."""
        not_finite = 2**self.fraction_bits if self.has_infinity else 1
        return 2 ** (self.exponent_bits + self.fraction_bits) - not_finite - 1


FORMATS = {
    "f64": Format(11, 52),
    "f32": Format(8, 23),
    "tf32": Format(8, 10, empty_bits=13),
    "f16": Format(5, 10),
    "bf16": Format(8, 7),
    "e5m2": Format(5, 2),
    "e4m3": Format(4, 3, has_infinity=False),
}


def is_nan(value):
    return isinstance(value, float) and math.isnan(value)


def is_negative(value):
    return math.copysign(1, value) < 0 if isinstance(value, float) else value.numerator < 0


def flushed(name, bits):
    """A subnormal number becomes the zero of its sign."""
    form = FORMATS[name]
    sign = bits & 1 << form.bits - 1
    return bits if (bits ^ sign) >> form.fraction_bits else sign


@cache
def decoded(name, bits):
    form = FORMATS[name]
    is_set, magnitude = divmod(bits >> form.empty_bits, 2 ** (form.bits - form.empty_bits - 1))
    sign = -1 if is_set else 1
    if magnitude > form.largest:
        is_infinite = form.has_infinity and magnitude == form.largest + 1
        return math.copysign(math.inf if is_infinite else math.nan, sign)
    if not magnitude:
        return sign * 0.0
    exponent, fraction = divmod(magnitude, 2**form.fraction_bits)
    significand = fraction + (2**form.fraction_bits if exponent else 0)
    return sign * significand * Fraction(2) ** (max(exponent, 1) - form.bias - form.fraction_bits)


def rounded_quotient(numerator, denominator, rounding):
    below, rest = divmod(numerator, denominator)
    if not rest or rounding == "rm":
        return below
    if rounding == "rp":
        return below + 1
    if rounding == "rz":
        return below + (numerator < 0)
    if 2 * rest != denominator:
        return below + (2 * rest > denominator)
    return below + (numerator > 0 if rounding == "rna" else below % 2)


def encoded(name, value, rounding="rn", stays_finite=False):
    form, negative = FORMATS[name], is_negative(value)
    if is_nan(value):
        return 2 ** (form.bits - 1) - 1
    if isinstance(value, float) and math.isinf(value):
        magnitude = form.largest + (not stays_finite)
    else:
        may_overflow = rounding in ("rn", "rna", "rm" if negative else "rp") and not stays_finite
        magnitude = min(_magnitude(form, value, rounding), form.largest + may_overflow)
    return negative << form.bits - 1 | magnitude << form.empty_bits


def _magnitude(form, value, rounding):
    """The bits of a rounded number, in a format whose exponents have no upper end."""
    above, below = value.as_integer_ratio()
    if not above:
        return 0
    exponent = above.bit_length() - below.bit_length()
    exponent -= abs(above) << max(-exponent, 0) < below << max(exponent, 0)
    exponent = max(exponent, 1 - form.bias)
    shift = form.fraction_bits - exponent
    units = rounded_quotient(above << max(shift, 0), below << max(-shift, 0), rounding)
    return abs(units) + (exponent + form.bias - 1 << form.fraction_bits)


def _stand_in(value):
    """Beside a zero, an infinity or a NaN, only the sign of a finite number matters."""
    return value if isinstance(value, float) else -1.0 if is_negative(value) else 1.0


def added(a, b, rounding):
    if any(isinstance(each, float) and each != 0 for each in (a, b)):
        return _stand_in(a) + _stand_in(b)
    if total := (a or 0) + (b or 0):
        return total
    if is_negative(a) == is_negative(b):
        return a
    return -0.0 if rounding == "rm" else 0.0


def multiplied(a, b):
    return _stand_in(a) * _stand_in(b) if float in (type(a), type(b)) else a * b


def inverted(a):
    return 1 / a if a else math.copysign(math.inf, a)


def root(a):
    """It is exact or lies strictly between two numbers of 200 bits, so it rounds as the root."""
    if a < 0:
        return math.nan
    if isinstance(a, float):
        return a
    scaled = a.numerator * a.denominator << 400
    whole = math.isqrt(scaled)
    return Fraction(2 * whole + (whole * whole != scaled), a.denominator << 201)
