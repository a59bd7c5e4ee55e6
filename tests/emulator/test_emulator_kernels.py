"""Everyday kernels run unchanged on the emulator, and give what NumPy gives."""

import numpy as np
import pytest
from emulating import launch, module_of, unwritten
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

from bench.devices.emulator.device import Emulator
from bench.model.plan import Kernel, Parameter

GELUS = {"ops::gelu<float, 4>": np.float32, "ops::gelu<__nv_bfloat16, 8>": bfloat16}
TRANSFORMER = module_of("transformer.cu", *GELUS, "ops::matvec")
CLASSICS = module_of("classics.cu", "matmul<16>", "tree_sum<int>", "tree_sum<double>")
several_schedules = pytest.mark.parametrize("seed", [0, 2, 3])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_layer_norm(rng):
    x, gain = rng.standard_normal((13, 100), np.float32), rng.standard_normal(100, np.float32)
    out = unwritten(x.shape)
    launch(TRANSFORMER, "layer_norm", 4, 128, out, x, gain, 13, 100)
    centred = x - x.mean(1, keepdims=True)
    assert_allclose(out, centred / np.sqrt(x.var(1, keepdims=True) + 1e-5) * gain, atol=1e-5)


def test_softmax(rng):
    x = rng.standard_normal((20, 777), np.float32)
    out = unwritten(x.shape)
    launch(TRANSFORMER, "softmax", 20, 256, out, x, 777, shared_bytes=64)
    assert_allclose(out, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize(("name", "dtype"), GELUS.items())
def test_gelu(rng, name, dtype):
    x = rng.standard_normal(1024).astype(dtype)
    out, wide = unwritten(1024, dtype), x.astype(float)
    launch(TRANSFORMER, name, x.nbytes // 16 // 64, 64, out, x)
    expected = wide / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (wide + 0.044715 * wide**3)))
    assert_allclose(out.astype(float), expected, atol=1e-6, rtol=2**-8 * (dtype is bfloat16))


def test_matvec(rng):
    weights = rng.standard_normal((24, 200)).astype(bfloat16)
    x, out = rng.standard_normal(200, np.float32), unwritten(24)
    launch(TRANSFORMER, "ops::matvec", 6, (32, 4), out, weights, x, 100, start="dependent")
    assert_allclose(out, weights.astype(float) @ x, atol=1e-5)


def test_residual_in_pairs_of_halves(rng):
    x, update = rng.standard_normal((2, 512)).astype(np.float16)
    scale = np.float16(0.3)
    expected = np.maximum(update.astype(float) * float(scale) + x, 0).astype(np.float16)
    launch(TRANSFORMER, "residual", 2, 128, x, update, scale)
    assert_array_equal(x, expected)


def test_adam_takes_a_struct_by_value(rng):
    weights, gradient = rng.standard_normal((2, 1000), np.float32)
    m, v = np.zeros((2, 1000), np.float32)
    settings = np.array((0.1, 0.9, 0.99, 1), "f4,f4,f4,i4")[()]
    expected = weights - 0.1 * np.sign(gradient)
    launch(TRANSFORMER, "adam", 3, 96, weights, m, v, gradient, settings, np.uint64(1000))
    assert_allclose(weights, expected, atol=1e-5)


def test_embedding_gradient(rng):
    tokens, gradient = rng.integers(5, size=40, dtype=np.int32), rng.integers(9, size=(40, 48))
    table, expected = np.zeros((2, 5, 48), np.float32)
    launch(TRANSFORMER, "embedding_gradient", 40, 48, table, gradient.astype(bfloat16), tokens)
    np.add.at(expected, tokens, gradient)
    assert_array_equal(table, expected)


def test_matmul(rng):
    a, b = rng.standard_normal((2, 48, 48), np.float32)
    c = unwritten(a.shape)
    launch(CLASSICS, "matmul<16>", (3, 3), (16, 16), c, a, b, 48)
    assert_allclose(c, a @ b, atol=1e-4)


@pytest.mark.parametrize(("name", "dtype"), [("int", np.int32), ("double", np.float64)])
def test_a_sum_that_counts_on_lockstep(rng, name, dtype):
    values, sums = rng.integers(100, size=(30, 256)).astype(dtype), unwritten(30, dtype)
    launch(CLASSICS, f"tree_sum<{name}>", 30, 256, sums, values, shared_bytes=values[0].nbytes)
    assert_array_equal(sums, values.sum(1))


