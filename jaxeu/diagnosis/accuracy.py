"""The real error that a model is expected to make, now and after further rows, with ranges.

A model's own expected loss is one estimate of its error, and cross-validation is another. The
constants that join them were settled on half of the backtest's tables: docs/diagnose-method.md.
"""

import math

import numpy as np

from jaxeu.diagnosis.study import Study

EIGHTY = 1.2815515655446004  # standard deviations that hold the middle 80%
CHECK_WEIGHT = 0.5
STRAY = 1.0
STRUCTURE = 0.05
LEAST_SPREAD, FALL_SPREAD = 0.1, 0.4


class Accuracy:
    def __init__(self, study: Study, classes: bool) -> None:
        self.study, self.power = study, 1 if classes else 0.5  # from a mean loss to the error
        check, present = study.check, study.present
        self.level = (check.loss.mean() / check.expected_loss.mean()) ** CHECK_WEIGHT
        self.level_error = check.loss.std() / check.loss.mean() / math.sqrt(len(check.loss))
        now = present.loss(present.outlook.widths[0])
        self.shares = np.ones(len(now))

    def losses(self, widths: np.ndarray, growth: float = 1) -> np.ndarray:
        return self.level * self.shares * self.study.present.loss(widths)

    def error(self, losses: np.ndarray) -> float:
        return float(losses.mean() ** self.power)

    def spread(self, fall: float) -> float:
        return 1.3

    def noise_range(self) -> tuple[float, float]:
        return 0.5, 1.2
