"""The floating-point instructions, with what PTX defines for each in exact rationals."""

import math

import numpy as np
from exact_floats import (
    added,
    decoded,
    encoded,
    flushed,
    inverted,
    is_nan,
    is_negative,
    multiplied,
    root,
)
from inline_ptx import forms
from operand_samples import bits_in, packed, unpacked

ROUNDINGS = "{rn,rz,rm,rp}"
_DIRECTIONS = {each + end: each for each in ("rn", "rna", "rz", "rm", "rp") for end in ("", "i")}


def rounding_in(words):
    for each in words:
        if each in _DIRECTIONS:
            return _DIRECTIONS[each]
    return "rn"


def operand(name, bits, flushes):
    return decoded(name, flushed(name, bits) if flushes else bits)


def result(words, name, value, flushes):
    if "sat" in words:
        value = min(value, 1) if value > 0 else 0.0
    if "relu" in words and value <= 0:
        value = 0.0
    bits = encoded(name, value, rounding_in(words), "satfinite" in words)
    return flushed(name, bits) if flushes else bits


def _in_elements(function):
    """Make an oracle for any type, packed or not, from a function of exact values."""

    def oracle(words, *sources):
        name, flushes = words[-1].removesuffix("x2"), "ftz" in words

        def element(*given):
            values = (operand(name, each, flushes) for each in given)
            return result(words, name, function(words, *values), flushes)

        if name == words[-1]:
            return element(*sources)
        return packed(map(element, *(unpacked(each, 16, 2) for each in sources)), 16)

    return oracle


@_in_elements
def arithmetic(words, a, b=None, c=None):
    match words[0]:
        case "add":
            return added(a, b, rounding_in(words))
        case "sub":
            return added(a, -b, rounding_in(words))
        case "mul":
            return multiplied(a, b)
        case "fma" | "mad":
            return added(multiplied(a, b), c, rounding_in(words))
        case "div":
            return multiplied(a, inverted(b))
    return {"rcp": inverted, "sqrt": root, "abs": abs, "neg": lambda a: -a}[words[0]](a)


@_in_elements
def extreme(words, *values):
    numbers = [abs(each) if "abs" in words else each for each in values if not is_nan(each)]
    if not numbers or ("NaN" in words and len(numbers) < len(values)):
        return math.nan
    chosen = (min if "min" in words else max)(numbers, key=lambda x: (x, not is_negative(x)))
    return -chosen if "xorsign" in words and sum(map(is_negative, values)) % 2 else chosen


def _with_sign(words, sign, magnitude):
    top = 2 ** (bits_in(words[-1]) - 1)
    return sign & top | magnitude % top


def _is_of_class(words, bits):
    value = decoded(words[-1], bits)
    is_subnormal, is_infinite = flushed(words[-1], bits) != bits, abs(value) == math.inf
    is_finite = not is_infinite and not is_nan(value)
    classes = {
        "finite": is_finite,
        "infinite": is_infinite,
        "number": not is_nan(value),
        "notanumber": is_nan(value),
        "normal": is_finite and not is_subnormal,
        "subnormal": is_subnormal,
    }
    return classes[words[1]]


_FUNCTIONS = {
    "div": np.divide,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
}


@np.errstate(all="ignore")
def _approximate(words, *sources):
    """Allow one unit in the last place, which is within every bound that PTX gives."""
    name, flushes = words[-1], "ftz" in words
    values = [np.float64(operand(name, each, flushes)) for each in sources]
    if words[:2] == ["div", "approx"] and abs(values[1]) > 2.0**126:
        values[1] *= math.inf
    value = float(_FUNCTIONS[words[0]](*values))
    bits = result(words, name, value, flushes)
    # A zero, an infinity and a NaN must be exact.
    if isinstance(decoded(name, bits), float):
        return bits
    return range(bits - 1, bits + 2)


