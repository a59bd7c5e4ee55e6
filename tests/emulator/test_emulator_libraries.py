"""Kernels built on CUB, libcu++, tensor cores and the math library pass, with no false alarm."""

import ml_dtypes
import numpy as np
import pytest
from emulating import launch, module_of, unwritten
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

FRAGMENTS = {
    "__half, __half, float, 16, 16, 16": (np.float16, np.float32),
    "__half, __half, __half, 32, 8, 16": (np.float16, np.float16),
    "__half, __half, float, 8, 32, 16": (np.float16, np.float32),
    "__nv_bfloat16, __nv_bfloat16, float, 32, 8, 16": (ml_dtypes.bfloat16, np.float32),
    "float, wmma::precision::tf32, float, 16, 16, 8": (np.float32, np.float32),
    "signed char, signed char, int, 16, 16, 16": (np.int8, np.int32),
    "double, double, double, 8, 8, 4": (np.float64, np.float64),
}
FP8 = {"__nv_fp8_e4m3": ml_dtypes.float8_e4m3fn, "__nv_fp8_e5m2": ml_dtypes.float8_e5m2}
REALS = {"float": np.float32, "double": np.float64}
COPIES = ["group_copy", "barrier_copy<4>", "barrier_copy<16>", "pipelined_copy"]
LIBRARIES = module_of(
    "libraries.cu",
    *(f"fragments<{each}>" for each in FRAGMENTS),
    *(f"through_fp8<{each}>" for each in FP8),
    *(f"math_library<{each}>" for each in REALS),
    *(each for each in COPIES if "<" in each),
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("valid", [1, 45, 160])
def test_a_block_reduction_of_a_partial_tile(rng, valid):
    values, sums = rng.integers(99, size=(3, valid)).astype(np.float32), unwritten(3)
    launch(LIBRARIES, "cub_reduce", 3, 160, sums, values, valid)
    assert_array_equal(sums, values.sum(1))


def test_a_block_sort_and_scan(rng):
    values = rng.integers(-999, 999, 457, np.int32)
    ordered, sums = unwritten(457, np.int32), unwritten(457, np.int32)
    launch(LIBRARIES, "cub_sort_and_scan", 1, 128, ordered, sums, values, 457)
    assert_array_equal([ordered, sums], [np.sort(values), np.sort(values).cumsum()])


def test_a_block_histogram(rng):
    values, counts = rng.integers(256, size=512, dtype=np.uint8), unwritten(256, np.uint32)
    launch(LIBRARIES, "cub_histogram", 1, 128, counts, values)
    assert_array_equal(counts, np.bincount(values, minlength=256))


def test_teams_that_are_smaller_than_a_warp(rng):
    values = rng.integers(99, size=(4, 8)).astype(float)
    total, scans = unwritten(1, float), unwritten((4, 8), float)
    launch(LIBRARIES, "cub_teams", 1, 32, total, scans, values)
    assert total == values[0, :7].sum()
    assert_array_equal(scans, values.cumsum(1))


def test_tiles_that_are_larger_than_a_warp(rng):
    values, sums = rng.integers(99, size=(4, 64), dtype=np.int32), unwritten((4, 64), np.int32)
    launch(LIBRARIES, "large_tiles", 1, 256, sums, values)
    assert_array_equal(sums, values.sum(1, keepdims=True).repeat(64, 1))


@pytest.mark.parametrize("name", COPIES)
def test_asynchronous_copies(rng, name):
    values, out = rng.integers(999, size=(5, 128), dtype=np.int32), unwritten((5, 128), np.int32)
    launch(LIBRARIES, name, 5, 128, out, values)
    assert_array_equal(out, values[:, ::-1])


def test_blocks_that_hand_over_by_release_and_acquire():
    totals = np.zeros(96, np.int32)
    launch(LIBRARIES, "take_turns", 24, 96, totals, np.zeros(1, np.int32))
    assert totals.tolist() == [sum(block << 23 - block for block in range(24))] * 96


@pytest.mark.parametrize(("arguments", "dtypes"), FRAGMENTS.items())
def test_wmma(rng, arguments, dtypes):
    m, n, k = map(int, arguments.split(",")[-3:])
    a, b, c = (rng.integers(-5, 6, shape) for shape in ((m, 2 * k), (n, 2 * k), (m, n)))
    out = c.astype(dtypes[1])
    launch(
        LIBRARIES, f"fragments<{arguments}>", 1, 32, out, a.astype(dtypes[0]), b.astype(dtypes[0])
    )
    assert_array_equal(out, a @ b.T + c)


def test_ldmatrix_and_mma(rng):
    a, b = (rng.standard_normal((16, n)).astype(np.float16) for n in (16, 8))
    c = unwritten((16, 8))
    launch(LIBRARIES, "tensor_core", 1, 32, c, a, b)
    assert_allclose(c, a.astype(float) @ b.astype(float), 1e-7)


@pytest.mark.parametrize(("name", "dtype"), FP8.items())
def test_fp8_saturates(rng, name, dtype):
    values = np.float32(rng.standard_normal(512) * 10 ** rng.uniform(-5, 6, 512))
    most = float(ml_dtypes.finfo(dtype).max)
    expected = values.clip(-most, most).astype(dtype).astype(np.float32)
    launch(LIBRARIES, f"through_fp8<{name}>", 1, 512, values)
    assert_array_equal(values, expected)


@pytest.mark.parametrize(("name", "dtype"), REALS.items())
def test_the_math_library_is_within_a_few_units_in_the_last_place(rng, name, dtype):
    given, out = rng.uniform(0.3, 5, 256).astype(dtype), unwritten((15, 256), dtype)
    launch(LIBRARIES, f"math_library<{name}>", 1, 256, out, given)
    x, large, shifted, hundredfold = (
        each.astype(float) for each in (given, 10**6 * given, given + 2, 100 * given)
    )
    expected = [
        *(np.sin(x), np.cos(large), np.tan(x), np.exp(x), np.log(x), np.log1p(x), x**x, np.cbrt(x)),
        *(special.erfc(x), special.gammaln(shifted), np.arctan(x), np.sinh(x)),
        *(np.fmod(hundredfold, 3), x**-0.5, 1 / x),
    ]
    assert_allclose(out, expected, rtol=16 * np.finfo(dtype).eps)


def test_virtual_recursive_and_indirect_calls():
    out, fibonacci = unwritten(64, np.int32), [0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89]
    launch(LIBRARIES, "calls", 1, 64, out)
    assert out.tolist() == [
        t * t // (1 if t % 3 else 2) + 1000 * (-(t % 12) if t % 2 else fibonacci[t % 12])
        for t in range(64)
    ]


def test_a_shuffle_between_two_branches():
    out = unwritten(32, np.int32)
    launch(LIBRARIES, "shuffle_in_two_branches", 1, 32, out)
    assert out.tolist() == [*range(-16, -32, -1), *range(100, 148, 3)]
