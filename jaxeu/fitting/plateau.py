"""Splits a curve of uncertainty against data into the part that falls and the part that stays.

The method is a profile-likelihood interval for the asymptote of a shifted power law.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.special import ndtri, stdtrit

from jaxeu.core.base import checks
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.printing import labelled_fields

UPPER = 0.975  # the quantile at the upper end of a 95% interval
LEAST_POINTS, MOST_POINTS = 6, 10**6
LEAST_SPAN = 8  # the least ratio of the largest size to the smallest positive one
FITTED_POINTS = 32  # a longer curve is averaged in this many bins
POOLED = 5  # neighbouring points that share one estimate of their variance
MISFIT = 0.005  # no real curve follows a power law more closely than this fraction of its height
SEEN_FALL = 1.25  # the fitted stretch starts at least this many times as high as it ends
RISE = 0.02  # the fraction of its height that a curve may rise by, beyond sampling error
BELOW = 0.05  # the fraction of its height that noise may take a curve below zero
POWERS = np.geomspace(0.05, 32, 161)
WIDEST = 0.1  # an interval wider than this fraction of the curve's start is not conclusive


class Plateau(NamedTuple):
    """The result of ``plateau``, in the curve's units: ``start = learnable + intractable``."""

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
    """Estimate the level at which a learning curve flattens out, with a 95% confidence interval.

    The curve's tail is fitted by weighted least squares to the shifted power law plateau + a (1 +
    size / onset)^−b, with b from 0.05 to 32, and to the same power of log size. The tail is the
    later half of the curve on a log scale, extended back until the curve falls by a fifth along it.
    The interval is a profile-likelihood interval: it holds every plateau that an F-test does not
    reject. This is NumPy code, so it cannot be called under ``jit``.

    A flat curve is reported as all plateau, although no finite curve can rule out a fall that has
    not yet begun. The result is not conclusive if the curve rises, ends well below zero, has fewer
    than 6 points, spans less than a factor of 8 in size, or leaves an interval wider than a tenth
    of its first value.

    Args:
        sizes: the amounts of data, ``[sizes]``, strictly increasing from 0 or more.
        curve: the uncertainty or loss at each size, ``[sizes]``; or ``[runs, sizes]`` for repeated
            runs, whose spread widens the interval. The plateau is assumed to be zero or more, so
            give an excess log loss, not a differential entropy.

    Returns:
        A named tuple in the curve's units. ``start`` is the curve's first value, ``intractable`` is
        the plateau, ``learnable`` is their difference, ``interval`` is the plateau's 95% interval,
        and ``conclusive`` says whether to rely on the split. Printing it gives a sentence.

    Raises:
        ValueError: if a value is not finite, the shapes disagree, or ``sizes`` does not increase.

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
        shift = stdtrit(count - 1, UPPER) * runs[:, -1].std(ddof=1) / math.sqrt(count)
    best, low, high = _profile(n, runs.mean(0), np.hypot(error, MISFIT * height), positive[0])
    low, high = max(low - shift, 0), high + shift
    conclusive = high - low <= WIDEST * max(start, high)
    return Plateau(start, start - best, best, (float(low), float(high)), bool(conclusive))


def _ends_below_zero(runs: np.ndarray) -> bool:
    end = runs[:, -max(1, runs.shape[1] // 8) :]
    error = end.std() / math.sqrt(end.size)
    return bool(end.mean() < -(3 * error + BELOW * abs(runs.mean(0)).max()))


def _pooled_variance(shares: np.ndarray) -> np.ndarray:
    """A moving average of the variance between runs, since early points are often noisier."""
    average = uniform_filter1d(shares.var(0, ddof=1), POOLED, mode="mirror")
    return average.clip(0)  # the filter's running sum can round to just below zero


def _rises(runs: np.ndarray, half: int) -> bool:
    """Whether the curve's end lies above its start, or above any stretch from point ``half`` on, by
    more than its noise explains. An earlier dip is no rise."""
    points = runs.shape[1]
    edges = np.unique(np.geomspace(1, points, 16).round().astype(int))[:-1]
    stretches = [s for s in np.split(np.arange(points), edges) if s[0] == 0 or s[-1] >= half]
    means = np.stack([runs[:, each].mean(1) for each in stretches], 1)
    rises = means[:, -1:] - means
    if (count := len(runs)) > 1:
        margin = 2 * stdtrit(count - 1, UPPER) * rises.std(0, ddof=1) / math.sqrt(count)
    else:
        # One run's noise is estimated from its second differences, whose std is √6 times as large.
        unit_median = math.sqrt(6) * ndtri(0.75)
        noise = np.median(abs(np.diff(runs[0], 2))) / unit_median if points > 4 else 0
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

    ``first`` is the whole curve's first positive size, from which the logarithmic decays start.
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
    allowed = misfits.min() + max(
        ndtri(UPPER) ** 2, stdtrit(spare, UPPER) ** 2 * misfits.min() / spare
    )
    if (flat := (gaps**2).sum(1)).min() <= allowed:
        misfits = flat[:, None]
    fitting = levels[misfits.min(1) <= allowed]
    return float(levels[misfits.min(1).argmin()]), fitting[0], fitting[-1]
