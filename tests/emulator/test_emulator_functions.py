"""The emulator's intrinsics give what CUDA defines."""

import numpy as np
import pytest
from emulating import launch, module_of, unwritten
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

TYPES = {"float": np.float32, "double": np.float64, "long long": np.int64, "__half": np.float16}
NARROW = {"__half": np.float16, "__nv_bfloat16": bfloat16}


def bits(x):
    return x.astype(np.float32).view(np.uint32).tolist()


FORMULAS = {
    "rsqrtf(x * x)": lambda x: 1 / abs(x),
    "__saturatef(x)": lambda x: x.clip(0, 1),
    "__logf(fabsf(x))": lambda x: np.log(abs(x)),
    "erff(x)": special.erf,
    "erfinvf(x / 4)": lambda x: special.erfinv(x / 4),
    "normcdff(x)": special.ndtr,
    "normcdfinvf(fabsf(x) / 4)": lambda x: special.ndtri(abs(x) / 4),
    "sinpif(x)": lambda x: np.sin(np.pi * x),
    "cospif(x)": lambda x: np.cos(np.pi * x),
    "abs(x)": abs,
    "pow(x * x, 0.75f)": lambda x: abs(x) ** 1.5,
    "min(x, 0.5)": lambda x: np.minimum(x, 0.5),
    'fmaxf(nanf(""), x)': lambda x: x,
    "(double)sizeof(exp(x))": lambda x: 4 + 0 * x,
    "(double)max(n, 7u)": bits,
    "(double)__float2int_rn(x)": np.rint,
    "(double)__float2uint_rd(x)": lambda x: np.floor(x).clip(0),
    "(double)__float2int_rz(x * 1e20f)": lambda x: np.where(x > 0, 2**31 - 1, -(2**31)),
    "(double)(__int2float_ru(16777217) - 16777216)": lambda x: 2 + 0 * x,
    "(double)__popc(n)": lambda x: [n.bit_count() for n in bits(x)],
    "(double)__clz(n & 255)": lambda x: [32 - (n & 255).bit_length() for n in bits(x)],
    "(double)__brev(n)": lambda x: [int(f"{n:032b}"[::-1], 2) for n in bits(x)],
    "(double)__byte_perm(n, 9, 0x5413)": lambda x: [
        9 << 16 | n & 0xFF00 | n >> 24 for n in bits(x)
    ],
    "(double)__funnelshift_l(n, 1, 4)": lambda x: [16 | n >> 28 for n in bits(x)],
    "(double)__umulhi(n, 1000)": lambda x: [n * 1000 >> 32 for n in bits(x)],
    "(double)__dp4a(n, 0x01010101, 0)": lambda x: np.float32(x).view("4i1").sum(1),
}
FUNCTIONS = module_of(
    "functions.cu",
    *(f"shuffles<{name}>" for name in TYPES),
    *(f"arithmetic<{name}>" for name in NARROW),
    defines=(("FORMULAS", ",".join(FORMULAS)),),
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_math_and_integer_functions(rng):
    x = np.float32([0.5, 1.5, 2.5, -2.5, 3, 1e-4, *rng.uniform(-3.9, 3.9, 58)])
    out = unwritten((len(FORMULAS), 64), float)
    launch(FUNCTIONS, "formulas", 1, 64, out, x)
    for (formula, expected), results in zip(FORMULAS.items(), out, strict=True):
        tolerance = 0 if formula.startswith("(double)") else 3e-7
        assert_allclose(results, expected(x.astype(float)), tolerance, 1e-14, err_msg=formula)


@pytest.mark.parametrize(("name", "dtype"), TYPES.items())
@pytest.mark.parametrize(("by", "width"), [(1, 32), (19, 32), (3, 8), (8, 8), (1, 1)])
def test_shuffles(name, dtype, by, width):
    values, out = np.arange(32).astype(dtype) * 3 - 40, unwritten((4, 32), dtype)
    launch(FUNCTIONS, f"shuffles<{name}>", 1, 32, out, values, by, width)
    lane = np.arange(32)
    first = lane - lane % width
    sources = [
        first + (lane + by) % width,
        np.where(lane - by >= first, lane - by, lane),
        np.where(lane + by < first + width, lane + by, lane),
        np.where(lane ^ by < first + width, lane ^ by, lane),
    ]
    assert_array_equal(out, values[np.array(sources)])


def test_votes_with_partial_masks(rng):
    values, out = rng.integers(-3, 3, 32, np.int32), unwritten((32, 9), np.int32)
    values[::3] += 1
    launch(FUNCTIONS, "votes", 1, 32, out, values)
    thirds = np.arange(32) % 3 == 0

    def mask(lanes):
        return int(np.packbits(lanes, bitorder="little").view(np.uint32)[0])

    for lane, results in enumerate(out.view(np.uint32).tolist()):
        group = thirds == thirds[lane]
        own = values[group]
        expected = [
            *(mask(group & (values > 0)), (own > 2).any(), (own > -3).all()),
            *(mask(group & (values == values[lane])), mask(group) * int(thirds[lane])),
            *(own.sum(), own.min(), own.view(np.uint32).max(), own[0]),
        ]
        assert results == [int(each) % 2**32 for each in expected]


def test_barriers_that_vote():
    out = unwritten((100, 4), np.int32)
    launch(FUNCTIONS, "block_votes", 1, 100, out)
    assert out.tolist() == [[15, 0, 1, 1]] * 100


def test_tiles_of_eight(rng):
    values, out = rng.integers(99, size=(8, 8), dtype=np.int32), unwritten((8, 8, 6), np.int32)
    launch(FUNCTIONS, "tiles", 1, (4, 16), out, values)
    odd = values % 2
    expected = [
        values.max(1, keepdims=True),
        values.cumsum(1) - values,
        values[:, np.arange(8) ^ 3],
        (odd << np.arange(8)).sum(1, keepdims=True),
        np.arange(8)[:, None],
        ((odd[:, :, None] == odd[:, None]) * values[:, None]).sum(2),
    ]
    assert_array_equal(out, np.stack(np.broadcast_arrays(*expected), 2))


def test_atomics(rng):
    values = rng.integers(-999, 999, 200, np.int32)
    words, counts = np.int32([0, 0, 0, -1, 0, 0, 0, 0]), np.zeros(2, np.uint32)
    total, halves = np.zeros(1), np.zeros(1, np.float16)
    launch(FUNCTIONS, "atomics", 5, 40, words, counts, total, halves, values)
    assert words.tolist() == [
        *(-values.sum(), values.min(), values.max(), np.bitwise_and.reduce(values | 0x555)),
        *(np.bitwise_or.reduce(values & 0x555), np.bitwise_xor.reduce(values), 0, 200),
    ]
    assert (counts.tolist(), total, halves) == ([200 % 7, -200 % 7], values.sum(), 200)


@np.errstate(all="ignore")
def test_floats_round_to_16_bits_in_each_direction(rng):
    every = np.arange(2**16, dtype=np.uint16)
    exact = np.concatenate([every.view(dtype).astype(np.float32) for dtype in NARROW.values()])
    # These offsets reach the ties of both types, and their neighbours.
    offsets = rng.choice(np.uint32([0, 1, 0xFFF, 0x1000, 0x1001, 0x8000, 0x8001]), exact.size)
    x = (exact.view(np.uint32) + offsets).view(np.float32)
    outs = [unwritten((4, x.size), dtype) for dtype in NARROW.values()]
    launch(FUNCTIONS, "narrow", x.size // 256, 256, *outs, x, x.size)
    for out in outs:
        nearest, far = x.astype(out.dtype), out.dtype.type(np.inf)
        up = np.where(nearest.astype(np.float32) < x, np.nextafter(nearest, far), nearest)
        down = np.where(nearest.astype(np.float32) > x, np.nextafter(nearest, -far), nearest)
        assert_array_equal(
            np.float32(out), np.float32([nearest, np.where(x < 0, up, down), up, down])
        )


@pytest.mark.parametrize(("name", "dtype"), NARROW.items())
@np.errstate(all="ignore")
def test_arithmetic_on_every_16_bit_value(rng, name, dtype):
    a = np.arange(2**16, dtype=np.uint16).view(dtype)
    b, out = rng.permutation(a), unwritten((2**16, 10))
    launch(FUNCTIONS, f"arithmetic<{name}>", 256, 256, out, a, b)
    least = np.fmin(np.float32(a) * 1, np.float32(b) * 1)
    expected = [a, a + b, a - b, a * b, a / b, -a, least, np.sqrt(a), a < b, a != b]
    assert_array_equal(out.T, [np.float32(each) for each in expected])
