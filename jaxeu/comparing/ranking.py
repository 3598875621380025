"""Which of several methods is better, and which such claims the seeds support.

Every method meets the same seeds, so they are compared by paired tests. Ranks rest on all the pairs
at once, so those tests are corrected by Holm's (1979) method. ``compare`` and ``audit`` both rank
so.
"""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import stats

from jaxeu.comparing.estimates import TAIL, Gap, Sample, difference, gap

POWER = 0.8  # the probability with which more seeds are to settle a tie


class Difference(NamedTuple):
    """A comparison of two methods. ``better`` and ``worse`` index the list given to ``rank``."""

    better: int
    worse: int
    mean: float  # the worse method's statistic minus the better one's
    interval: tuple[float, float] | None  # not corrected for other pairs; None with one seed
    resolved: bool  # whether the difference is significant after Holm's correction


class Ranking(NamedTuple):
    differences: list[Difference]
    ranks: list[tuple[int, int]]  # the best and the worst rank that each method could hold
    more_seeds: list[float]  # to part each from the best one that it ties with; NaN if none


def rank(samples: Sequence[Sample]) -> Ranking:
    """A pair is compared on the seeds that both have."""
    found, gaps = [], []
    for a, b in combinations(range(len(samples)), 2):
        seeds = min(samples[a].seeds, samples[b].seeds)
        shared = {i: samples[i].first(seeds) for i in (a, b)}
        better, worse = (a, b) if shared[a].estimate <= shared[b].estimate else (b, a)
        size, low, high = difference(shared[worse], shared[better])
        found.append(Difference(better, worse, size, (low, high) if seeds > 1 else None, False))
        gaps.append(gap(shared[worse], shared[better]))
    p_values, level = [each.p_value for each in gaps], 0.0
    for passed, place in enumerate(np.argsort(p_values)):
        if p_values[place] > (level := 2 * TAIL / (len(p_values) - passed)):
            break
        found[place] = found[place]._replace(resolved=True)
    beaten_by, beats = np.zeros((2, len(samples)), int)
    needed = np.full(len(samples), np.nan)
    for each, seen in sorted(zip(found, gaps, strict=True), key=lambda pair: pair[0].mean):
        beaten_by[each.worse] += each.resolved
        beats[each.better] += each.resolved
        if not each.resolved:
            needed[each.worse] = _more_seeds(seen, level)
    ranks = zip((1 + beaten_by).tolist(), (len(samples) - beats).tolist(), strict=True)
    return Ranking(found, list(ranks), needed.tolist())


def _more_seeds(seen: Gap, level: float) -> float:
    """If the true gap is the one that was seen. The last term is Guenther's (1981), for a t test.
    Where only a few wild seeds hold the tie, as many again usually put them out of reach."""
    if not seen.size > 0:
        return math.inf
    if seen.error == math.inf:
        return seen.seeds
    critical, power = stats.norm.isf(level / 2), stats.norm.ppf(POWER)
    spread = (critical + power) * seen.error / seen.size
    more = np.ceil(seen.seeds * spread * spread + critical**2 / 2) - seen.seeds
    return more if 0 < more < math.inf else seen.seeds
