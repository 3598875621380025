"""Bounds for results that mostly tie, such as success flags, small counts or a capped score.

A few seeds can all miss the rarer outcome, and then no resample shows it. Gaffke's (2005) bound
allows for that: it is a Bayesian bootstrap with one more result, at the end of the range. For the
mean of results that are 0 or 1, it is Clopper and Pearson's interval.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

SURELY_FIXED = 5  # seeds; if no method varies over so many, the seed has no effect


class Span(NamedTuple):
    low: float
    high: float


def spans(methods: Sequence[np.ndarray], sign: int) -> list[Span | None]:
    """The range that each method's results could have, if half of them are one whole number.

    It covers every such method, and any other that also gave that number. ``sign`` has been applied
    to the results.
    """
    results = [each[np.isfinite(each)] for each in methods]
    if np.isin(np.concatenate(results), (0, sign)).all():
        return [Span(min(0, sign), max(0, sign))] * len(methods)
    if len(methods[0]) >= SURELY_FIXED and all(len(np.unique(each)) < 2 for each in results):
        return [None] * len(methods)
    modes = [_tied_value(each) for each in results]

    def span(mode: float) -> Span | None:
        alike = [a for a, its in zip(results, modes, strict=True) if its is not None or mode in a]
        low, high = min(map(np.min, alike)), max(map(np.max, alike))
        return Span(float(low), float(high)) if low < high else None

    return [None if mode is None else span(mode) for mode in modes]


def _tied_value(results: np.ndarray) -> float | None:
    values, counts = np.unique(results, return_counts=True)
    if not len(values) or 2 * counts.max() < len(results) or values[counts.argmax()] % 1:
        return None
    return float(values[counts.argmax()])


def reweighted(
    values: Float[np.ndarray, "seeds strata"], extra: float, cut: float, draws: int
) -> Float[np.ndarray, " draws"]:
    """The mean under random weights, after a share ``cut`` of the weight is trimmed from each end.
    Samples of one shape draw the same weights, which pairs them."""
    seeds, strata = values.shape
    rng, results = np.random.default_rng(0), np.append(values, extra)
    weights = np.c_[
        rng.exponential(size=(draws, seeds)).repeat(strata, 1), rng.exponential(size=draws)
    ]
    order = np.argsort(results)
    ends = (weights[:, order].cumsum(1) / weights.sum(1, keepdims=True)).clip(cut, 1 - cut)
    shares = np.diff(ends, prepend=cut) / (1 - 2 * cut)
    known = np.isfinite(results[order])
    finite = results[order][known]
    means = (shares[:, known] @ finite).clip(finite[0], finite[-1])  # against rounding
    return np.where(shares[:, ~known].sum(1) > 0, np.inf, means)
