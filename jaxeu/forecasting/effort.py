"""An error or an interval against the effort spent, and the effort that a tolerance takes."""

from typing import NamedTuple

import numpy as np


class Need(NamedTuple):
    """Each is None if no count on the curve would do."""

    least: int | None
    likely: tuple[int | None, int | None]
    cost: float | None


class Effort(NamedTuple):
    """``levels`` is the error, or with a tolerance the interval's half-width, after each of
    ``counts`` further measurements. ``low`` and ``high`` are its 80% range."""

    counts: np.ndarray
    costs: np.ndarray
    levels: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def to_reach(self, tolerance: float) -> Need:
        def first(levels: np.ndarray) -> int | None:
            return next(map(int, self.counts[levels <= tolerance]), None)

        cost = next(map(float, self.costs[self.levels <= tolerance]), None)
        return Need(first(self.levels), (first(self.low), first(self.high)), cost)
