"""Labels that are only known to lie below or above a limit, as in a Tobit model.

Expectation propagation (Minka, 2001; for this case, Groot and Lucas, 2012) replaces each by a
normal pseudo-label with a variance of its own. The rest of the fit then treats it as a noisy row.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import log_ndtr, ndtri_exp

from jaxeu.fitting.inputs import local_noise
from jaxeu.fitting.outliers import without_outliers
from jaxeu.fitting.regression import Labels, Regression

MAX_SWEEPS, DAMPING = 40, 0.5
SETTLED = 0.01  # a change in a row's predicted mean, in standard deviations
LEAST_WEIGHT = 1e-6  # of a pseudo-label, beside what the other rows say of its row


class Sites(NamedTuple):
    """For every row. One that is not censored has its own label, and a variance of 0."""

    labels: Float[np.ndarray, " n"]
    variances: Float[np.ndarray, " n"]
    imputed: Float[np.ndarray, " n"]  # a draw from beyond the limit, given the other rows


def fit_sites(
    rng: np.random.Generator, given: Labels, tried: np.ndarray, sides: np.ndarray
) -> Sites:
    """A label of ``given`` is a limit where ``sides`` is -1 (the truth is below it) or 1 (above).
    Only the rows ``tried`` inform each other's pseudo-labels."""
    censored = sides != 0
    y, variances = given.y.copy(), censored * given.unit**2 / 4
    if not censored.any():
        return Sites(y, variances, y)

    def regress(added: np.ndarray, start: np.ndarray | None) -> Regression:
        noise = given.inputs.added_noise + added
        return Regression.of(given._replace(y=y).with_noise(added_noise=noise).take(tried), start)

    robust, raised = without_outliers(regress(variances, None)), np.zeros(len(y))
    raised[tried] = robust.raised * ~censored[tried]
    regression, last = robust.regression, np.full(len(y), np.inf)
    for _ in range(MAX_SWEEPS):
        regression = regress(variances + raised, regression.mode.logs)
        mean, std = _cavities(regression, given, tried, variances)
        label, variance = _site(mean, std, given.y, sides)
        old, new = DAMPING / variances[censored], (1 - DAMPING) / variance[censored]
        y[censored] = (old * y[censored] + new * label[censored]) / (old + new)
        variances[censored] = 1 / (old + new)
        if (abs(mean - last) / std)[censored].max() < SETTLED:
            break
        last = mean
    beyond = log_ndtr(sides * (mean - given.y) / std)
    draws = mean - sides * std * ndtri_exp(beyond - rng.exponential(size=len(y)))
    return Sites(y, variances, np.where(censored, draws, y))


def _cavities(
    regression: Regression, given: Labels, tried: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation of each row's label, given the other rows."""
    noise = local_noise(regression.noise, given.inputs)
    function = np.maximum(1 / regression.precision - variances[tried] - noise[tried], 0)
    mean, variance = np.zeros(len(noise)), noise + np.median(function)
    if len(tried) < len(noise):
        mean = regression.predict(given.inputs)
    mean[tried] = regression.labels.y - regression.alpha / regression.precision
    variance[tried] = noise[tried] + function
    return mean, variance**0.5


def _site(
    mean: np.ndarray, std: np.ndarray, limits: np.ndarray, sides: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The normal label, and its variance, that give the moments of the truncated distribution."""
    score = sides * (mean - limits) / std
    mills = np.exp(-(score**2) / 2 - log_ndtr(score)) / np.sqrt(2 * np.pi)
    weight = np.clip(mills * (mills + score), LEAST_WEIGHT, 1 - LEAST_WEIGHT)
    return mean + sides * std * mills / weight, std**2 * (1 - weight) / weight
