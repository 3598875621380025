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


class Difference(NamedTuple):
    """The error of the worse less that of the better, which are places in the given list."""

    better: int
    worse: int
    mean: float
    interval: tuple[float, float] | None  # for this pair alone; None with one seed
    resolved: bool


class Ranking(NamedTuple):
    differences: list[Difference]
    ranks: list[tuple[int, int]]  # the best and the worst that each could hold


def rank(errors: Sequence[np.ndarray]) -> Ranking:
    """From each estimator's error by seed. A pair is compared on the seeds that both have."""
    found, chances = [], []
    for a, b in combinations(range(len(errors)), 2):
        seeds = min(len(errors[a]), len(errors[b]))
        gaps = errors[b][:seeds] - errors[a][:seeds]
        mean, interval, chance = abs(float(gaps.mean())), None, 1.0
        if seeds > 1:
            error, law = float(stats.sem(gaps)), stats.t(seeds - 1)
            reach = error * float(law.ppf((1 + LEVEL) / 2))
            interval, chance = (mean - reach, mean + reach), 2 * law.sf(mean / (error + 1e-12))
        found.append(Difference(*((a, b) if gaps.mean() >= 0 else (b, a)), mean, interval, False))
        chances.append(chance)
    for passed, place in enumerate(np.argsort(chances)):
        if chances[place] > (1 - LEVEL) / (len(chances) - passed):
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
