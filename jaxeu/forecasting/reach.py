"""Which targets further rows like the data's can reach."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.stats import betabinom

from jaxeu.fitting.support import Support
from jaxeu.forecasting.current_fit import CurrentFit
from jaxeu.forecasting.further_rows import is_replicated
from jaxeu.tables.encoding import Points

STRAYS = 4  # over the rows, about the share of their own population that is off their support
FAR = 1.0  # standard deviations off the support; more rows seldom widen it by as much
SIGNIFICANCE = 0.01


class Reach(NamedTuple):
    unreached: Bool[np.ndarray, " targets"]  # as their inputs alone show
    replicated: bool  # whether further rows only repeat the same few inputs
    untested: Bool[np.ndarray, " targets"]  # between such a design's only two levels


def reach(current: CurrentFit, pool: Points | None) -> Reach:
    known, distance = current.data.values, current.distance
    replicated = is_replicated((pool or current.data).values) and not current.grouped
    if pool is not None:
        known = np.concatenate([known, pool.values])
        x = np.concatenate([current.fit.x, current.encoding.array(pool)])
        wider = Support(current.rng, current.fit.support.standardise, x)
        distance = np.minimum(distance, wider.distance(current.targets))
    units = len(np.unique(current.data.groups)) if current.grouped else len(known)
    between = between_levels(known, current.points.values, current.encoding.categorical)
    unreached = out_of_reach(distance, units) | (replicated & (distance > 0))
    return Reach(unreached, replicated, replicated & between)


def out_of_reach(distance: Float[np.ndarray, " q"], rows: int) -> Bool[np.ndarray, " q"]:
    """Some of any population lies just off a sample's support, and more rows do reach those.

    Conformal p-values that share their calibration rows fall under a threshold a beta-binomial
    number of times (Bates et al., 2023). If more targets than that are off, they all count.

    >>> few, many = np.r_[0.3, 2, np.zeros(98)], np.r_[np.full(40, 0.3), np.zeros(60)]
    >>> int(out_of_reach(few, 60).sum()), int(out_of_reach(many, 60).sum())
    (1, 40)
    """
    off = distance > 0
    shifted = betabinom.sf(off.sum() - 1, len(off), STRAYS, rows) < SIGNIFICANCE
    return off if shifted else distance >= FAR


def between_levels(x: np.ndarray, targets: np.ndarray, categorical: list[int]) -> np.ndarray:
    """Which lie between the only two values of a column, where no replicate can show curvature."""
    low, high = x.min(0), x.max(0)
    two = ((x == low) | (x == high)).all(0)
    two[categorical] = False
    margin = 0.1 * (high - low)
    return (two & (targets > low + margin) & (targets < high - margin)).any(1)
