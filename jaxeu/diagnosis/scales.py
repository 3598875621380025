"""From the scale on which a Gaussian process works to the response's own.

A label's band on that scale has a ``middle`` and a ``half`` width, of which noise makes ``floor``.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.stats import nbinom

TAIL, BAND_STDS = 0.025, 1.959963984540054
MOST_LOG_COUNT = 30.0
MOST_LOG_VARIANCE = 4.0  # past it, a log-normal's mean says more about its tail than about a count


class Amounts(NamedTuple):
    """Predictions, and bands, are kept within ``bounds``."""

    log: bool
    bounds: tuple[float, float]

    def _restore(self, values: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(values, 300)) if self.log else np.clip(values, *self.bounds)

    def prediction(self, mean: np.ndarray, half: np.ndarray, floor: np.ndarray) -> np.ndarray:
        return self._restore(mean)

    def interval(self, middle: np.ndarray, half: np.ndarray, floor: np.ndarray) -> np.ndarray:
        middle = np.clip(middle, *self.bounds)
        return self._restore(np.array([middle - half, middle + half]))

    def band(
        self, middle: np.ndarray, now: np.ndarray, half: np.ndarray, floor: np.ndarray
    ) -> np.ndarray:
        low, high = self.interval(middle, half, floor)
        return (high - low) / 2

    def variance(
        self, middle: np.ndarray, now: np.ndarray, half: np.ndarray, floor: np.ndarray
    ) -> np.ndarray:
        return ((self.band(middle, now, half, floor) if self.log else half) / BAND_STDS) ** 2

    def entropy(self, middle: np.ndarray, floor: np.ndarray) -> np.ndarray:
        return np.log(floor / BAND_STDS * math.sqrt(2 * math.pi * math.e))


class Counts(NamedTuple):
    """The process is the log rate. A count is negative binomial, with the mean and variance that
    the overdispersion and the doubt about its rate give it."""

    overdispersion: float

    def _doubt(self, half: np.ndarray, floor: np.ndarray) -> np.ndarray:
        return np.clip((half**2 - floor**2) / BAND_STDS**2, 0, MOST_LOG_VARIANCE)

    def dispersion(self, half: np.ndarray, floor: np.ndarray) -> np.ndarray:
        return (1 + self.overdispersion) * np.exp(self._doubt(half, floor)) - 1

    def prediction(self, mean: np.ndarray, half: np.ndarray, floor: np.ndarray) -> np.ndarray:
        return np.exp(np.clip(mean + self._doubt(half, floor) / 2, -MOST_LOG_COUNT, MOST_LOG_COUNT))

    def _parameters(self, middle: np.ndarray, half: np.ndarray, floor: np.ndarray) -> np.ndarray:
        dispersion = self.dispersion(half, floor)
        odds = dispersion * self.prediction(middle, half, floor)
        return np.array([1 / dispersion, 1 / (1 + np.maximum(odds, 1e-15))])

    def interval(self, middle: np.ndarray, half: np.ndarray, floor: np.ndarray) -> np.ndarray:
        return nbinom.ppf([[TAIL], [1 - TAIL]], *self._parameters(middle, half, floor))

    def band(
        self, middle: np.ndarray, now: np.ndarray, half: np.ndarray, floor: np.ndarray
    ) -> np.ndarray:
        """As of a normal law, since quantiles that are whole numbers would hide small gains."""
        return BAND_STDS * self.variance(middle, now, half, floor) ** 0.5

    def variance(
        self, middle: np.ndarray, now: np.ndarray, half: np.ndarray, floor: np.ndarray
    ) -> np.ndarray:
        mean = self.prediction(middle, now, floor)
        return mean + mean**2 * self.dispersion(half, floor)

    def entropy(self, middle: np.ndarray, floor: np.ndarray) -> np.ndarray:
        """Over evenly spaced quantiles, at a few hundred of the targets."""
        some = slice(None, None, 1 + len(middle) // 256)
        parameters = self._parameters(middle[some], floor[some], floor[some])
        counts = nbinom.ppf((np.arange(200)[:, None] + 0.5) / 200, *parameters)
        return -nbinom.logpmf(counts, *parameters).mean(0)
