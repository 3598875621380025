"""A statistic of one method's results over the seeds, with a 95% interval; and paired differences.

Lower is better here, and a seed that failed is infinite. The bootstrap resamples whole seeds. Each
stratum thus keeps its size, as in Agarwal et al. (2021), and results that share a seed stay
together. A percentile interval alone is too narrow for ten seeds, so an interval also covers
Student's t on the bootstrap's standard error. Each end reads that error off its own side of the
bootstrap's distribution, so a wild seed can open only one end. Where results mostly tie, an
interval also covers the bounds from ``ties``.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import stats

from jaxeu.comparing.ties import Span, reweighted

Statistic = Literal["iqm", "mean", "median"]

TAIL, ONE_SIGMA = 0.025, 0.1587  # normal tail probabilities
RESAMPLES, LEAST_RESAMPLES = 2000, 200
WORK, BLOCK = 2 * 10**7, 2**22  # numbers resampled: for one method, and at once
CUTS = {"mean": 0.0, "iqm": 0.25, "median": 0.5 - 1e-6}  # from each end of the results
ROUNDING = 1e-12  # of the values; float64 alone can make two of them differ by this much


def _statistic(values: Float[np.ndarray, "resamples n"], statistic: Statistic) -> np.ndarray:
    if statistic == "mean":
        return values.mean(1)
    n = values.shape[1]
    cut = n // 4 if statistic == "iqm" else (n - 1) // 2
    return np.sort(values, 1)[:, cut : n - cut].mean(1)


class Sample:
    def __init__(
        self,
        values: Float[np.ndarray, "seeds *strata"],
        statistic: Statistic,
        span: Span | None = None,
    ) -> None:
        """``span`` is the range of results that mostly tie."""
        values, self.span = np.asarray(values, float).reshape(len(values), -1), span
        self.failed, self.statistic, self.seeds = ~np.isfinite(values), statistic, len(values)
        self.values = np.where(self.failed, np.inf, values)
        self.estimate = float(_statistic(self.values.reshape(1, -1), statistic)[0])

    def first(self, seeds: int) -> "Sample":
        return (
            self if seeds == self.seeds else Sample(self.values[:seeds], self.statistic, self.span)
        )

    @cached_property
    def extremes(self) -> Float[np.ndarray, "2 draws"]:
        """Draws of the statistic with one more result, at each end of its range in turn."""
        known, cut = self.values[~self.failed], CUTS[self.statistic]
        draws = min(max(BLOCK // self.values.size, LEAST_RESAMPLES), RESAMPLES)
        ends = self.span or (known.min(), known.max())
        return np.array([reweighted(self.values, end, cut, draws) for end in ends])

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
        low, high = self._bootstrap_interval()
        if self.span is None:
            return low, high
        (below,) = _quantiles(self.extremes[0], TAIL)
        (above,) = _quantiles(self.extremes[1], 1 - TAIL)
        if math.isfinite(high):
            high = min(high, self.span.high)
        return min(max(low, self.span.low), below), max(high, above)

    def _bootstrap_interval(self) -> tuple[float, float]:
        if self.statistic != "mean":
            above, below = (
                Gap.of(sign * self.estimate, sign * self.replicates, self.seeds) for sign in (1, -1)
            )
            return above.least, -below.least
        known = Sample(np.minimum(self.values, self.values[~self.failed].max()), "mean")
        reach, (low, high) = _critical(self.seeds) * _error(known.values), _studentised(known)
        return min(low, known.estimate - reach), max(high, known.estimate + reach, self.estimate)


def _error(values: Float[np.ndarray, "seeds strata"]) -> float:
    """The standard error of a mean, for which endless resamples have a closed form."""
    each = values.mean(1)
    return math.hypot(*(each - each.mean())) / math.sqrt(len(each) * (len(each) - 1))


def _critical(seeds: int) -> float:
    return float(stats.t.isf(TAIL, seeds - 1))


def _quantiles(values: np.ndarray, *shares: float) -> list[float]:
    """With no interpolation, which infinities would spoil."""
    return np.quantile(values, shares, method="lower").tolist()


def _studentised(sample: Sample) -> tuple[float, float]:
    """The bootstrap-t interval of a mean (Efron and Tibshirani, 1993), which allows for skew. A
    resample with no spread counts as having a tenth of the sample's."""
    std, scores = _error(sample.values) * math.sqrt(sample.seeds), []
    if std == 0 or sample.seeds < 5:  # so few give too many resamples of one seed
        return sample.estimate, sample.estimate
    for some in sample.resamples():
        each = (some.mean(2) - sample.estimate) / std
        scores.append(each.mean(1) / np.maximum(each.std(1, ddof=1), 0.1))
    low, high = _quantiles(np.concatenate(scores), TAIL, 1 - TAIL)
    return sample.estimate - high * std, sample.estimate - low * std


