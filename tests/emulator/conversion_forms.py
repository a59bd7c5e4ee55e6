"""Every family of `cvt`, with what PTX defines for each."""

import math

from exact_floats import FORMATS, is_nan, is_negative, rounded_quotient
from float_forms import ROUNDINGS, operand, result, rounding_in
from inline_ptx import forms, spelled
from integer_forms import clamped
from operand_samples import bits_in, packed, unpacked

_INTEGERS, _TO_INTEGER = "{s,u}{8,16,32,64}", "{rni,rzi,rmi,rpi}"


def _whole(value, rounding):
    if isinstance(value, float):
        return value
    whole = rounded_quotient(*value.as_integer_ratio(), rounding)
    return whole or (-0.0 if is_negative(value) else 0.0)


def _converted(words, given):
    to, source = (each.removesuffix("x2") for each in words[-2:])
    if source not in FORMATS:
        if to in FORMATS:
            return result(words, to, given, False)
        return clamped(given, to) if "sat" in words else given
    value = operand(source, given, "ftz" in words and source == "f32")
    if words[1] == rounding_in(words) + "i":
        value = _whole(value, rounding_in(words))
    if to in FORMATS:
        return result(words, to, value, "ftz" in words and to == "f32")
    if is_nan(value):
        return 2 ** (bits_in(to) - 1) if 64 in (bits_in(to), bits_in(source)) else 0
    return clamped(value if abs(value) == math.inf else int(value), to)


def _converted_pair(words, both):
    given = unpacked(both, bits_in(words[-1].removesuffix("x2")), 2)
    return packed([_converted(words, each) for each in given], bits_in(words[-2]) // 2)


def _in_wider_register(words, given):
    bits = _converted(words, given) % 2 ** bits_in(words[-2])
    is_extended = words[-2][0] == "s" and bits >> bits_in(words[-2]) - 1
    return bits - (is_extended << bits_in(words[-2]))


def _clamped_pair(words, high, low, rest=0):
    to = words[3]
    return packed([clamped(low, to), clamped(high, to)], bits_in(to)) | rest << 2 * bits_in(to)


def _saturating():
    """PTX allows .sat only where some number does not fit."""
    for opcode in spelled(f"cvt.sat.{_INTEGERS}.{_INTEGERS}"):
        to, source = opcode.split(".")[2:]
        if any(
            clamped(each, to) != each
            for each in (clamped(-(2**64), source), clamped(2**64, source))
        ):
            yield opcode


_SINGLES = [
    f"cvt.{_INTEGERS}.{_INTEGERS}",
    *_saturating(),
    f"cvt.{ROUNDINGS}.{{f16,f32,f64}}.{_INTEGERS}",
    f"cvt.{ROUNDINGS}.bf16.{{s,u}}{{16,32,64}}",
    "cvt.rn{.sat.f16,.sat.f32,.ftz.f32,.sat.f64}.s32",
    f"cvt.{_TO_INTEGER}.{_INTEGERS}.{{f16,f32,f64}}",
    f"cvt.{_TO_INTEGER}.{{s,u}}{{16,32,64}}.bf16",
    f"cvt.{_TO_INTEGER}{{.ftz,.sat}}.{{s32,u64}}.f32",
    f"cvt.{_TO_INTEGER}{{,.sat}}.{{f16.f16,f32.f32,f64.f64}}",
    f"cvt.{_TO_INTEGER}.{{ftz.f32.f32,bf16.bf16}}",
    f"cvt.{ROUNDINGS}{{,.ftz}}{{,.sat}}.{{f16.f32,f32.f64}}",
    f"cvt.{ROUNDINGS}.{{f16.f64,bf16.f64,bf16.f32,bf16.f16,f16.bf16}}",
    "cvt{,.ftz}{,.sat}.{f32.f32,f32.f16,f64.f32}",
    "cvt.{f32.bf16,ftz.f32.bf16,f64.bf16,f64.f16,sat.f64.f64,sat.f16.f16}",
    "cvt.{rn,rz}{.relu,.satfinite,.relu.satfinite}.{f16,bf16}.f32",
    "cvt.{rna,rna.satfinite,rn,rz,rn.relu,rz.relu}.tf32.f32",
]
_FROM_TWO = ".reg .b32 low, high; mov.b64 {low, high}, s0; OP d0, high, low;"

CONVERSION_FORMS = [
    *(each for pattern in _SINGLES for each in forms(pattern, "D <- T", _converted)),
    *forms("cvt.{s8,u8,s16,u16,s32,u32}.{s64,u32}", "b64 <- T", _in_wider_register),
    *forms("cvt.rzi.{s8,u8,s16,u16}.{f32,f64}", "b32 <- T", _in_wider_register),
    *forms(
        "cvt.{rn,rz}{,.relu}{,.satfinite}.{f16,bf16}x2.f32", "D <- Tx2", _converted_pair, _FROM_TWO
    ),
    *forms("cvt.rn.satfinite{,.relu}.{e4m3,e5m2}x2.f32", "D <- Tx2", _converted_pair, _FROM_TWO),
    *forms("cvt.rn.satfinite{,.relu}.{e4m3,e5m2}x2.f16x2", "D <- T", _converted_pair),
    *forms("cvt.rn{,.relu}.f16x2.{e4m3,e5m2}x2", "D <- T", _converted_pair),
    *forms("cvt.pack.sat.{s,u}16.s32", "b32 <- s32, s32", _clamped_pair),
    *forms("cvt.pack.sat.{s,u}{2,4,8}.s32.b32", "b32 <- s32, s32, b32", _clamped_pair),
]
