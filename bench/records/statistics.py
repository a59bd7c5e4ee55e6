"""Percentiles, paired ratios, their intervals and their verdicts."""

import numpy as np
from scipy.special import bdtr, bdtrc

from bench.plan import Array
from bench.records.summary import Percentiles, Ratio, Verdict

CONFIDENCE = 0.95
# Merely excluding 1.0 would call identical variants different in about one run in ten.
DIFFERENT_BEYOND = 0.01
SAME_WITHIN = 0.02
# With fewer, even the whole range of the samples is not a 95% interval for their median.
MIN_ROUNDS_FOR_INTERVAL = 6


def percentiles(samples: Array) -> Percentiles | None:
    """Of the samples that were taken; NaN marks one that was not."""
    taken = samples[~np.isnan(samples)]
    return Percentiles(*np.percentile(taken, [10, 50, 90]).tolist()) if len(taken) else None


def paired_ratio(numerators: Array, denominators: Array) -> Ratio | None:
    ratios = numerators / denominators
    spread = percentiles(ratios)
    if spread is None:
        return None
    taken = ratios[~np.isnan(ratios)]
    if len(taken) < MIN_ROUNDS_FOR_INTERVAL:
        return Ratio(spread.p10, spread.median, spread.p90, verdict="undecided")
    low, high = median_interval(taken)
    return Ratio(spread.p10, spread.median, spread.p90, low, high, verdict(low, high))


def median_interval(samples: Array) -> tuple[float, float]:
    """The percentile bootstrap interval of the median, over all possible resamples.

    A resample's median is at most the k-th smallest sample exactly when half of its draws are,
    which is a binomial tail. So nothing is drawn, and the same samples give the same interval.
    For an even count the ends come from the lower and the upper of the two middle values.
    On few samples that interval covers too little (92% for 21), so it is widened until it holds
    the true median as often as it claims.
    """
    ordered, count = np.sort(samples), len(samples)
    median_at_most = bdtrc((count - 1) // 2, count, np.arange(1, count + 1) / count)
    rank = int(np.searchsorted(median_at_most, (1 - CONFIDENCE) / 2))
    while rank > 0 and 1 - 2 * bdtr(rank, count, 0.5) < CONFIDENCE:
        rank -= 1
    return float(ordered[rank]), float(ordered[count - 1 - rank])


def verdict(low: float, high: float) -> Verdict:
    if low > 1 + DIFFERENT_BEYOND:
        return "faster"
    if high < 1 - DIFFERENT_BEYOND:
        return "slower"
    if low >= 1 - SAME_WITHIN and high <= 1 + SAME_WITHIN:
        return "same"
    return "undecided"


def half_width(ratio: Ratio) -> float:
    """Of the interval, as a share of the median."""
    if ratio.low is None or ratio.high is None:
        return np.inf
    return (ratio.high - ratio.low) / (2 * ratio.median)
