"""The real error that a model is expected to make, today and after further rows, with ranges.

The model's own expected loss is one estimate of its error, and cross-validation is another. The
constants here were settled on half of the backtest's tables: see docs/diagnose-method.md.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from jaxeu.fitting.result import NormalFit
from jaxeu.forecasting.current_fit import CurrentFit, precision_of, term_of
from jaxeu.forecasting.predictions import Predictions

EIGHTY = float(ndtri(0.9))  # standard deviations that hold the middle 80%
VALIDATION_WEIGHT = 0.25  # the rest is the model's, whose hyperparameters saw those rows too
# Standard deviations of a log error: the least; and for each unit of cross-validation's standard
# error, of the forecast's log fall, and of the epistemic term.
LEAST_STD, BY_VALIDATION, BY_FALL, BY_TERM = 0.05, 1.6, 0.5, 0.7
LEAST_RATIO = 0.2  # a greater fall comes of measuring at the targets, and is no less sure
# Within the data, a run adds 1 / (1 + this × the optimism) of the precision that the model expects.
RUN_DISCOUNT = 10.0

# Beyond the data, squared errors go as a power of the edge check's ratio. Those of a response that
# cannot be negative also go as a power of the prediction (Taylor, 1961), which is between a Poisson
# count's 1 and a gamma variable's 2. It is trusted for up to a fourfold change in the prediction.
EDGE_POWER, TAYLOR_POWER, TAYLOR_REACH = 0.3, 1.5, 4.0
# The further standard deviation of a log error there, below and above, for each unit of 1 + the log
# of the error over the noise's. A surprise is more often for the worse.
BELOW_BEYOND, ABOVE_BEYOND = 0.15, 0.25


class Range(NamedTuple):
    """It holds the real figure four times in five."""

    low: float
    high: float


class Accuracy:
    def __init__(
        self,
        predictions: Predictions,
        beyond: np.ndarray,
        factors: np.ndarray | float,
        level_std: float,
        noise_range: tuple[float, float],
    ) -> None:
        """``beyond`` marks the targets at which the model extrapolates, and ``factors`` take its
        expected losses to real ones. ``level_std`` is that of the log of today's error, and
        ``noise_range`` holds factors on the noise."""
        self.predictions, self.beyond, self.factors = predictions, beyond, factors
        self.level_std, self.noise_range, self.power = level_std, noise_range, predictions.power
        self.now = self.losses(predictions.epistemic)

    @classmethod
    def of(cls, current: CurrentFit, beyond: np.ndarray) -> "Accuracy":
        """Of jaxeu's own belief."""
        factors = np.where(beyond, _beyond_factors(current), 1 + optimism(current))
        std = level_std(current.validation.outcomes.loss, current.predictions.power)
        noise_range = _noise_range(current, std)
        return cls(current.predictions, beyond, _level(current) * factors, std, noise_range)

    def times(self, factors: np.ndarray) -> "Accuracy":
        scaled = self.factors * factors
        return Accuracy(self.predictions, self.beyond, scaled, self.level_std, self.noise_range)

    def losses(self, epistemic: np.ndarray) -> np.ndarray:
        """At each target, once its epistemic term has fallen to this."""
        return self.factors * self.predictions.loss(epistemic)

    def error(self, epistemic: np.ndarray, members: np.ndarray) -> float:
        """Over these of the targets."""
        return float(self.losses(epistemic)[members].mean() ** self.power)

    def spread(self, ratio: float, targets: float = np.inf, further_std: float = 0) -> float:
        """An 80% range reaches this factor from an error that is ``ratio`` of today's.

        The error that so many ``targets`` really show has luck of its own.
        """
        luck, fall = self.power * math.sqrt(2 / targets), math.log(max(LEAST_RATIO, ratio))
        return math.exp(EIGHTY * math.hypot(self.level_std, BY_FALL * fall, luck, further_std))

    def range(self, epistemic: np.ndarray, members: np.ndarray, many_rows: bool = False) -> Range:
        """For ``error``. It takes ``many_rows`` to show that some of the noise was structure."""
        today, targets = self.predictions.epistemic, members.sum()
        now, error, noise = (self.error(terms, members) for terms in (today, epistemic, 0 * today))
        share = self.now[members & self.beyond].sum() / self.now[members].sum()
        strain = math.sqrt(share) * (1 + math.log(now / noise))
        ratio = (error / now) ** (1 - share)  # beyond the data, a fall is as sure as today's level
        below = self.spread(ratio, targets, BELOW_BEYOND * strain)
        high = error * self.spread(ratio, targets, ABOVE_BEYOND * strain)
        if many_rows:
            return Range(
                max(error / below, noise * self.noise_range[0] / self.spread(1, targets)), high
            )
        # The noise's part of the loss is known better than the rest.
        exponent = 1 / self.power
        floor, rest = noise**exponent, error**exponent - noise**exponent
        least = floor / self.spread(1, targets) ** exponent + rest / below**exponent
        return Range(least**self.power, high)


