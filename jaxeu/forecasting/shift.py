"""Tests of whether targets lie beyond a sample by more than chance allows."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.stats import betabinom, ks_2samp
from sklearn.neighbors import NearestNeighbors

STRAYS = 4  # over the rows, about the share of their own population that is off their support
FAR = 1.0  # standard deviations off the support; more rows seldom widen it by as much
SIGNIFICANCE = 0.01
# Reviews from another site lie up to 1.3 times as far from a head's rows as those lie from each
# other, and the head is as sure of them. Digits of a new class lie farther, or it is less sure of
# them than of most held-out rows.
UNLIKE, MOST_ROWS = 1.4, 0.8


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


class Shift(NamedTuple):
    far: Bool[np.ndarray, " targets"]  # farther from the rows than chance allows
    unfamiliar: Bool[np.ndarray, " targets"]  # of a kind that the rows lack, such as a new class


def embedding_shift(
    x: np.ndarray, targets: np.ndarray, usual_losses: np.ndarray, losses: np.ndarray, classes: bool
) -> Shift:
    """A Kolmogorov-Smirnov test says whether the targets lie farther from the rows than those lie
    from each other. A head often carries over to such a new domain, so the far targets are
    unfamiliar only if they are much farther, or have larger expected ``losses`` than held-out rows.
    """
    neighbours = NearestNeighbors(n_neighbors=1).fit(x)
    usual, distance = neighbours.kneighbors()[0][:, 0], neighbours.kneighbors(targets)[0][:, 0]
    if ks_2samp(distance, usual, alternative="less").pvalue >= SIGNIFICANCE:
        return Shift(*np.zeros((2, len(targets)), bool))
    far = _excess(distance, usual)
    # A squared error grows a little with any distance, so its rank would say nothing more.
    high = np.quantile(usual_losses, MOST_ROWS) if classes else UNLIKE * usual_losses.mean()
    if np.median(losses[far]) > high:
        return Shift(far, max(far, _excess(losses, usual_losses), key=np.sum))
    return Shift(far, far & (np.median(distance[far]) >= UNLIKE * np.median(usual)))


def _excess(scores: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """The largest scores, in the share by which their conformal p-values are small more often than
    uniform ones would be (Storey, 2002)."""
    levels = np.linspace(0, 0.5, 51)
    larger = (scores > np.quantile(usual, 1 - levels)[:, None]).mean(1)
    share = ((larger - levels) / (1 - levels)).max()
    return scores >= np.quantile(scores, 1 - max(share, 0))
