"""Splits a curve of uncertainty against data into the part that falls and the part that stays.

It is a profile-likelihood interval for the asymptote of a shifted power law.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxeu.core.base import checks
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.printing import labelled_fields

LEAST_POINTS, MOST_POINTS = 6, 10**6
LEAST_SPAN = 8  # the largest size over the smallest positive one
FITTED_POINTS = 32
POOLED = 5  # points that share an estimate of their variance
MISFIT = 0.005  # no real curve follows the law more closely than this share of its height
SEEN_FALL = 1.25
RISE = 0.02  # of the curve's height, beyond sampling error
BELOW = 0.05  # of that height; noise can take a curve a little under zero
POWERS = np.geomspace(0.05, 32, 161)
WIDEST = 0.1  # of the start; a wider interval tells too little


class Plateau(NamedTuple):
    """In the curve's units: ``start = learnable + intractable``."""

    start: float
    learnable: float
    intractable: float
    interval: tuple[float, float]  # 95%, for ``intractable``
    conclusive: bool

    def __repr__(self) -> str:
        return labelled_fields(self)

    def __str__(self) -> str:
        if self.interval[1] == math.inf:
            return f"The curve rises, to {self.intractable:.3g}, so it has no plateau to fall to."
        if self.interval[0] == -math.inf:
            return "The curve falls below zero, so its floor is unknown; give the excess over one."
        ends = f"from {self.interval[0]:.3g} to {self.interval[1]:.3g}"
        if not self.conclusive:
            return f"The curve is too short to tell: the plateau may be anywhere {ends}."
        return (
            f"Of {self.start:.3g}, {self.learnable:.3g} is learnable and {self.intractable:.3g} "
            f"is a plateau ({ends})."
        )


def plateau(sizes: Numbers, curve: Numbers) -> Plateau:
    """Where a curve of uncertainty is heading as the data grow. It cannot be traced.

    The later half of the curve, or as much as holds a fall of a fifth, is fitted by plateau + a (1
    + size / onset)^−b, with b from 0.05 to 32, or by the same power of a logarithm. The interval
    holds every plateau that fits about as well as the best. A curve that shows no fall counts as
    all plateau, though no finite curve can rule out a fall that has yet to begin. One that rises is
    not conclusive, and its interval has no upper end.

    Args:
        sizes: rising amounts of data.
        curve: ``[sizes]``, or ``[runs, sizes]``, whose spread then widens the interval. Its floor
            is taken to be zero or more, so give an excess log loss, not a differential entropy.
            One that ends well below zero is not conclusive.

    >>> sizes = 2.0 ** np.arange(12)
    >>> split = plateau(sizes, 0.5 + 2 / sizes)
    >>> print(f"{split.learnable:.1f} {split.intractable:.1f}", split.conclusive)
    2.0 0.5 True
    """
    n, runs = _checked(sizes, curve)
    mean = runs.mean(0)
    start, positive = max(float(mean[0]), 0), n[n > 0]
    half = int(np.searchsorted(n, math.sqrt(positive[0] * n[-1]))) if positive.size else 0
    if _rises(runs, half):
        return Plateau(start, start - float(mean[-1]), float(mean[-1]), (0.0, math.inf), False)
    if _ends_below_zero(runs):
        first, last = float(mean[0]), float(mean[-1])
        return Plateau(first, first - last, last, (-math.inf, last), False)
    if len(n) < LEAST_POINTS or n[-1] < LEAST_SPAN * positive[0]:
        last = min(max(float(mean[-1]), 0), start)
        return Plateau(start, start - last, last, (0.0, last), False)
    if mean.max() <= 0:
        return Plateau(0.0, 0.0, 0.0, (0.0, 0.0), True)

    late = min(len(n) - LEAST_POINTS, half)
    # A tail that barely falls could be the start of any slow decay, so reach back to a real fall.
    late = min(late, np.flatnonzero(mean >= SEEN_FALL * mean[-1]).max(initial=0))
    bins = np.array_split(np.arange(late, len(n)), min(FITTED_POINTS, len(n) - late))
    n, runs = (np.stack([a[..., each].mean(-1) for each in bins], -1) for a in (n, runs))
    height = abs(runs.mean(0)) + 1e-3 * abs(mean).max()
    error = np.zeros(len(n))
    # A run that ends high lies high throughout: that moves the plateau, but not the curve's shape.
    shift = 0.0
    if (count := len(runs)) > 1:
        shares = runs / height
        shares -= np.average(shares, 1, 1 / (_pooled_variance(shares) + MISFIT**2), keepdims=True)
        error = height * np.sqrt(_pooled_variance(shares) / count)
        shift = _student(count - 1) * runs[:, -1].std(ddof=1) / math.sqrt(count)
    best, low, high = _profile(n, runs.mean(0), np.hypot(error, MISFIT * height), positive[0])
    low, high = max(low - shift, 0), high + shift
    conclusive = high - low <= WIDEST * max(start, high)
    return Plateau(start, start - best, best, (float(low), float(high)), bool(conclusive))


