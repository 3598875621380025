"""Which of several estimators has the lower error, and which such claims the seeds support.

Every estimator meets the same data sets, so errors are compared seed by seed, by paired t tests.
Ranks rest on all the pairs at once, so those tests are corrected by Holm's (1979) method.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import stats

LEVEL = 0.95
ROUNDING = 1e-12  # nats; float64 rounding alone can make two errors differ by this much


class Difference(NamedTuple):
    """A comparison of two estimators. ``better`` and ``worse`` index the list given to ``rank``."""

    better: int
    worse: int
    mean: float  # the worse estimator's mean error minus the better one's
    interval: tuple[float, float] | None  # not corrected for other pairs; None with one seed
    resolved: bool  # whether the difference is significant after Holm's correction


class Ranking(NamedTuple):
    differences: list[Difference]
    ranks: list[tuple[int, int]]  # the best and the worst rank that each estimator could hold


def _paired_test(worse: np.ndarray, better: np.ndarray) -> tuple[tuple[float, float] | None, float]:
    """The confidence interval of the mean difference, and the two-sided p-value."""
    gaps = worse - better
    if len(gaps) == 1:
        return None, 1.0
    if np.ptp(gaps) <= ROUNDING:  # a constant difference, whose t statistic is undefined
        mean = float(gaps.mean())
        return (mean, mean), 0.0 if mean > ROUNDING else 1.0
    test = stats.ttest_rel(worse, better)
    low, high = test.confidence_interval(LEVEL)
    return (float(low), float(high)), float(test.pvalue)


def rank(errors: Sequence[np.ndarray]) -> Ranking:
    """Rank estimators by their errors at each seed. A pair is compared on the seeds both have."""
    found, p_values = [], []
    for a, b in combinations(range(len(errors)), 2):
        seeds = min(len(errors[a]), len(errors[b]))
        gap = float((errors[b][:seeds] - errors[a][:seeds]).mean())
        better, worse = (a, b) if gap >= 0 else (b, a)
        interval, p_value = _paired_test(errors[worse][:seeds], errors[better][:seeds])
        found.append(Difference(better, worse, abs(gap), interval, resolved=False))
        p_values.append(p_value)
    for passed, place in enumerate(np.argsort(p_values)):
        if p_values[place] > (1 - LEVEL) / (len(p_values) - passed):
            break
        found[place] = found[place]._replace(resolved=True)
    ranks = [
        (
            1 + sum(each.resolved and each.worse == i for each in found),
            len(errors) - sum(each.resolved and each.better == i for each in found),
        )
        for i in range(len(errors))
    ]
    return Ranking(found, ranks)
