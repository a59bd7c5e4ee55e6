"""Atomics and reductions, each on a place of its own, with what PTX defines for each."""

from float_forms import arithmetic, extreme
from inline_ptx import forms, spelled
from integer_forms import LOGIC
from operand_samples import bits_in

_UPDATES = {
    "add": lambda old, b: old + b,
    "inc": lambda old, b: old + 1 if old < b else 0,
    "dec": lambda old, b: old - 1 if 0 < old <= b else b,
    "exch": lambda old, b: b,
    "cas": lambda old, b, c: c if old == b else old,
    "min": min,
    "max": max,
    **LOGIC,
}
_SCALARS = [
    *spelled("{and,or,xor}.b{32,64}"),
    *spelled("{min,max}.{s,u}{32,64}"),
    *spelled("{inc,dec}.u32"),
    *spelled("add.{u32,s32,u64,f32,f64}"),
    *spelled("add.noftz.{f16,bf16}{,x2}"),
]


def _updated(words, old, *operands):
    operation, kind = words[2], words[-1]
    if "f" not in kind:
        return _UPDATES[operation](old, *operands)
    flushes = ["ftz"] * (kind == "f32" and "global" in words)
    return (arithmetic if operation == "add" else extreme)(
        [operation, *flushes, kind], old, *operands
    )


def _scalar(name, space, ending):
    """The first result is the old value as an atomic returns it, and the last is the new one."""
    bits = f"b{bits_in(ending.rpartition('.')[2])}"
    place = "[PLACE]" if space == "global" else "[word]"
    sources = ["T"] * (2 + ending.startswith("cas"))
    operands = ", ".join([place, *(f"s{at}" for at in range(1, len(sources)))])
    update = f"OP d0, {operands};" if name == "atom" else f"mov.{bits} d0, s0; OP {operands};"
    return forms(
        f"{name}.{space}.{ending}",
        f"{bits}, T <- {', '.join(sources)}",
        lambda words, *given: (given[0], _updated(words, *given)),
        f"mad.lo.u32 word, lane, 8, shared; st.{space}.{bits} {place}, s0; {update}"
        f"ld.{space}.{bits} d1, {place};",
    )


def _vector(name, ending):
    bits = f"v2.b{bits_in(ending.rpartition('.')[2])}"
    old = "{d0, d1}, " * (name == "atom")
    return forms(
        f"{name}.global.{ending}",
        "T, T, T, T <- T, T, T, T",
        lambda words, a, b, c, d: (a, b, _updated(words, a, c), _updated(words, b, d)),
        f"st.global.{bits} [PLACE], {{s0, s1}}; ld.global.{bits} {{d0, d1}}, [PLACE];"
        f"OP {old}[PLACE], {{s2, s3}}; ld.global.{bits} {{d2, d3}}, [PLACE];"
        "st.global.b64 [PLACE], 0;",
    )


def _atomics():
    for space in ("global", "shared"):
        for ending in _SCALARS:
            yield from _scalar("atom", space, ending)
            yield from _scalar("red", space, ending)
        for ending in spelled("{exch.b32,exch.b64,cas.b16,cas.b32,cas.b64}"):
            yield from _scalar("atom", space, ending)
    for ending in ["add.v2.f32", *spelled("{add,min,max}.noftz.v2.{f16,bf16}{,x2}")]:
        yield from _vector("atom", ending)
        yield from _vector("red", ending)


ATOMIC_FORMS = list(_atomics())
