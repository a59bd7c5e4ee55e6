"""Seeded operands for instructions, as bits: the edges of each type, and then random ones."""

import itertools
import math
import os
import random
import re
from functools import cache

from exact_floats import FORMATS, encoded

SEED = int(os.environ.get("LAUNCHBENCH_SEED", 0))
LANES = 32


@cache
def bits_in(kind):
    """A kind is a type of PTX, or one of the special kinds of `_SPECIAL`."""
    name, _, count = kind.partition("x")
    width = FORMATS[name].bits if name in FORMATS else int(re.sub(r"\D", "", name) or 32)
    return width * int(count or 1)


def packed(elements, width):
    return sum(each % 2**width << width * at for at, each in enumerate(elements))


def unpacked(bits, width, count):
    return [bits >> width * at & 2**width - 1 for at in range(count)]


def signed(bits, width):
    return (bits + 2 ** (width - 1)) % 2**width - 2 ** (width - 1)


def _integer_edges(width):
    top = 2 ** (width - 1)
    return [0, 1, 2, top - 1, top, top + 1, 2 * top - 2, 2 * top - 1]


def _float_edges(name):
    form = FORMATS[name]
    one, normal = encoded(name, 1), 2**form.fraction_bits
    nan = 2 ** (form.bits - 1) - 1
    magnitudes = [0, 1, normal - 1, normal, one, form.largest, form.largest + 1, nan]
    return [sign << form.bits - 1 | each for each in magnitudes for sign in (0, 1)]


def _thresholds(name):
    """The neighbours of the numbers at which a conversion overflows, underflows or ties."""
    numbers = [0.5, 1.5, 2.5, 126, 127, 149, 448, 464, 57344, 61440, 65504, 65520]
    numbers += [math.ldexp(1, each) for each in (-149, -126, -25, -17, -10, 7, 8, 15, 16, 31, 32)]
    numbers += [2.0**63, 2.0**64, 2.0**128 - 2.0**103, 2.0**128 - 2.0**119, 2.0**128 - 2.0**116]
    middles = (encoded(name, sign * each, "rz") for each in numbers for sign in (1, -1))
    return [(each + step) % 2 ** bits_in(name) for each in middles for step in (-1, 0, 1)]


def _runs_of_bits(draw, width):
    """A run of equal bits at the end makes ties, near ties and long carries common."""
    bits, run = draw.getrandbits(width), 2 ** draw.randint(0, width) - 1
    return draw.choice([bits, bits | run, bits & ~run, bits & ~run, bits & ~run | 1])


def _random_integer(draw, width):
    bits = _runs_of_bits(draw, draw.choice([width, draw.randint(1, width)]))
    return draw.choice([bits, -bits]) % 2**width


def _random_float(draw, name):
    form = FORMATS[name]
    top, near = 2**form.exponent_bits - 1, form.fraction_bits + 2
    middle, reach = draw.choice(
        [(form.bias, 2), (form.bias, near), (form.bias, 66), (0, near), (top, 3), (form.bias, top)]
    )
    exponent = draw.randint(max(middle - reach, 0), min(middle + reach, top))
    head = draw.getrandbits(1) << form.exponent_bits | exponent
    return head << form.fraction_bits | _runs_of_bits(draw, form.fraction_bits)


def _small(draw, kind):
    """Sums of products of these are exact in every type, in whatever order they are added."""
    name, _, count = kind.partition("x")
    elements = [encoded(name, draw.randint(-4, 4)) for _ in range(int(count or 1))]
    return packed(elements, bits_in(name))


def _teams(draw):
    """For each lane of a warp, the mask of its team."""
    teams = draw.choices(range(draw.choice([1, 2, 5])), k=LANES)
    return [packed([other == own for other in teams], 1) for own in teams]


# Each gives the operands of one warp.
_SPECIAL = {
    "pred": lambda draw: draw.choices([0, 1], [draw.choice([0, 1, 30, 1e9]), 1], k=LANES),
    "count": lambda draw: draw.choices([*range(66), 255, 256, 257, 2**31, 2**32 - 1], k=LANES),
    "lane": lambda draw: draw.choices(range(LANES), k=LANES),
    "step": lambda draw: [draw.randint(-9, 9) % 2**32 for _ in range(LANES)],
    "teams": _teams,
}


def _column(draw, kind, rows):
    if kind in _SPECIAL:
        return [each for _ in range(rows // LANES) for each in _SPECIAL[kind](draw)]
    prefix, _, kind = kind.rpartition(" ")
    if prefix == "small":
        return [_small(draw, kind) for _ in range(rows)]
    if prefix == "few":
        few = [_integer_edges(bits_in(kind))[: draw.randint(1, 8)] for _ in range(rows // LANES)]
        return [each for some in few for each in draw.choices(some, k=LANES)]
    if kind in FORMATS:
        return [_random_float(draw, kind) for _ in range(rows)]
    return [_random_integer(draw, bits_in(kind)) for _ in range(rows)]


def _edges(kind, is_alone):
    if kind in FORMATS:
        return _float_edges(kind) + _thresholds(kind) * is_alone
    return _integer_edges(bits_in(kind)) if re.fullmatch(r"[bsu]\d+", kind) else [None]


@cache
def samples(kinds, rows):
    """Return `rows` tuples of operands. Up to half of them combine the edges of their types."""
    draw = random.Random(f"{SEED} {kinds}")
    if any(re.fullmatch(r"\w+x2", each) for each in kinds):
        return _pairs(draw, kinds, rows)
    randoms = list(zip(*(_column(draw, kind, rows) for kind in kinds), strict=True))
    choices = [_edges(kind, len(kinds) == 1) for kind in kinds]
    if math.prod(map(len, choices)) <= rows // 2:
        edges = list(itertools.product(*choices))
    else:
        edges = [tuple(map(draw.choice, choices)) for _ in range(rows // 2)]
    return [
        tuple(own if edge is None else edge for edge, own in zip(some, row, strict=True))
        for some, row in zip(edges, randoms, strict=False)
    ] + randoms[len(edges) :]


def _pairs(draw, kinds, rows):
    singles = tuple(each.removesuffix("x2") for each in kinds)
    lows = samples(singles, rows)
    return [
        tuple(
            low if kind == single else packed([low, high], bits_in(single))
            for kind, single, low, high in zip(kinds, singles, *both, strict=True)
        )
        for both in zip(lows, draw.sample(lows, rows), strict=True)
    ]
