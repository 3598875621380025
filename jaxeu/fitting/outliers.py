"""Rows that the others cannot explain, such as a slipped decimal point.

An outlier stays in the fit, with its squared residual added to its noise variance, which nearly
maximises the evidence (Ament et al., 2024, relevance pursuit).
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxeu.fitting.regression import Labels, Regression

LEAST_SCORE = 5.0  # standard deviations from what the other rows predict
GAP = 1.7  # times the next score; a heavy tail has large scores too, but no gap
MOST_SHARE = 0.1  # of the rows
PENALTY = 7.0  # nats of evidence for each outlier: about one row in a thousand is expected to be
SLIP_SCORE, SLIP_PENALTY = 2.8, 2.5  # a slip explains the label's value too, so needs less
DOUBTFUL = 3.5  # a score that earns a trial, since outliers widen the noise and so hide
FENCE = 2.0  # times the span of the middle four fifths of the labels
MAX_ROUNDS = 5


class Robust(NamedTuple):
    regression: Regression
    raised: Float[np.ndarray, " n"]  # the variance added to each row; 0 but for outliers

    @property
    def merit(self) -> float:
        penalties = np.where(self.slipped, SLIP_PENALTY, PENALTY)
        return self.regression.evidence - penalties[self.raised > 0].sum()

    @property
    def residuals(self) -> Float[np.ndarray, " n"]:
        """Each label, less what the other rows predict."""
        return self.regression.alpha / self.regression.precision

    @property
    def variances(self) -> Float[np.ndarray, " n"]:
        """Of those residuals, were no row an outlier."""
        whole = 1 / self.regression.precision
        return np.maximum(whole - self.raised, 1e-12 * whole)

    @property
    def slipped(self) -> Bool[np.ndarray, " n"]:
        """Labels below all the others that would fit if they were ten times as large. Such a slip
        of the decimal point costs no more than the label's size, so seldom stands out."""
        y, stds = self.regression.labels.y, self.variances**0.5
        cured = (self.residuals < -SLIP_SCORE * stds) & (abs(self.residuals + 9 * y) < 2.5 * stds)
        return cured & (y > 0) & (y < y[~cured & (self.raised == 0)].min(initial=np.inf))


def stand_out(scores: Float[np.ndarray, " n"]) -> Bool[np.ndarray, " n"]:
    """The largest few, if they are large and stand well clear of the rest.

    >>> np.flatnonzero(stand_out(np.r_[40, 9, 2.5, np.ones(27)])).tolist()
    [0, 1]
    """
    top = np.sort(scores)[::-1][: max(1, int(MOST_SHARE * len(scores))) + 1]
    clear = (top[:-1] > LEAST_SCORE) & (top[:-1] > GAP * top[1:])
    return scores >= top[:-1][clear].min(initial=np.inf)


def without_outliers(plain: Regression) -> Robust:
    """Doubtful rows are all set aside, and those that the rest then explain come back."""
    labels = plain.labels
    best = Robust(plain, np.zeros(len(labels.y)))
    low, middle, high = np.quantile(labels.y, [0.1, 0.5, 0.9])
    far = (abs(labels.y - middle) > FENCE * (high - low)) & (high > low)
    suspects = far | best.slipped | (abs(best.residuals) > DOUBTFUL * best.variances**0.5)
    residuals = np.where(far, labels.y - middle, best.residuals)
    for attempt in range(MAX_ROUNDS):
        if not suspects.any() or not np.ptp(labels.y[~suspects]):
            break
        trial = _raised(labels, suspects * residuals**2)
        residuals, last = trial.residuals, suspects
        suspects = stand_out(abs(residuals) / trial.variances**0.5) | trial.slipped
        if attempt and (suspects == last).all():
            return max(best, trial, key=lambda each: each.merit)
    return best


def _raised(labels: Labels, raised: np.ndarray) -> Robust:
    changed = labels.with_noise(added_noise=labels.inputs.added_noise + raised)
    others = labels.y[raised == 0]
    changed = changed._replace(centre=others.mean(), unit=others.std())
    return Robust(Regression.of(changed), raised)
