"""Splits a curve of uncertainty against data into the part that falls and the part that stays."""

import math
from typing import NamedTuple

import numpy as np

from jaxeu.core.base import checks
from jaxeu.core.base.checks import Numbers

LEAST_POINTS, MOST_POINTS = 6, 10**6
LEAST_SPAN = 8  # the largest size over the smallest positive one
FITTED_POINTS = 32
MISFIT = 0.01  # no real curve follows the law more closely than this share of its height
WIDEST = 0.1  # of the start; a wider interval tells too little


class Plateau(NamedTuple):
    """In the curve's units: ``start = learnable + intractable``."""

    start: float
    learnable: float
    intractable: float
    interval: tuple[float, float]  # 95%, for ``intractable``
    conclusive: bool

    def __str__(self) -> str:
        ends = f"from {self.interval[0]:.3g} to {self.interval[1]:.3g}"
        if not self.conclusive:
            return f"The curve is too short to tell: the plateau may be anywhere {ends}."
        return (
            f"Of {self.start:.3g}, {self.learnable:.3g} is learnable and {self.intractable:.3g} "
            f"is a plateau ({ends})."
        )


def plateau(sizes: Numbers, curve: Numbers) -> Plateau:
    """Where a curve of uncertainty is heading as the data grow. It cannot be traced.

    The later half of the curve is fitted by plateau + a (1 + size / onset)^−b, with b from ¼ to 32.
    The interval holds every plateau that fits about as well as the best. A curve that shows no fall
    counts as all plateau, though no finite curve can rule out a fall that has yet to begin.

    Args:
        sizes: rising amounts of data.
        curve: ``[sizes]``, or ``[runs, sizes]``, whose spread then widens the interval. Its floor
            is taken to be zero or more, so give an excess log loss, not a differential entropy.

    >>> sizes = 2.0 ** np.arange(12)
    >>> split = plateau(sizes, 0.5 + 2 / sizes)
    >>> print(f"{split.learnable:.1f} {split.intractable:.1f}", split.conclusive)
    2.0 0.5 True
    """
    n, runs = _checked(sizes, curve)
    mean = runs.mean(0)
    start, positive = max(float(mean[0]), 0), n[n > 0]
    if len(n) < LEAST_POINTS or n[-1] < LEAST_SPAN * positive[0]:
        last = min(max(float(mean[-1]), 0), start)
        return Plateau(start, start - last, last, (0.0, last), False)
    if mean.max() <= 0:
        return Plateau(0.0, 0.0, 0.0, (0.0, 0.0), True)

    late = min(len(n) - LEAST_POINTS, int(np.searchsorted(n, math.sqrt(positive[0] * n[-1]))))
    bins = np.array_split(np.arange(late, len(n)), min(FITTED_POINTS, len(n) - late))
    n, runs = (np.stack([a[..., each].mean(-1) for each in bins], -1) for a in (n, runs))
    height = abs(runs.mean(0)) + 1e-3 * abs(mean).max()
    error = np.zeros(len(n))
    # A run that ends high lies high throughout: that moves the plateau, but not the curve's shape.
    shift = 0.0
    if (count := len(runs)) > 1:
        shares = runs / height
        shares -= shares.mean(1, keepdims=True)
        error = height * np.sqrt(shares.var(0, ddof=1).mean() / count)
        shift = _student(count - 1) * runs[:, -1].std(ddof=1) / math.sqrt(count)
    best, low, high = _profile(n / n[-1], runs.mean(0), np.hypot(error, MISFIT * height))
    conclusive = high - low <= WIDEST * max(start, high)
    low, high = max(low - shift, 0), high + shift
    return Plateau(start, start - best, best, (float(low), float(high)), bool(conclusive))


def _checked(sizes: Numbers, curve: Numbers) -> tuple[np.ndarray, np.ndarray]:
    n, runs = checks.finite(sizes, "sizes"), np.atleast_2d(checks.finite(curve, "curve"))
    if n.ndim != 1 or runs.shape[1:] != n.shape or not runs.size or len(n) > MOST_POINTS:
        raise ValueError(
            f"sizes and curve need shapes [sizes] and [sizes] or [runs, sizes], with 1 to "
            f"{MOST_POINTS:,} sizes, but have {n.shape} and {np.shape(curve)}"
        )
    if n[0] < 0 or (np.diff(n) <= 0).any():
        raise ValueError("sizes must rise from 0 or more, without repeats; sort them and the curve")
    return n, runs


def _profile(n: np.ndarray, y: np.ndarray, error: np.ndarray) -> tuple[float, float, float]:
    """The best plateau, and the least and greatest that an F-test does not reject."""
    onsets, powers = np.meshgrid(np.geomspace(1e-4, 1e3, 36), np.geomspace(0.25, 32, 141))
    onsets, powers = onsets.reshape(-1, 1), powers.reshape(-1, 1)
    shapes = ((onsets + n) / (onsets + n[0])) ** -powers / error
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True)
    levels = max(y.max(), 0) * np.linspace(0, 1, 1001) ** 2
    gaps = (y - levels[:, None]) / error
    misfits = (gaps**2).sum(1, keepdims=True) - np.maximum(gaps @ shapes.T, 0) ** 2
    spare = len(n) - 3
    allowed = misfits.min() + max(1.96**2, _student(spare) ** 2 * misfits.min() / spare)
    if (flat := (gaps**2).sum(1)).min() <= allowed:
        misfits = flat[:, None]
    fitting = levels[misfits.min(1) <= allowed]
    return float(levels[misfits.min(1).argmin()]), fitting[0], fitting[-1]


def _student(freedom: int) -> float:
    """The 97.5% point of Student's t, to within 2%."""
    return 1.96 + 2.4 / freedom + 2.2 / freedom**2 + 6.1 / freedom**3.5
