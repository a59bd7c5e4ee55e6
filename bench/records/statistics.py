"""Percentiles, paired ratios, their intervals and their verdicts."""

from functools import cache

import numpy as np
from scipy.special import bdtr, ndtri

from bench.model.plan import Array
from bench.records.summary import Percentiles, Ratio, Verdict

CONFIDENCE = 0.95
# Merely excluding 1.0 would call identical variants different in about one run in ten.
DIFFERENT_BEYOND = 0.01
SAME_WITHIN = 0.02
# With fewer, even the whole range of the samples is not a 95% interval for their median.
MIN_ROUNDS_FOR_INTERVAL = 6


def percentiles(samples: Array) -> Percentiles | None:
    """Leave out the samples that were not taken, which NaN marks."""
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
    """Return the narrowest k-th smallest and k-th largest that cover the median 95% of the time.

    It is the interval that a percentile bootstrap converges to, or one sample wider where that
    would cover too little (92% for 21 samples). The count of samples below the true median is
    binomial, so nothing is drawn, and the same samples give the same interval.
    """
    ordered, rank = np.sort(samples), _interval_rank(len(samples))
    return float(ordered[rank]), float(ordered[-1 - rank])


@cache
def _interval_rank(count: int) -> int:
    coverage = 1 - 2 * bdtr(np.arange(1, count // 2), count, 0.5)
    return int(np.count_nonzero(coverage >= CONFIDENCE))


def interval_from_percentiles(spread: Percentiles, count: int) -> tuple[float, float]:
    """Return what `median_interval` would give for samples spread evenly between the percentiles.

    That is a little wider than for samples that crowd around their median, as timings do.
    """
    quantiles_away = ndtri((1 + CONFIDENCE) / 2) * 0.5 / np.sqrt(count)
    share = min(1.0, float(quantiles_away) / 0.4)
    median = spread.median
    return median + share * (spread.p10 - median), median + share * (spread.p90 - median)


def unpaired_interval(
    above: tuple[float, float, float], below: tuple[float, float, float]
) -> tuple[float, float]:
    """Return the interval for the ratio of two independent medians, each as (low, median, high).

    Each end adds in quadrature how far, in logarithms, the two could move the ratio its way.
    """
    (above_down, above_up), (below_down, below_up) = np.diff(np.log([above, below]))
    ratio = above[1] / below[1]
    down, up = np.hypot(above_down, below_up), np.hypot(above_up, below_down)
    return float(ratio / np.exp(down)), float(ratio * np.exp(up))


def verdict(low: float, high: float) -> Verdict:
    if low > 1 + DIFFERENT_BEYOND:
        return "faster"
    if high < 1 - DIFFERENT_BEYOND:
        return "slower"
    if low >= 1 - SAME_WITHIN and high <= 1 + SAME_WITHIN:
        return "same"
    return "undecided"


def half_width(ratio: Ratio) -> float:
    """Return half the width of the interval, as a share of the median."""
    if ratio.low is None or ratio.high is None:
        return np.inf
    return (ratio.high - ratio.low) / (2 * ratio.median)