def level_std(losses: np.ndarray, power: float) -> float:
    """Of the log of an error that these cross-validated losses show."""
    relative = losses.std() / max(losses.mean(), 1e-300) / math.sqrt(len(losses))
    return math.hypot(LEAST_STD, BY_VALIDATION * power * relative)


def _level(current: CurrentFit) -> float:
    held_out = current.validation.predictions
    level = current.validation.outcomes.loss.mean() / held_out.loss(held_out.epistemic).mean()
    # Where cross-validation is far from the model, the model is simply wrong.
    return max(level**VALIDATION_WEIGHT, level / 2, 1e-6)


def held_out_losses(current: CurrentFit) -> np.ndarray:
    """What ``Accuracy.of`` would state for each cross-validated row, were it a target."""
    held_out = current.validation.predictions
    return _level(current) * (1 + optimism(current)) * held_out.loss(held_out.epistemic)


def _noise_range(current: CurrentFit, level_std: float) -> tuple[float, float]:
    """Few rows can take fine structure for noise, or noise for fine structure; but the noise is no
    larger than the cross-validated error."""
    term, among_draws = float(np.median(current.validation.predictions.epistemic)), 0.0
    if isinstance(current.fit, NormalFit):
        among_draws = np.log(np.median(current.fit.row_noise, 1)).std() / 2
    reach = EIGHTY * math.hypot(among_draws, BY_TERM * term)
    return math.exp(-reach), math.exp(min(reach, term + EIGHTY * level_std))


def optimism(current: CurrentFit) -> float:
    """The share by which the expected loss is too low, since each input's lengthscale was fitted to
    the same rows that validate it. This is the term of Akaike's final prediction error (1970)."""
    if not isinstance(current.fit, NormalFit):
        return 0.0
    return min(len(current.encoding.inputs) / current.rows, 1)


def discounted(current: CurrentFit, beyond: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """The epistemic terms after chosen runs, ``[counts, targets]``, less the winner's curse.

    Runs are chosen where the model expects most, so they gain from its overfitted lengthscales in
    the forecast, and not in fact.
    """
    now, after = precision_of(current.predictions.epistemic), precision_of(terms)
    credit = np.where(beyond, 1, 1 / (1 + RUN_DISCOUNT * optimism(current)))
    return term_of(now + credit * (after - now))


def _beyond_factors(current: CurrentFit) -> np.ndarray | float:
    fit, response = current.fit, current.predictions.response
    if not isinstance(fit, NormalFit):
        return 1.0
    factors = fit.model.edge_ratio**EDGE_POWER
    if response.bounds != (0, np.inf):
        return factors
    relative = current.predictions.point[:, 0] / np.delete(fit.y, fit.outliers).mean()
    return factors * relative.clip(1 / TAYLOR_REACH, TAYLOR_REACH) ** TAYLOR_POWER
