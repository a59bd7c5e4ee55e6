from collections import Counter
from itertools import islice, pairwise

import numpy as np
import pytest
from scipy.stats import bootstrap

from bench.measure.schedule import balanced_orders
from bench.records.statistics import median_interval, paired_ratio, percentiles, verdict


@pytest.mark.parametrize("count", [7, 21, 43, 169])
def test_the_interval_is_what_resampling_converges_to_or_one_sample_wider(count):
    ranks = np.arange(count, dtype=float)
    resampled = bootstrap((ranks,), np.median, n_resamples=100_000, method="percentile", rng=0)
    widening = np.subtract(median_interval(ranks), resampled.confidence_interval)
    assert widening.tolist() in ([0, 0], [-1, 1])


@pytest.mark.parametrize("count", [6, 7, 11, 21, 42])
def test_the_interval_covers_the_true_median(count):
    trials = np.random.default_rng(0).lognormal(0, 0.1, (4000, count))
    covered = [low <= 1 <= high for low, high in map(median_interval, trials)]
    assert 0.945 < np.mean(covered) < 0.995


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (1.011, 1.5, "faster"),
        (1.011, 1.015, "faster"),
        (0.5, 0.989, "slower"),
        (1.002, 1.019, "same"),  # excluding 1.0 is not enough
        (0.981, 0.995, "same"),
        (1.005, 1.03, "undecided"),
        (0.97, 1.01, "undecided"),
    ],
)
def test_verdicts(low, high, expected):
    assert verdict(low, high) == expected


def test_identical_variants_are_seldom_called_different():
    trials = np.random.default_rng(1).normal(10, 0.3, (1000, 2, 21))
    verdicts = Counter(paired_ratio(*pair).verdict for pair in trials)
    assert verdicts["faster"] + verdicts["slower"] < 30


def test_a_few_rounds_give_no_verdict():
    ratio = paired_ratio(np.full(5, 3.0), np.full(5, 1.0))
    assert (ratio.median, ratio.low, ratio.verdict) == (3, None, "undecided")


def test_missing_samples_are_left_out_in_pairs():
    assert percentiles(np.array([np.nan, np.nan])) is None
    assert paired_ratio(np.array([8, np.nan, 100]), np.array([2, 1, np.nan])).median == 4


@pytest.mark.parametrize("count", [2, 6, 12])
def test_orders_balance_positions_and_neighbours(count):
    orders = balanced_orders(count, seed=3)
    for _ in range(3):
        square = np.array(list(islice(orders, count)))
        assert all(sorted(line) == list(range(count)) for line in (*square, *square.T))
        assert len({pair for order in square for pair in pairwise(order)}) == count * (count - 1)


def test_orders_follow_the_seed():
    first, again, other = (next(balanced_orders(12, seed)).tolist() for seed in (1, 1, 2))
    assert first == again != other
