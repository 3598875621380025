"""Tests of whether targets lie beyond a sample by more than chance allows."""

import numpy as np
from jaxtyping import Bool, Float
from scipy.stats import betabinom

STRAYS = 4  # over the rows, about the share of their own population that is off their support
FAR = 1.0  # standard deviations off the support; more rows seldom widen it by as much
SIGNIFICANCE = 0.01


def off_support(distance: Float[np.ndarray, " q"], rows: int) -> Bool[np.ndarray, " q"]:
    """Some of any population lies just off a sample's support, and more rows do reach those.

    Conformal p-values that share their calibration rows fall under a threshold a beta-binomial
    number of times (Bates et al., 2023). If more targets than that are off, they all count.

    >>> few, many = np.r_[0.3, 2, np.zeros(98)], np.r_[np.full(40, 0.3), np.zeros(60)]
    >>> int(off_support(few, 60).sum()), int(off_support(many, 60).sum())
    (1, 40)
    """
    off = distance > 0
    shifted = betabinom.sf(off.sum() - 1, len(off), STRAYS, rows) < SIGNIFICANCE
    return off if shifted else distance >= FAR


def outside_ranges(x: np.ndarray, targets: np.ndarray, rows: int) -> Bool[np.ndarray, " targets"]:
    """The targets past an end of a column's range, however slightly, if more are past that end than
    chance allows. This is the exceedance test (Gumbel and von Schelling, 1950).

    >>> x = np.linspace(0, 1, 60)[:, None]
    >>> int(outside_ranges(x, x + 0.02, 60).sum()), int(outside_ranges(x, x / 99 + 1, 60).sum())
    (0, 59)
    """
    past = np.c_[targets < x.min(0), targets > x.max(0)]
    p_values = betabinom.sf(past.sum(0) - 1, len(targets), 1, rows)
    return past[:, p_values * len(p_values) < SIGNIFICANCE].any(1)