def test_stencil_in_three_dimensions(rng):
    field = rng.standard_normal((7, 10, 19))
    out = unwritten(field.shape, float)
    launch(CLASSICS, "stencil", (3, 4, 4), (8, 3, 2), out, field, 19, 10, 7)
    around = sum(np.roll(field, by, axis) for by in (1, -1) for axis in range(3))
    assert_allclose(out, field / 4 + around / 8, atol=1e-14)


def test_histogram_of_an_odd_number_of_bytes(rng):
    data, counts = rng.integers(256, size=10_001, dtype=np.uint8), np.zeros(256, np.uint32)
    launch(CLASSICS, "histogram", 5, 100, counts, data, data.size)
    assert_array_equal(counts, np.bincount(data))


@several_schedules
def test_a_sum_by_the_last_block(rng, seed):
    values, total = rng.integers(-9, 99, 50 * 32, np.int32), np.zeros(1, np.int32)
    sums = unwritten(50, np.int32)
    launch(CLASSICS, "single_pass_sum", 50, 32, total, sums, values, device=Emulator(seed=seed))
    assert total == values.sum()


def test_compaction_by_coalesced_groups(rng):
    values, count = rng.integers(-50, 50, 640, np.int32), np.zeros(1, np.int32)
    kept = np.zeros(640, np.int32)
    launch(CLASSICS, "keep_positive", 5, 128, kept, count, values)
    assert sorted(kept[: count[0]]) == sorted(values[values > 0])


@several_schedules
def test_a_scan_that_spins_on_the_block_before(rng, seed):
    values, carried = rng.integers(9, size=300 * 32, dtype=np.int32), np.full(300, -1, np.int64)
    out = unwritten(values.shape, np.int32)
    launch(CLASSICS, "chained_scan", 300, 32, out, carried, values, device=Emulator(seed=seed))
    assert_array_equal(out, values.cumsum())


def test_grid_sync():
    a, b = np.arange(40 * 64, dtype=np.int32), np.zeros(40 * 64, np.int32)
    expected = np.roll(a, 3 * 70) + 3
    launch(CLASSICS, "rotate_with_grid_sync", (8, 5), 64, a, b, 3, start="cooperative")
    assert_array_equal(a, expected)


def test_a_persistent_kernel_sized_for_a_real_gpu():
    out, staged = np.zeros((2, 132 * 128), np.int32)
    launch(CLASSICS, "reverse_persistent", 132, 128, out, staged, np.zeros(1, np.uint32))
    assert_array_equal(out[::-1], np.arange(out.size) ** 2)


@pytest.mark.parametrize("cluster", [1, (2, 2)])
def test_a_cluster_shares_its_memory_whether_or_not_the_launch_names_it(rng, cluster):
    values, counts = rng.integers(256, size=24 * 64, dtype=np.int32), np.zeros(256, np.int32)
    settings = {"cluster": cluster, "shared_bytes": 256}
    launch(CLASSICS, "cluster_histogram", (4, 6), 64, counts, values, **settings)
    assert_array_equal(counts, np.bincount(values, minlength=256))


def test_gravity(rng):
    bodies, pull = rng.random((50, 4), np.float32), unwritten((50, 3))
    launch(CLASSICS, "gravity", 1, 50, pull, bodies, 50)
    apart = bodies[None, :, :3] - bodies[:, None, :3]
    weights = bodies[:, 3] * ((apart**2).sum(2) + 0.01) ** -1.5
    assert_allclose(pull, (weights[..., None] * apart).sum(1), atol=1e-3)


def test_parameters_are_those_of_the_compiled_kernel():
    def parameters(name):
        return Emulator().parameters(Kernel(TRANSFORMER, name, 32))

    assert parameters("ops::gelu<__nv_bfloat16, 8>") == [
        Parameter(8, "pointer", "bfloat16"),
        Parameter(8, "pointer", "bfloat16", points_to_const=True),
    ]
    assert parameters("adam")[3:] == [
        Parameter(8, "pointer", "float32", points_to_const=True),
        Parameter(16, "struct"),
        Parameter(8, "integer", "uint64"),
    ]
    assert parameters("residual")[::2] == [
        Parameter(8, "pointer"),
        Parameter(2, "float", "float16"),
    ]
