"""The scheduler's own promises: it cannot hang, reads once what fits, and stays linear."""

import numpy as np
import pytest
from helpers import BY_NAME, packed, run

from bench.devices.emulator.device import Emulator
from bench.families.softmax.problem import SoftmaxProblem


def jobs_of(case, device):
    return (
        BY_NAME["dataflow"].plan(SoftmaxProblem(case, 0), device).launches[0].arguments[2].initial
    )


@pytest.mark.parametrize("resident", [1, 2, 4])
@pytest.mark.parametrize("lengths", [(36864, 4096, 1), (1, 70_000, 1023), (140_001,)])
def test_finishes_however_few_blocks_are_resident(resident, lengths):
    # Planned for a large GPU, so every row counts on being resident whole.
    result = run(packed(*lengths), Emulator(sms=132, resident=resident), "dataflow")
    assert "dataflow" in result.record.passed, result.record.failed
    assert all(trace.repeated_a > 0 for trace in result.traces)


def test_standing_in_stays_linear():
    def repeats_per_tile(tiles):
        result = run(packed(1024 * tiles), Emulator(sms=1000, resident=2), "dataflow")
        assert len(result.traces) == 1
        return max(trace.repeated_a for trace in result.traces) / tiles

    assert repeats_per_tile(60) < 3
    assert repeats_per_tile(600) < 3


def test_rows_that_fit_the_resident_warps_are_read_once():
    jobs = jobs_of(packed(36864, 1, 900_000), Emulator(sms=132))
    assert len(jobs) == 36 + 1 + 879
    assert np.all(jobs["reduces"] & jobs["writes"])


def test_longer_rows_are_read_at_most_twice_and_written_after_they_are_reduced():
    jobs = jobs_of(packed(1024 * 1000), Emulator(sms=4))
    assert 1000 < len(jobs) < 2000
    assert jobs["tile"][jobs["reduces"]].tolist() == list(range(1000))
    assert sorted(jobs["tile"][jobs["writes"]]) == list(range(1000))
    assert np.all(jobs["reduces"][:1000])


def test_no_warp_merges_more_than_64_words_for_its_row():
    lengths = (65536, 65537, 131072, 131073, 2**24)
    jobs = jobs_of(packed(*lengths), Emulator())
    words = np.ceil(jobs["row_length"] / 1024 / 2.0 ** jobs["group_shift"])
    assert words.max() == 64
    assert words.min() == 33


@pytest.mark.slow
def test_one_row_of_16_million(device):
    record = run(packed(2**24 + 1), device, "dataflow", traces="none").record
    assert "dataflow" in record.passed, record.failed


def test_many_rows_of_one_element(device):
    record = run(packed(*3000 * [1]), device, "dataflow").record
    assert "dataflow" in record.passed, record.failed
