"""Summaries of samples that claim no more than the samples support."""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

SAMPLES_BEYOND_A_PERCENTILE = 5
LEAST_FOR_AN_INTERVAL = 6


def supports(count: int, percentile: float) -> bool:
    """Whether `count` samples leave enough beyond the percentile: 500 for p99, 5,000 for p99.9."""
    return round(count * min(percentile, 100 - percentile) / 100, 6) >= SAMPLES_BEYOND_A_PERCENTILE


def median_interval(values: ArrayLike) -> tuple[float, float]:
    """A 95% confidence interval of the median, from order statistics; NaN below six values.

    It assumes independent values and nothing about their distribution, which for latencies is
    skewed and has outliers.
    """
    samples = np.asarray(values, dtype=float)
    count = len(samples)
    if count < LEAST_FOR_AN_INTERVAL:
        return math.nan, math.nan
    rank = _lowest_rank(count)
    ordered = np.partition(samples, [rank, count - 1 - rank])
    return float(ordered[rank]), float(ordered[count - 1 - rank])


def _lowest_rank(count: int) -> int:
    """The largest k, counted from 0, with P(Binomial(count, 1/2) <= k) <= 2.5%."""
    if count > 1000:
        return math.floor(count / 2 - 0.5 - NormalDist().inv_cdf(0.975) * math.sqrt(count) / 2)
    rank, ways = 0, 1
    while (ways := ways + math.comb(count, rank + 1)) * 40 <= 2**count:
        rank += 1
    return rank
