"""A statistic of one method's results over the seeds, with a 95% interval; and paired differences.

Lower is better here, and a seed that failed is infinite. The bootstrap resamples whole seeds. Each
stratum thus keeps its size, as in Agarwal et al. (2021), and results that share a seed stay
together. A percentile interval alone is too narrow for ten seeds, so an interval also covers
Student's t on the bootstrap's standard error.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import stats

Statistic = Literal["iqm", "mean", "median"]

TAIL = 0.025
RESAMPLES, LEAST_RESAMPLES = 2000, 200
WORK, BLOCK = 2 * 10**7, 2**22  # numbers resampled: for one method, and at once
ROUNDING = 1e-12  # of the values; float64 alone can make two of them differ by this much


def _statistic(values: Float[np.ndarray, "resamples n"], statistic: Statistic) -> np.ndarray:
    if statistic == "mean":
        return values.mean(1)
    n = values.shape[1]
    cut = n // 4 if statistic == "iqm" else (n - 1) // 2
    return np.sort(values, 1)[:, cut : n - cut].mean(1)


class Sample:
    def __init__(self, values: Float[np.ndarray, "seeds *strata"], statistic: Statistic) -> None:
        values = np.asarray(values, float).reshape(len(values), -1)
        self.failed, self.statistic, self.seeds = ~np.isfinite(values), statistic, len(values)
        self.values = np.where(self.failed, np.inf, values)
        self.estimate = float(_statistic(self.values.reshape(1, -1), statistic)[0])

    def first(self, seeds: int) -> "Sample":
        return self if seeds == self.seeds else Sample(self.values[:seeds], self.statistic)

    def filled(self, values: np.ndarray | float) -> "Sample":
        """With these values in the place of the failures."""
        if not self.failed.any():
            return self
        return Sample(np.where(self.failed, values, self.values), self.statistic)

    def resamples(self) -> Iterator[Float[np.ndarray, "some seeds strata"]]:
        """Samples of one size draw the same seeds, which pairs them."""
        rng, size = np.random.default_rng(0), self.values.size
        count, block = min(max(WORK // size, LEAST_RESAMPLES), RESAMPLES), max(1, BLOCK // size)
        for done in range(0, count, block):
            yield self.values[rng.integers(self.seeds, size=(min(block, count - done), self.seeds))]

    @cached_property
    def replicates(self) -> Float[np.ndarray, " resamples"]:
        each = (
            _statistic(some.reshape(len(some), -1), self.statistic) for some in self.resamples()
        )
        return np.concatenate(list(each))

    def interval(self) -> tuple[float, float]:
        if self.seeds < 2:
            return math.nan, math.nan
        if self.failed.all():
            return math.inf, math.inf
        known = self.filled(self.values[~self.failed].max())
        low, high = _about(known.estimate, _standard_error(known), self.seeds)
        if self.statistic == "mean":
            low, high = _covering((low, high), _studentised(known))
        else:
            low, high = _covering((low, high), _percentiles(self.replicates, self.replicates))
        return low, max(high, self.estimate)


def _standard_error(sample: Sample, other: Sample | None = None) -> float:
    """Of the statistic, or of its difference from the other's. Neither holds a failure."""
    if sample.statistic == "mean":  # where endless resamples have a closed form
        each = sample.values.mean(1) - (other.values.mean(1) if other else 0)
        return float(each.std(ddof=1) / math.sqrt(sample.seeds))
    each = sample.replicates - (other.replicates if other else 0)
    return float(each.std() * math.sqrt(sample.seeds / (sample.seeds - 1)))


def _about(estimate: float, error: float, seeds: int) -> tuple[float, float]:
    reach = float(stats.t.isf(TAIL, seeds - 1)) * error
    return estimate - reach, estimate + reach


def _covering(one: tuple[float, float], other: tuple[float, float]) -> tuple[float, float]:
    return min(one[0], other[0]), max(one[1], other[1])


def _percentiles(for_low: np.ndarray, for_high: np.ndarray) -> tuple[float, float]:
    cut = int(TAIL * len(for_low))
    return float(np.sort(for_low)[cut]), float(np.sort(for_high)[-1 - cut])


def _studentised(sample: Sample) -> tuple[float, float]:
    """The bootstrap-t interval of a mean (Efron and Tibshirani, 1993), which allows for skew. A
    resample with no spread counts as having a tenth of the sample's."""
    std, scores = sample.values.mean(1).std(ddof=1), []
    if std == 0 or sample.seeds < 5:  # so few give too many resamples of one seed
        return sample.estimate, sample.estimate
    for some in sample.resamples():
        each = some.mean(2)
        scores.append((each.mean(1) - sample.estimate) / np.maximum(each.std(1, ddof=1), std / 10))
    low, high = _percentiles(*[np.concatenate(scores)] * 2)
    return sample.estimate - high * std, sample.estimate - low * std


class Gap(NamedTuple):
    """How much worse one method is than another, as far as the seeds can show."""

    size: float
    error: float  # the standard error
    seeds: int

    @property
    def p_value(self) -> float:
        """Two-sided, against no gap."""
        if self.seeds < 2 or not self.size > 0:
            return 1.0
        return float(2 * stats.t.sf(self.size / self.error, self.seeds - 1)) if self.error else 0.0


def least_gap(worse: Sample, better: Sample) -> Gap:
    """A failure is worse than any number, so any may stand in for it. Those chosen here never widen
    the gap: very bad ones for ``better``, and for ``worse`` its largest real gap."""
    finite = np.concatenate([each.values[~each.failed] for each in (worse, better)])
    if better.estimate == math.inf or worse.seeds < 2:
        return Gap(0.0, math.inf, worse.seeds)
    if worse.estimate == math.inf:
        return Gap(math.inf, 0.0, worse.seeds)
    better = better.filled(finite.max() + np.ptp(finite))
    worse = worse.filled(better.values + (worse.values - better.values)[~worse.failed].max())
    size, rounding = worse.estimate - better.estimate, ROUNDING * abs(finite).max()
    error = _standard_error(worse, better)
    return Gap(size * (abs(size) > rounding), error * (error > rounding), worse.seeds)


def difference(sample: Sample, baseline: Sample) -> tuple[float, float, float]:
    """The sample's statistic less the baseline's, and the ends of its interval."""
    estimate = sample.estimate - baseline.estimate
    if sample.seeds < 2:
        return estimate, math.nan, math.nan
    above, below = least_gap(sample, baseline), least_gap(baseline, sample)
    ends = _about(*above)[0], -_about(*below)[0]
    if sample.statistic != "mean":
        with np.errstate(invalid="ignore"):
            gaps = sample.replicates - baseline.replicates
        either = (np.where(np.isnan(gaps), end, gaps) for end in (-np.inf, np.inf))
        ends = _covering(ends, _percentiles(*either))
    return estimate, *ends
