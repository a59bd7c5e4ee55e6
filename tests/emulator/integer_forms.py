"""The integer and bitwise instructions, with what PTX defines for each in Python's integers."""

import operator

from exact_floats import rounded_quotient
from inline_ptx import forms
from operand_samples import bits_in, packed, signed, unpacked

INTEGERS, WORDS, BITS = "{s,u}{16,32,64}", "{s,u}{32,64}", "b{16,32,64}"
LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "min": min, "max": max, **LOGIC}
_NOT_FOUND = 2**32 - 1


def clamped(value, kind):
    lowest = -(2 ** (bits_in(kind) - 1)) if kind[0] == "s" else 0
    return min(max(value, lowest), lowest + 2 ** bits_in(kind) - 1)


def _elements(bits, kind, width, count):
    return [
        signed(each, width) if kind[0] == "s" else each for each in unpacked(bits, width, count)
    ]


def _bit(value, at):
    return value >> at & 1


def _arithmetic(words, a, b):
    value = _ARITHMETIC[words[0]](a, b)
    value = max(value, 0) if "relu" in words else value
    return clamped(value, "s32") if "sat" in words else value


def _in_halves(words, a, b):
    pairs = zip(*(_elements(each, words[-1], 16, 2) for each in (a, b)), strict=True)
    return packed([_arithmetic(words, *pair) for pair in pairs], 16)


def _product(words, a, b, c=0):
    dropped = bits_in(words[-1])
    if words[0].endswith("24"):
        (a,), (b,) = (_elements(each, words[-1], 24, 1) for each in (a, b))
        dropped = 16
    value = (a * b >> dropped if "hi" in words else a * b) + c
    return clamped(value, "s32") if "sat" in words else value


def _division(words, a, b):
    if not b:
        return 0
    quotient = abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)
    return quotient if words[0] == "div" else a - quotient * b


def _carrying(words, carry, *operands):
    """Return the result, and the flag as the instruction leaves it."""
    modulus = 2 ** bits_in(words[-1])
    first = _product(words, *operands[:2]) if len(operands) == 3 else operands[0]
    second = operands[-1] % modulus + carry * words[0].endswith("c")
    total = first % modulus + (-second if words[0].startswith("sub") else second)
    return total, (not 0 <= total < modulus) if "cc" in words else carry


# The first sum sets the flag from a predicate, and the last one reads it.
_ADDING = "selp.b32 word, 1, 0, s0; add.cc.u32 word, word, -1; OP d0, {}; addc.u32 d1, 0, 0;"
_SUBTRACTING = (
    "selp.b32 word, 1, 0, s0; sub.cc.u32 word, 0, word; OP d0, s1, s2;"
    "subc.u32 d1, 0, 0; neg.s32 d1, d1;"
)


def _top_bit(words, a):
    top = bits_in(words[-1]) - 1
    found = [at for at in range(top + 1) if _bit(a, at) != (a < 0)]
    if not found:
        return _NOT_FOUND
    return top - found[-1] if "shiftamt" in words else found[-1]


def _nth_bit(_, mask, base, offset):
    offset = signed(offset, 32)
    places = range(base, 32) if offset > 0 else range(base, -1, -1) if offset else [base]
    found = [at for at in places if _bit(mask, at)][max(abs(offset) - 1, 0) :]
    return found[0] if found else _NOT_FOUND


def _extracted(words, a, start, length):
    width, start, length = bits_in(words[-1]), start % 256, length % 256
    sign = words[-1][0] == "s" and length and _bit(a, min(start + length, width) - 1)
    inside = max(min(length, width - start), 0)
    return (a >> start) % 2**inside - (sign << inside)


def _inserted(words, field, into, start, length):
    for at in range(min(length % 256, bits_in(words[-1]))):
        place = start % 256 + at
        into += _bit(field, at) - _bit(into, place) << place
    return into


def _limited(words, count):
    return min(count, 32) if "clamp" in words else count % 32


def _extended(words, a, length):
    length = _limited(words, length)
    return _elements(a, words[-1], length, 1)[0] if length else 0


def _funnel(words, low, high, count):
    count = _limited(words, count)
    if "l" in words:
        return high << count | low >> 32 - count
    return high << 32 - count | low >> count