class Gap(NamedTuple):
    """How much worse one method is than another, or than zero, as far as the seeds can show."""

    size: float
    error: float  # the standard error
    least: float  # the low end of its interval
    seeds: int

    @classmethod
    def of(cls, size: float, replicates: Float[np.ndarray, " resamples"], seeds: int) -> "Gap":
        """A replicate that is infinity less infinity could be anything."""
        replicates = np.where(np.isnan(replicates), -np.inf, replicates)
        lowest, low, middle = _quantiles(replicates, TAIL, ONE_SIGMA, 0.5)
        if not math.isfinite(size):
            return cls(size, 0.0, lowest, seeds)
        middle = middle if math.isfinite(middle) else size
        error = max(middle - low, 0) * math.sqrt(seeds / (seeds - 1))
        return cls(size, error, min(lowest, size - _critical(seeds) * error), seeds)

    @property
    def p_value(self) -> float:
        """Two-sided, against no gap. It is under 0.05 if the interval is above zero. An
        infinite gap is sure, unless its error is infinite too."""
        if self.seeds < 2 or not self.size > 0 or self.error == math.inf:
            return 1.0
        if self.size in (math.inf, self.least):
            return 0.0
        score = _critical(self.seeds) * self.size / (self.size - self.least)
        return float(2 * stats.t.sf(score, self.seeds - 1))


def gap(worse: Sample, better: Sample) -> Gap:
    seen = _bootstrap_gap(worse, better)
    if seen.size == math.inf and better.failed.any() and not _fails_more(worse, better):
        return seen._replace(error=math.inf, least=-math.inf)
    if not (worse.span or better.span) or not math.isfinite(seen.size + seen.least):
        return seen
    with np.errstate(invalid="ignore"):
        gaps = np.nan_to_num(worse.extremes[0] - better.extremes[1], nan=-np.inf, neginf=-np.inf)
    least = min(seen.least, *_quantiles(gaps, TAIL))
    return seen._replace(error=(seen.size - least) / _critical(seen.seeds), least=least)


def _fails_more(worse: Sample, better: Sample) -> bool:
    """By a sign test, since of two methods that both fail, either may do so more by luck."""
    excess = worse.failed.sum(1) - better.failed.sum(1)
    return bool(stats.binom.cdf((excess < 0).sum(), (excess != 0).sum(), 0.5) < TAIL)


def _bootstrap_gap(worse: Sample, better: Sample) -> Gap:
    size, seeds = worse.estimate - better.estimate, worse.seeds
    if better.estimate == math.inf or seeds < 2:
        return Gap(size, math.inf, -math.inf, seeds)
    if abs(size) <= ROUNDING * abs(better.estimate):
        size = 0.0
    if worse.statistic != "mean":
        with np.errstate(invalid="ignore"):
            return Gap.of(size, worse.replicates - better.replicates, seeds)
    if size == math.inf:
        return Gap(size, 0.0, size, seeds)
    error = _error(worse.values - better.values)
    return Gap(size, error, size - _critical(seeds) * error, seeds)


def difference(sample: Sample, baseline: Sample) -> tuple[float, float, float]:
    """The sample's statistic less the baseline's, and the ends of its interval."""
    estimate = sample.estimate - baseline.estimate
    if sample.seeds < 2 or math.isnan(estimate):
        return estimate, math.nan, math.nan
    return estimate, gap(sample, baseline).least, -gap(baseline, sample).least
