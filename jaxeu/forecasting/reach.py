"""Which targets further rows like the data's can reach."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from jaxeu.fitting.head import HeadFit
from jaxeu.fitting.support import Support
from jaxeu.forecasting.current_fit import CurrentFit
from jaxeu.forecasting.further_rows import is_replicated
from jaxeu.forecasting.shift import off_support, outside_ranges
from jaxeu.tables.encoding import Points


class Reach(NamedTuple):
    unreached: Bool[np.ndarray, " targets"]  # as their inputs alone show
    beyond: Bool[np.ndarray, " targets"]  # the data, so that the model extrapolates there
    replicated: bool  # whether further rows only repeat the same few inputs
    untested: Bool[np.ndarray, " targets"]  # between such a design's only two levels


def reach(current: CurrentFit, pool: Points | None) -> Reach:
    if isinstance(current.fit, HeadFit):
        return Reach(current.off, current.off, False, np.zeros_like(current.off))
    numeric = current.encoding.numeric
    known, targets = current.data.values[:, numeric], current.points.values[:, numeric]

    def unreached(known: np.ndarray, distance: np.ndarray) -> np.ndarray:
        units = current.units if current.grouped else len(known)
        return off_support(distance, units) | outside_ranges(known, targets, units)

    distance = current.support.distance(current.targets)
    beyond = further = unreached(known, distance)
    if pool is not None:
        known = np.concatenate([known, pool.values[:, numeric]])
        x = np.concatenate([current.fit.x, current.encoding.array(pool)])
        wider = Support(current.rng, current.support.standardise, x)
        distance = np.minimum(distance, wider.distance(current.targets))
        further = unreached(known, distance)
    replicated = is_replicated((pool or current.data).values) and not current.grouped
    between = between_levels(known, targets)
    return Reach(further | (replicated & (distance > 0)), beyond, replicated, replicated & between)


def between_levels(x: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Which lie between the only two values of a column, where no replicate can show curvature."""
    low, high = x.min(0), x.max(0)
    two = ((x == low) | (x == high)).all(0)
    margin = 0.1 * (high - low)
    return (two & (targets > low + margin) & (targets < high - margin)).any(1)
