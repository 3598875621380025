"""The real error that a model is expected to make, today and after further rows, with ranges.

The model's own expected loss is one estimate of its error, and cross-validation is another. The
constants here were settled on half of the backtest's tables: see docs/diagnose-method.md.
"""

import math

import numpy as np
from scipy.special import ndtri

from jaxeu.fitting.result import NormalFit
from jaxeu.forecasting.current_fit import CurrentFit

EIGHTY = float(ndtri(0.9))  # standard deviations that hold the middle 80%
VALIDATION_WEIGHT = 0.25  # the rest is the model's, whose hyperparameters saw those rows too
# A few targets off the support have bands so wide that they would set a mean square alone.
STRAY_SHARE, STRAY_LOSS = 0.2, 3.0  # of the targets; times the worst loss on the support
# Standard deviations of a log error: the least; and for each unit of cross-validation's standard
# error, of the forecast's log fall, and of the epistemic term.
LEAST_STD, BY_VALIDATION, BY_FALL, BY_TERM = 0.05, 1.6, 0.5, 0.7
LEAST_RATIO = 0.2  # a greater fall comes of measuring at the targets, and is no less sure


class Accuracy:
    def __init__(self, current: CurrentFit) -> None:
        self.current, self.power = current, current.predictions.power
        held_out, loss = current.validation.predictions, current.validation.outcomes.loss
        level = loss.mean() / held_out.loss(held_out.epistemic).mean()
        # Where cross-validation is far from the model, the model is simply wrong.
        self.level = max(level**VALIDATION_WEIGHT, level / 2, 1e-6)
        relative = loss.std() / max(loss.mean(), 1e-300) / math.sqrt(len(loss))
        self.level_std = math.hypot(LEAST_STD, BY_VALIDATION * self.power * relative)
        self.now = self.losses(current.predictions.epistemic)

    def losses(self, epistemic: np.ndarray) -> np.ndarray:
        """At each target, once its epistemic term has fallen to this."""
        return self.level * self.current.predictions.loss(epistemic)

    def error(self, epistemic: np.ndarray, members: np.ndarray) -> float:
        """Over these of the targets."""
        on, most = members & ~self.current.off, np.inf
        if on.sum() >= (1 - STRAY_SHARE) * members.sum():
            most = STRAY_LOSS * self.now[on].max()
        losses = self.losses(epistemic) * np.minimum(1, most / self.now)
        return float(losses[members].mean() ** self.power)

    def spread(self, ratio: float, targets: float = np.inf) -> float:
        """An 80% range reaches this factor either side of an error that is ``ratio`` of today's.

        The error that so many ``targets`` really show has luck of its own.
        """
        luck, fall = self.power * math.sqrt(2 / targets), math.log(max(LEAST_RATIO, ratio))
        return math.exp(EIGHTY * math.hypot(self.level_std, BY_FALL * fall, luck))

    def noise_range(self) -> tuple[float, float]:
        """As factors. Few rows can take fine structure for noise, or noise for fine structure; but
        the noise is no larger than the cross-validated error."""
        fit, term = (
            self.current.fit,
            float(np.median(self.current.validation.predictions.epistemic)),
        )
        among_draws = 0.0
        if isinstance(fit, NormalFit):
            among_draws = np.log(np.median(fit.row_noise, 1)).std() / 2
        reach = EIGHTY * math.hypot(among_draws, BY_TERM * term)
        return math.exp(-reach), math.exp(min(reach, term + EIGHTY * self.level_std))