def _ends_below_zero(runs: np.ndarray) -> bool:
    end = runs[:, -max(1, runs.shape[1] // 8) :]
    error = end.std() / math.sqrt(end.size)
    return bool(end.mean() < -(3 * error + BELOW * abs(runs.mean(0)).max()))


def _pooled_variance(shares: np.ndarray) -> np.ndarray:
    """Between the runs, at each point and its neighbours: early points are often the noisier."""
    padded = np.pad(shares.var(0, ddof=1), POOLED // 2, "reflect")
    return np.convolve(padded, np.ones(POOLED) / POOLED, "valid")


def _rises(runs: np.ndarray, half: int) -> bool:
    """Whether the curve's end lies above its start, or above any stretch from point ``half`` on, by
    more than its noise explains. An earlier dip is no rise."""
    points = runs.shape[1]
    edges = np.unique(np.geomspace(1, points, 16).round().astype(int))[:-1]
    stretches = [s for s in np.split(np.arange(points), edges) if s[0] == 0 or s[-1] >= half]
    means = np.stack([runs[:, each].mean(1) for each in stretches], 1)
    rises = means[:, -1:] - means
    if (count := len(runs)) > 1:
        margin = 2 * _student(count - 1) * rises.std(0, ddof=1) / math.sqrt(count)
    else:  # its roughness stands for its noise
        noise = np.median(abs(np.diff(runs[0], 2))) / 1.65 if points > 4 else 0
        lengths = np.array([len(each) for each in stretches])
        margin = 5 * noise * np.sqrt(1 / lengths + 1 / lengths[-1])
    return bool((rises.mean(0) > margin + RISE * abs(means.mean(0)[[0, -1]]).max()).any())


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


def _profile(n: np.ndarray, y: np.ndarray, error: np.ndarray, first: float) -> tuple[float, ...]:
    """The best plateau, and the least and greatest that an F-test does not reject.

    Logarithms count from the whole curve's ``first`` positive size, or earlier.
    """
    sizes = 1 + n / (n[-1] * np.geomspace(1e-4, 1e3, 36)[:, None])
    logs = np.log(np.maximum(n, first) / first) + np.geomspace(0.3, 10, 16)[:, None]
    bases = np.log(np.vstack([sizes, logs]))
    bases -= bases[:, :1]
    # Beside the grid, each base gets the power that would take the curve to zero.
    to_zero = np.log(y[0] / y[-1]) / bases[:, -1] if y[0] > y[-1] > 0 else np.ones(len(bases))
    powers = np.c_[np.tile(POWERS, (len(bases), 1)), to_zero.clip(POWERS[0] / 5, POWERS[-1])]
    shapes = np.exp(-powers[..., None] * bases[:, None]).reshape(-1, len(n)) / error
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