def _approximate_halves(words, bits):
    return [_approximate([*words[:-1], words[-1][:-2]], each) for each in unpacked(bits, 16, 2)]


@np.errstate(all="ignore")
def _upper_word(words, bits):
    """These read and write only the upper word of a double."""
    value = float(_FUNCTIONS[words[0]](np.float64(operand("f64", bits >> 32 << 32, True))))
    upper = flushed("f64", encoded("f64", value)) >> 32
    is_exact = isinstance(decoded("f64", upper << 32), float)
    return 0, upper if is_exact else range(upper, upper + 2)


_EXTREMES = "{min,max}{,.NaN}{,.xorsign.abs}"
_IN_TWO_WORDS = ".reg .b{0} both; OP both, s0; mov.b{0} {{d0, d1}}, both;"

FLOAT_FORMS = [
    *forms("{add,sub,mul}{,.rn,.rz,.rm,.rp}{,.ftz}{,.sat}.f32", "T <- T, T", arithmetic),
    *forms("{add,sub,mul}{,.rn,.rz,.rm,.rp}.f64", "T <- T, T", arithmetic),
    *forms("{add,sub,mul}{,.ftz}{,.sat}.f16{,x2}", "T <- T, T", arithmetic),
    *forms("{add,sub,mul}.rn.{f16,bf16,bf16x2}", "T <- T, T", arithmetic),
    *forms("{fma,mad}." + ROUNDINGS + "{.f32,.ftz.f32,.sat.f32,.f64}", "T <- T, T, T", arithmetic),
    *forms("fma.rn{,.ftz}{,.sat,.relu}.f16{,x2}", "T <- T, T, T", arithmetic),
    *forms("fma.rn{,.relu}.bf16{,x2}", "T <- T, T, T", arithmetic),
    *forms("div." + ROUNDINGS + "{.f32,.ftz.f32,.f64}", "T <- T, T", arithmetic),
    *forms("{rcp,sqrt}." + ROUNDINGS + "{.f32,.ftz.f32,.f64}", "T <- T", arithmetic),
    *forms("{abs,neg}{,.ftz}.{f32,f16,f16x2}", "T <- T", arithmetic),
    *forms("{abs,neg}.{f64,bf16,bf16x2}", "T <- T", arithmetic),
    *forms(_EXTREMES + "{,.ftz}.{f32,f16,f16x2}", "T <- T, T", extreme),
    *forms(_EXTREMES + ".bf16{,x2}", "T <- T, T", extreme),
    *forms("{min,max}.f64", "T <- T, T", extreme),
    *forms("copysign.f32", "b32 <- T, T", _with_sign),
    *forms("copysign.f64", "b64 <- T, T", _with_sign),
    *forms(
        "testp.{finite,infinite,number,notanumber,normal,subnormal}.f{32,64}",
        "pred <- T",
        _is_of_class,
    ),
    *forms("div.{approx,full}{,.ftz}.f32", "T <- T, T", _approximate),
    *forms("{rcp,sqrt,rsqrt,ex2,lg2,sin,cos}.approx{,.ftz}.f32", "T <- T", _approximate),
    *forms("tanh.approx.{f32,f16,bf16}", "T <- T", _approximate),
    *forms("{ex2.approx.f16,ex2.approx.ftz.bf16,rsqrt.approx.f64}", "T <- T", _approximate),
    *forms(
        "{tanh.approx.f16,tanh.approx.bf16,ex2.approx.f16,ex2.approx.ftz.bf16}x2",
        "b16, b16 <- T",
        _approximate_halves,
        _IN_TWO_WORDS.format(32),
    ),
    *forms("{rcp,rsqrt}.approx.ftz.f64", "b32, b32 <- T", _upper_word, _IN_TWO_WORDS.format(64)),
]
# A user's options may name a later GPU, whose compiler joins two of these into one.
SM_100_FORMS = forms("{min,max}{,.ftz}{,.NaN}{,.abs}.f32", "T <- T, T, T", extreme)
