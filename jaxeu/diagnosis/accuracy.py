"""The real error that a model is expected to make, now and after further rows, with ranges.

The model's own expected loss is one estimate of its error, and cross-validation is another. The
constants here were settled on half of the backtest's tables: see docs/diagnose-method.md.
"""

import math

import numpy as np

from jaxeu.diagnosis.outlooks import Fitted

EIGHTY = 1.2815515655446004  # standard deviations that hold the middle 80%
CHECK_WEIGHT = 0.25  # the rest is the model's; the settings were fitted to the checked rows too
# A few targets off the support have bands so wide that they would set a mean square alone.
STRAY_SHARE, STRAY_LOSS = 0.2, 3.0  # of the targets; times the worst loss on the support
# Standard deviations of a log error: the least; and for each unit of the check's own standard
# error, of the forecast's log fall, and of the log of the band over the noise's.
LEAST_STD, BY_CHECK, BY_FALL, BY_WIDTH = 0.05, 1.6, 0.5, 0.7
LEAST_RATIO = 0.2  # a greater fall comes of measuring at the targets, and is no less sure


class Accuracy:
    def __init__(self, fitted: Fitted) -> None:
        self.fitted, self.power = (
            fitted,
            1 if fitted.problem.response.classes else 0.5,
        )  # from mean loss to error
        loss = fitted.check.loss
        level = loss.mean() / fitted.check.expected_loss.mean()
        # Where the check is far from the model, the model is simply wrong.
        self.level = max(level**CHECK_WEIGHT, level / 2, 1e-6)
        relative = loss.std() / max(loss.mean(), 1e-300) / math.sqrt(len(loss))
        self.level_std = math.hypot(LEAST_STD, BY_CHECK * self.power * relative)
        self.now = self.losses(fitted.present.outlook.widths[0])

    def losses(self, widths: np.ndarray) -> np.ndarray:
        return self.level * self.fitted.present.loss(widths)

    def error(self, losses: np.ndarray, members: np.ndarray) -> float:
        on, most = members & ~self.fitted.off, np.inf
        if on.sum() >= (1 - STRAY_SHARE) * members.sum():
            most = STRAY_LOSS * self.now[on].max()
        return float((losses * np.minimum(1, most / self.now))[members].mean() ** self.power)

    def spread(self, ratio: float, targets: float = np.inf) -> float:
        """An 80% range reaches this factor either side of an error that is ``ratio`` of today's.

        The error that so many ``targets`` really show has luck of its own.
        """
        luck, fall = self.power * math.sqrt(2 / targets), math.log(max(LEAST_RATIO, ratio))
        return math.exp(EIGHTY * math.hypot(self.level_std, BY_FALL * fall, luck))

    def noise_range(self) -> tuple[float, float]:
        """As factors. Few rows can take fine structure for noise, or noise for fine structure; but
        the noise is no larger than the error that the check found."""
        width = float(np.median(self.fitted.check.widths))
        reach = EIGHTY * math.hypot(np.log(self.fitted.model.noise_factors).std(), BY_WIDTH * width)
        return math.exp(-reach), math.exp(min(reach, width + EIGHTY * self.level_std))