# For each mode, the byte that goes to a place.
_PERMUTATIONS = {
    "f4e": lambda selector, place: selector + place,
    "b4e": lambda selector, place: (selector - place) % 8,
    "rc8": lambda selector, place: selector,
    "ecl": max,
    "ecr": min,
    "rc16": lambda selector, place: selector % 2 * 2 + place % 2,
}


def _permuted(words, a, b, control):
    given = unpacked(b << 32 | a, 8, 8)
    if mode := _PERMUTATIONS.get(words[-1]):
        return packed([given[mode(control % 4, place)] for place in range(4)], 8)
    choices = given + [255 * (each >= 128) for each in given]
    return packed([choices[each] for each in unpacked(control, 4, 4)], 8)


def _dot_product(words, a, b, c):
    terms = int(words[0][2])
    right = _elements(b, words[-1], 8, 4)[2 * ("hi" in words) :]
    return c + sum(map(operator.mul, _elements(a, words[-2], 32 // terms, terms), right))


_VIDEO = {
    **{f"v{name}": _ARITHMETIC[name] for name in ("add", "sub", "min", "max")},
    "vabsdiff": lambda a, b: abs(a - b),
    "vavrg": lambda a, b: rounded_quotient(a + b, 2, "rna"),
}


def _in_parts(words, a, b, c):
    name, count = words[0][:-1], int(words[0][-1])
    types, width = [each for each in words if each.endswith("32")], 32 // count
    function = getattr(operator, words[3]) if name == "vset" else _VIDEO[name]
    left, right = _elements(a, types[-2], width, count), _elements(b, types[-1], width, count)
    parts = list(map(function, left, right))
    if "sat" in words:
        parts = [clamped(each, f"{types[0][0]}{width}") for each in parts]
    return c + sum(parts) if "add" in words else packed(parts, width)


def _looked_up(function):
    table = function(0xF0, 0xCC, 0xAA) % 256

    def with_predicate(words, a, b, c, predicate):
        bits = function(a, b, c) % 2**32
        return bits, LOGIC[words[1]](bits != 0, predicate)

    return [
        *forms(
            "lop3.b32",
            "T <- T, T, T",
            lambda _, a, b, c: function(a, b, c),
            f"OP d0, s0, s1, s2, {table};",
        ),
        *forms(
            "lop3.{and,or}.b32",
            "T, pred <- T, T, T, pred",
            with_predicate,
            f"OP d0|d1, s0, s1, s2, {table}, s3;",
        ),
    ]


def _wide_products():
    for narrow, wide in [("s16", "s32"), ("u16", "u32"), ("s32", "s64"), ("u32", "u64")]:
        yield from forms(f"mul.wide.{narrow}", f"{wide} <- T, T", _product)
        yield from forms(f"mad.wide.{narrow}", f"{wide} <- T, T, {wide}", _product)


INTEGER_FORMS = [
    *forms("{add,sub,min,max}." + INTEGERS, "T <- T, T", _arithmetic),
    *forms("{add.sat,sub.sat,min.relu,max.relu}.s32", "T <- T, T", _arithmetic),
    *forms("{add,min,max}.{s,u}16x2", "T <- T, T", _in_halves),
    *forms("{min,max}.relu.s16x2", "T <- T, T", _in_halves),
    *forms("add." + INTEGERS, "T <- T", lambda _, a: a - 3, "OP d0, s0, -3;"),
    *forms("mul.{lo,hi}." + INTEGERS, "T <- T, T", _product),
    *forms("mad.{lo,hi}." + INTEGERS, "T <- T, T, T", _product),
    *forms("mul24.{lo,hi}.{s,u}32", "T <- T, T", _product),
    *forms("mad24.{lo,hi}.{s,u}32", "T <- T, T, T", _product),
    *forms("mad{,24}.hi.sat.s32", "T <- T, T, T", _product),
    *_wide_products(),
    *forms("sad." + INTEGERS, "T <- T, T, T", lambda _, a, b, c: abs(a - b) + c),
    *forms("abs.s{16,32,64}", "T <- T", lambda _, a: abs(a)),
    *forms("neg.s{16,32,64}", "T <- T", lambda _, a: -a),
    *(
        each
        for width in (16, 32, 64)
        for each in forms(
            f"{{div,rem}}.{{s,u}}{width}",
            "T <- T, T",
            _division,
            f".reg .pred p; setp.eq.b{width} p, s1, 0; @p mov.b{width} d0, 0; @!p OP d0, s0, s1;",
        )
    ),
    *forms("add{.cc,c,c.cc}." + WORDS, "T, u32 <- pred, T, T", _carrying, _ADDING.format("s1, s2")),
    *forms("sub{.cc,c,c.cc}." + WORDS, "T, u32 <- pred, T, T", _carrying, _SUBTRACTING),
    *forms(
        "{mad.lo.cc,mad.hi.cc,madc.lo,madc.hi,madc.lo.cc,madc.hi.cc}." + WORDS,
        "T, u32 <- pred, T, T, T",
        _carrying,
        _ADDING.format("s1, s2, s3"),
    ),
    *forms("{and,or,xor}.{b16,b32,b64,pred}", "T <- T, T", _arithmetic),
    *forms("not." + BITS, "T <- T", lambda _, a: ~a),
    *forms("{not.pred,cnot.b16,cnot.b32,cnot.b64}", "T <- T", lambda _, a: not a),
    *_looked_up(lambda a, b, c: a & b | ~a & c),
    *_looked_up(lambda a, b, c: a & b & c),
    *_looked_up(lambda a, b, c: ~(a ^ b & ~c)),
    *forms("shl." + BITS, "T <- T, count", lambda _, a, count: a << min(count, 64)),
    *forms("shr.{b,s,u}{16,32,64}", "T <- T, count", lambda _, a, count: a >> count),
    *forms("shf.{l,r}.{wrap,clamp}.b32", "T <- T, T, count", _funnel),
    *forms("popc.b{32,64}", "u32 <- T", lambda _, a: a.bit_count()),
    *forms("clz.b{32,64}", "u32 <- T", lambda words, a: bits_in(words[-1]) - a.bit_length()),
    *forms("brev.b{32,64}", "T <- T", lambda w, a: int(f"{a:0{bits_in(w[-1])}b}"[::-1], 2)),
    *forms("bfind{,.shiftamt}." + WORDS, "u32 <- T", _top_bit),
    *forms("fns.b32", "T <- T, lane, step", _nth_bit),
    *forms("bfe." + WORDS, "T <- T, count, count", _extracted),
    *forms("bfi.b{32,64}", "T <- T, T, count, count", _inserted),
    *forms("szext.{wrap,clamp}.{s,u}32", "T <- T, count", _extended),
    *forms(
        "bmsk.{wrap,clamp}.b32",
        "T <- count, count",
        lambda words, start, length: 2 ** _limited(words, length) - 1 << _limited(words, start),
    ),
    *forms("prmt.b32{,.f4e,.b4e,.rc8,.ecl,.ecr,.rc16}", "b32 <- b32, b32, b32", _permuted),
    *forms("{dp4a,dp2a.lo,dp2a.hi}.{s,u}32.{s,u}32", "b32 <- b32, b32, b32", _dot_product),
    *forms(
        "v{add,sub,avrg,absdiff,min,max}{2,4}.{u32.u32.u32,s32.s32.s32,u32.s32.u32}{,.sat,.add}",
        "b32 <- b32, b32, b32",
        _in_parts,
    ),
    *forms("vset{2,4}.s32.u32.{eq,ne,lt,le,gt,ge}{,.add}", "b32 <- b32, b32, b32", _in_parts),
    *forms("mov.{pred,f32}", "T <- T", lambda _, a: a),
    *forms("mov.{b,s,u}{16,32,64}", "T <- T", lambda _, a: a),
    *forms("mov.f64", "b64 <- b64", lambda _, a: a),
    *forms("mov.b32", "T <- b16, b16", lambda _, *both: packed(both, 16), "OP d0, {s0, s1};"),
    *forms("mov.b64", "T <- b32, b32", lambda _, *both: packed(both, 32), "OP d0, {s0, s1};"),
    *forms(
        "mov.b64",
        "T <- b16, b16, b16, b16",
        lambda _, *four: packed(four, 16),
        "OP d0, {s0, s1, s2, s3};",
    ),
    *forms("mov.b32", "b16, b16 <- T", lambda _, a: unpacked(a, 16, 2), "OP {d0, d1}, s0;"),
    *forms("mov.b64", "b32, b32 <- T", lambda _, a: unpacked(a, 32, 2), "OP {d0, d1}, s0;"),
    *forms(
        "mov.b64",
        "b16, b16, b16, b16 <- T",
        lambda _, a: unpacked(a, 16, 4),
        "OP {d0, d1, d2, d3}, s0;",
    ),
]
