"""The instructions that compare and select, with what PTX defines for each."""

import operator

from exact_floats import FORMATS, encoded, is_nan
from float_forms import operand
from inline_ptx import forms
from integer_forms import LOGIC
from operand_samples import packed, unpacked

_RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_RELATIONS |= {"lo": operator.lt, "ls": operator.le, "hi": operator.gt, "hs": operator.ge}
_ORDERED = "{eq,ne,lt,le,gt,ge}"
_ALL = "{eq,ne,lt,le,gt,ge,equ,neu,ltu,leu,gtu,geu,num,nan}"


def _holds(words, a, b):
    name, relation = words[-1].removesuffix("x2"), words[1]
    if name in FORMATS:
        a, b = (operand(name, each, "ftz" in words) for each in (a, b))
        if is_nan(a) or is_nan(b):
            return relation == "nan" or relation.endswith("u")
    return _RELATIONS[relation[:2]](a, b) if relation[:2] in _RELATIONS else relation == "num"


def _outcomes(words, a, b):
    """Those of both halves, or else the outcome and its opposite."""
    if words[-1].endswith("x2"):
        return [
            _holds(words, *pair) for pair in zip(*(unpacked(x, 16, 2) for x in (a, b)), strict=True)
        ]
    outcome = _holds(words, a, b)
    return [outcome, not outcome]


def _predicates(words, a, b, negated=None):
    outcomes = _outcomes(words, a, b)
    return (
        [LOGIC[words[2]](each, not negated) for each in outcomes] if words[2] in LOGIC else outcomes
    )


def _number(words, *sources):
    name = words[-2].removesuffix("x2")
    yes = encoded(name, 1) if name in FORMATS else -1
    numbers = [yes * each for each in _predicates(words, *sources)]
    return packed(numbers, 16) if words[-1].endswith("x2") else numbers[0]


def _by_sign(words, a, b, c):
    return a if (operand("f32", c, "ftz" in words) if words[-1] == "f32" else c) >= 0 else b


def _selections():
    for width, kinds in [(16, "{b,s,u}16"), (32, "{b,s,u,f}32"), (64, "{b,s,u,f}64")]:
        both = f"b{width} <- b{width}, b{width}"
        yield from forms(f"selp.{kinds}", f"{both}, pred", lambda _, a, b, c: a if c else b)
        yield from forms(f"slct.{kinds}.{{s32,f32}}", f"{both}, T", _by_sign)
        yield from forms(f"slct.ftz.{kinds}.f32", f"{both}, T", _by_sign)


COMPARISON_FORMS = [
    *forms(f"setp.{_ORDERED}.{{s,u}}{{16,32,64}}", "pred <- T, T", _holds),
    *forms("setp.{lo,ls,hi,hs}.u{16,32,64}", "pred <- T, T", _holds),
    *forms("setp.{eq,ne}.b{16,32,64}", "pred <- T, T", _holds),
    *forms(f"setp.{_ALL}.{{f16,bf16,f32,ftz.f32,f64}}", "pred <- T, T", _holds),
    *forms(
        f"setp.{_ORDERED}.{{s32,u32,s64,f32,f16x2,ftz.f16x2,bf16x2}}",
        "pred, pred <- T, T",
        _predicates,
        "OP d0|d1, s0, s1;",
    ),
    *forms(
        "setp.lt.{and,or,xor}.{s32,f32,f16x2}",
        "pred, pred <- T, T, pred",
        _predicates,
        "OP d0|d1, s0, s1, !s2;",
    ),
    *forms(f"set.{_ALL}.{{u32.f32,f16x2.f16x2}}", "D <- T, T", _number),
    *forms("set.{lo,ls,hi,hs}.{s32,f32}.u32", "D <- T, T", _number),
    *forms("set.eq.{u32,f32,f16,bf16}.{b16,b32,b64,s16,s32,s64,u16,u64,f64}", "D <- T, T", _number),
    *forms(
        "set.le{,.ftz}.{f32.f32,f16.f32,f16.f16,u16.f16,s32.f16,u32.f16x2}", "D <- T, T", _number
    ),
    *forms("set.gt.{s16.bf16,u32.bf16,bf16.f16,s32.bf16x2,bf16x2.bf16x2}", "D <- T, T", _number),
    *forms(
        "set.lt.{and,or,xor}.{f32.s32,f16x2.f16x2}",
        "D <- T, T, pred",
        _number,
        "OP d0, s0, s1, !s2;",
    ),
    *_selections(),
]
