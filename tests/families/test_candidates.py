"""The kernels and launches that only the tuner's candidates for `tuned` reach."""

import numpy as np
import pytest
from helpers import BY_NAME, H100, matrix, scipy_softmax
from standin import Script, installed_driver

from bench.devices.emulator.device import Emulator
from bench.errors import CheckError, UnsupportedError
from bench.families.softmax.checks import same_bits
from bench.families.softmax.dataflow import PATIENCE
from bench.families.softmax.problem import SoftmaxProblem
from bench.families.softmax.tuned import split_rows
from bench.measure.output_check import LoadedVariant, OutputCheck
from bench.model.modes import USUAL_MODES
from bench.records.summary import Validation

TUNED, HINTS = BY_NAME["tuned"], {"ld_cs": 0, "st_cs": 1}
LARGE_CLUSTER = {"lanes": 1024, "threads": 64}


def prove(device, layout, plan):
    """On two inputs in turn, so that state left by one launch would spoil the next."""
    contender, counts = LoadedVariant(TUNED, device.load(plan)), Validation()
    for fixture in (2, 3, 2):
        OutputCheck(device, layout, fixture, layout.fixture(fixture), counts).check(
            contender, USUAL_MODES
        )
    output = device.memory.read(layout.output)
    device.release()
    assert counts.output_checks == (3 if isinstance(device, Emulator) else 6)
    return output


def kinds_of_candidate(case):
    layout, kinds = SoftmaxProblem(case, 0), set()
    for config in TUNED.configs(layout, H100):
        (launch,) = TUNED.plan(layout, H100, config).launches
        is_capped = launch.kernel.name == "tuned" and "blocks_per_sm" in config
        kinds.add((launch.kernel.name, launch.kernel.cluster_blocks, is_capped))
    return kinds


def test_each_shape_that_misses_the_copy_has_a_candidate_for_its_cause():
    for rows, cols in ((1, 262_144), (1, 32_000), (8, 128_256), (32, 151_936)):
        assert kinds_of_candidate(matrix(rows, cols)) >= {
            ("split_rows", 1, False),
            ("tuned", 16, False),
        }
    assert ("tuned", 16, True) in kinds_of_candidate(matrix(64, 262_144))
    assert ("shared_rows", 1, False) in kinds_of_candidate(matrix(65_536, 33))
    assert {name for name, *_ in kinds_of_candidate(matrix(4096, 128))} == {"tuned"}


@pytest.mark.parametrize(
    ("case", "shape"),
    [
        (matrix(300, 33), {"shared_rows": 128, "threads": 128}),
        (matrix(1, 3), {"shared_rows": 64, "threads": 128}),  # no whole vector
        (matrix(67, 7, dtype="fp16"), {"shared_rows": 32, "threads": 128}),
        (matrix(19, 781, dtype="bf16"), {"shared_rows": 8, "threads": 256}),
        (matrix(2, 9001), {"part": 1088, "threads": 96}),
        (matrix(1, 70_001, dtype="bf16"), {"part": 512, "threads": 96}),  # three warps poll
        (matrix(3, 8193, dtype="fp16"), {"part": 4096, "threads": 128}),  # a last part of one
        (matrix(2, 20_001), LARGE_CLUSTER),
        (matrix(3, 16_384), {"lanes": 512, "threads": 512, "blocks_per_sm": 2}),
    ],
)
def test_a_candidate_is_right(device, case, shape):
    if shape is LARGE_CLUSTER and device.architecture != 90:
        pytest.skip("needs sm_90")
    layout = SoftmaxProblem(case, 0)
    prove(device, layout, TUNED.plan(layout, device, shape | HINTS))


@pytest.mark.parametrize(
    "shape", [{"part": 1024, "threads": 64}, {"shared_rows": 4, "threads": 128}]
)
def test_a_candidate_keeps_masks(device, shape):
    cols = 9001 if "part" in shape else 1001
    values = np.random.default_rng(1).normal(-500, 4, (3, cols)).astype(np.float32)
    values[0, ::3] = values[1, :-1] = values[2, cols // 4 :] = -np.inf
    layout = SoftmaxProblem(matrix(3, cols), 0)
    device.memory.write(layout.input, values.ravel())
    device.load(TUNED.plan(layout, device, shape | HINTS)).run("graph")
    output = device.memory.read(layout.output)
    device.release()
    np.testing.assert_allclose(output, scipy_softmax(values, 3 * [cols]), 2e-5, 1e-7, False)


def test_split_rows_gives_the_same_bits_when_every_block_stands_in(device):
    layout, config = SoftmaxProblem(matrix(2, 20_001), 0), {"part": 2048, "threads": 128} | HINTS
    plans = (split_rows(layout, device, config, patience) for patience in (PATIENCE, 0))
    assert same_bits(*(prove(device, layout, plan) for plan in plans))


def test_split_rows_finishes_however_few_blocks_are_resident():
    layout, outputs = SoftmaxProblem(matrix(2, 20_001), 0), []
    for resident in (1, 3, 64):
        device = Emulator(sms=132, seed=resident, resident=resident)
        plan = TUNED.plan(layout, device, {"part": 2048, "threads": 128} | HINTS)
        outputs.append(prove(device, layout, plan))
    assert all(same_bits(outputs[0], output) for output in outputs)


@pytest.mark.parametrize(
    ("file", "right", "shape"),
    [
        ("split_rows.cu", "if (threadIdx.x == 0) last_parities[blockIdx.x] = parity;", {}),
        ("split_rows.cu", "__syncthreads();  // every polling warp has written", {}),
        ("shared_rows.cu", "__syncthreads();  // the block's input is", {"shared_rows": 4}),
        ("shared_rows.cu", "__syncthreads();  // the block's output has", {"shared_rows": 4}),
    ],
)
def test_a_missing_barrier_or_a_stale_parity_is_caught(plant, file, right, shape):
    device = Emulator(plant(file, right, "//"))
    layout = SoftmaxProblem(matrix(9, 1001) if shape else matrix(1, 9001), 0)
    config = (shape or {"part": 1024}) | {"threads": 128} | HINTS
    with pytest.raises(CheckError):
        prove(device, layout, TUNED.plan(layout, device, config))


@pytest.mark.slow
def test_a_large_cluster_is_allowed_before_it_is_launched(scripted):
    device, layout = scripted(Script()), SoftmaxProblem(matrix(1, 9001), 0)
    prove(device, layout, TUNED.plan(layout, device, LARGE_CLUSTER | HINTS))
    assert installed_driver().stream_launches[-1].kernel.cluster_blocks == 16


def test_a_gpu_without_large_clusters_skips_them(scripted):
    device, layout = scripted(Script(largest_cluster=8)), SoftmaxProblem(matrix(1, 9001), 0)
    with pytest.raises(UnsupportedError, match="16"):
        device.load(TUNED.plan(layout, device, LARGE_CLUSTER | HINTS))
