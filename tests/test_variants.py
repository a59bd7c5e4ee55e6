"""Every variant against SciPy, on the emulator and on a GPU."""

import numpy as np
import pytest
from helpers import kept_arrays, matrix, packed, run, scipy_softmax
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.devices.emulator.device import Emulator
from bench.workloads.layout import Layout

OWN_VARIANTS = {"row": {"staged", "tuned"}, "dag": {"separate", "phased", "dag", "dataflow"}}

# Lengths cluster around the edges of a vector, a warp and a tile.
lengths = st.one_of(
    st.integers(1, 9),
    st.builds(int.__add__, st.sampled_from([32, 128, 1024, 2048, 4096]), st.integers(-4, 4)),
    st.integers(1, 6000),
)


def assert_matches_scipy(case, device, *variants, seed=0):
    result = run(case, device, *variants, keep_arrays=True, seed=seed)
    assert result.record.failed == {}
    outputs = kept_arrays(result)
    expected = scipy_softmax(outputs.pop("input"), Layout(case, seed).row_lengths)
    assert outputs.keys() >= (set(variants) or OWN_VARIANTS[case.family])
    for name, output in outputs.items():
        np.testing.assert_allclose(output.ravel(), expected, 2e-5, 1e-7, False, name)
    return result


@settings(max_examples=20)
@given(rows=st.integers(1, 40), cols=lengths, seed=st.integers(0, 99))
def test_row_variants_on_any_shape(device, rows, cols, seed):
    assert_matches_scipy(matrix(rows, cols), device, seed=seed)


@settings(max_examples=15)
@given(row_lengths=st.lists(lengths, min_size=1, max_size=8), seed=st.integers(0, 99))
def test_dag_variants_on_any_lengths(device, row_lengths, seed):
    assert_matches_scipy(packed(*row_lengths), device, seed=seed)


@settings(max_examples=15)
@given(
    row_lengths=st.lists(lengths, min_size=1, max_size=6),
    resident=st.integers(1, 24),
    interleaving=st.integers(0, 2**32 - 1),
)
def test_dag_variants_under_any_interleaving(row_lengths, resident, interleaving):
    assert_matches_scipy(packed(*row_lengths), Emulator(seed=interleaving, resident=resident))


@pytest.mark.parametrize(
    ("rows", "cols"),
    [
        (7, 781),  # the study's untimed shape
        (1, 1),
        (300, 3),  # narrower than a vector
        (2100, 33),  # enough rows to share warps, each row aligned differently
        (600, 1025),
        (3, 4097),  # one past what `fused` holds
        (140, 32768),  # the widest row that a block holds
        (3, 50257),  # a vocabulary, in tiles
    ],
)
def test_awkward_widths(device, rows, cols):
    assert_matches_scipy(matrix(rows, cols), device, "tuned")


def test_staged_sums_a_very_wide_row_accurately(device):
    assert_matches_scipy(matrix(1, 3_000_001), device, "staged")


@pytest.mark.parametrize("shape", [matrix, packed])
def test_masks_give_what_scipy_gives(device, tmp_path, shape):
    values = np.random.default_rng(1).normal(0, 4, (6, 4001)).astype(np.float32)
    values[0, ::3] = -np.inf
    values[1, :1024] = -np.inf  # a whole first tile
    values[2, 1024:] = -np.inf  # all but the first tile
    values[3, :-1] = -np.inf  # all but the last element
    values[4] -= 500  # the zero shift of a masked tile must not win over such a max
    values[4, 1024:3072] = -np.inf
    np.save(path := tmp_path / "masked.npy", values)
    case = matrix(6, 4001, path) if shape is matrix else packed(*6 * [4001], input=path)
    outputs = kept_arrays(assert_matches_scipy(case, device))
    for name in OWN_VARIANTS[case.family]:
        assert np.all(outputs[name].ravel()[values.ravel() == -np.inf] == 0)


def test_a_masked_group_of_tiles(device, tmp_path):
    values = np.full(150_000, -np.inf, np.float32)
    values[[5, 149_999]] = -1000, -1001
    np.save(path := tmp_path / "sparse.npy", values)
    assert_matches_scipy(packed(150_000, input=path), device, "dataflow", "separate")


@pytest.mark.parametrize("shape", [matrix, packed])
def test_extreme_magnitudes(device, tmp_path, shape):
    largest = np.finfo(np.float32).max
    noise = np.random.default_rng(2).normal(0, 3, 2050)
    values = np.array([noise + 1e6, noise - 1e6, np.sign(noise) * largest, noise * 1e-42], "f4")
    np.save(path := tmp_path / "extreme.npy", values)
    case = matrix(4, 2050, path) if shape is matrix else packed(*4 * [2050], input=path)
    assert_matches_scipy(case, device, *OWN_VARIANTS[case.family])


def test_graph_nodes_are_the_studys(device):
    nodes = run("row-2-64-balanced", device).graph_nodes | run(packed(5), device).graph_nodes
    nodes.pop("cudnn", None)
    assert nodes == {"staged": 4, "separate": 3, "dag": 2} | dict.fromkeys(
        ["fused", "tuned", "phased", "dataflow", "copy", "empty"], 1
    )


def test_fused_is_skipped_past_its_width_with_the_reason(device):
    record = run("row-1-4097-balanced", device, "fused").record
    assert record.skipped == {"fused": "it holds at most 4,096 columns"}
    assert record.passed.keys() == {"copy", "empty"}
