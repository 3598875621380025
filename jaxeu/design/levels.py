"""Settings that were meant to be a few levels, but were logged as they came out: 1.996 for 2."""

import numpy as np
import pandas as pd

from jaxeu.tables.wording import rounded

MOST_LEVELS = 12
TIGHT = 4.0  # the least gap between levels, over the widest level
LEAST_ROWS = 3  # a level, on average


def set_levels(values: np.ndarray) -> np.ndarray | None:
    """The roundest number within each tight cluster of values, if they all lie in a few.

    >>> set_levels(np.array([0.49, 0.51, 0.506, 1.003, 0.99, 1.01, 1.52, 1.49, 1.51])).tolist()
    [0.5, 1.0, 1.5]
    """
    ordered = np.sort(values)
    gaps = np.diff(ordered)
    widest = np.argsort(-gaps, kind="stable")
    for count in range(min(MOST_LEVELS, len(values) // LEAST_ROWS), 1, -1):
        clusters = np.split(ordered, np.sort(widest[: count - 1]) + 1)
        jitter = max(map(np.ptp, clusters))
        apart = gaps[widest[count - 2]] > TIGHT * jitter and min(map(len, clusters)) > 1
        if apart and sum(np.ptp(each) > 0 for each in clusters) > count / 2:
            return np.array([_roundest(each, jitter / 2) for each in clusters])
    return None


def as_set(values: pd.Series) -> pd.Series:
    """Each at its level, if they have levels."""
    if (levels := set_levels(values.to_numpy(float))) is None:
        return values
    return pd.Series(levels[nearest_level(levels, values)], values.index)


def nearest_level(levels: np.ndarray, values: np.ndarray | pd.Series) -> np.ndarray:
    """Its position among the rising ``levels``, for each value."""
    return np.searchsorted((levels[1:] + levels[:-1]) / 2, values)


def _roundest(values: np.ndarray, slack: float) -> float:
    middle = float(np.median(values))
    trials = [0.0, *(rounded(middle, figures) for figures in range(1, 18))]
    return next(each for each in trials if abs(each - middle) <= slack)
