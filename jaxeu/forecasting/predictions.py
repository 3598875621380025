"""A belief's predictions in the response's own units, for quantities, counts and classes.

More data lower each target's epistemic term. Each class here says what interval and what expected
loss a lower term comes to, so the forecasts need only follow that one number.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy.special import ndtri

from jaxeu.core.base.pytree import Records, replaced
from jaxeu.core.beliefs.glm.model import GLM
from jaxeu.core.beliefs.gp.mixture import GPMixture
from jaxeu.core.measures.counts.count_mixture import CountMixture
from jaxeu.core.measures.decomposition import Uncertainty
from jaxeu.core.measures.mixture import Mixture
from jaxeu.fitting.result import Fit, NormalFit
from jaxeu.tables.response import Response

COVERAGE = 0.95  # of every interval for a measurement or a probability
LEVELS = np.array([1 - COVERAGE, 1 + COVERAGE]) / 2
BAND_STDS = float(ndtri(LEVELS[1]))
TINY = 1e-12

PerTarget = Float[np.ndarray, " targets"]


class Outcomes(NamedTuple):
    """Labels beside their predictions. For classes, ``measured`` says whether the predicted class
    came true, and ``predicted`` is its probability."""

    measured: PerTarget
    predicted: PerTarget
    covered: Bool[np.ndarray, " targets"]  # by the interval, or by the likeliest classes
    scores: PerTarget  # residuals, in standard deviations
    loss: PerTarget  # the squared error, or the log loss


class Predictions(Records):
    _static = ("response",)
    response: Response
    aleatoric: PerTarget
    epistemic: PerTarget
    power = 0.5  # which takes a mean loss to an error

    def _start(self, response: Response, parts: Uncertainty, **fields: Any) -> None:
        fields |= {"aleatoric": parts.aleatoric, "epistemic": parts.epistemic}
        self._set(response=response, **{name: np.asarray(a, float) for name, a in fields.items()})

    def _share(self, epistemic: PerTarget) -> PerTarget:
        return np.maximum(epistemic, 0) / np.maximum(self.epistemic, TINY)

    @property
    def point(self) -> Float[np.ndarray, "targets columns"]:
        """The prediction in the response's units, or each class's probability."""
        return self.table().prediction.to_numpy()[:, None]

    @property
    def noise_std(self) -> PerTarget:
        """Of normal noise whose entropy is the aleatoric term."""
        return np.exp(self.aleatoric) / np.sqrt(2 * np.pi * np.e)

    def of_learner(self, point: np.ndarray, noise: PerTarget, loss: PerTarget) -> "Predictions":
        """Another learner's predictions at the same inputs, with its expected ``loss``, of which
        ``noise`` cannot be removed. Its excess log loss takes the epistemic term's place."""
        return PointPredictions(self.response, point[:, 0], noise, loss)

    def term(self, loss: np.ndarray) -> np.ndarray:
        """The inverse of ``loss``, for the predictions that ``of_learner`` gives."""
        raise NotImplementedError

    def table(self) -> pd.DataFrame:
        """Each target's ``prediction``, ``low`` and ``high``."""
        raise NotImplementedError

    def band(self, epistemic: PerTarget) -> PerTarget:
        """The half-width of the interval, once the epistemic term has fallen to this."""
        raise NotImplementedError

    def loss(self, epistemic: PerTarget) -> PerTarget:
        """The expected loss, once the epistemic term has fallen to this."""
        raise NotImplementedError

    def outcomes(self, y: np.ndarray) -> Outcomes:
        raise NotImplementedError


class Quantities(Predictions):
    """Its fields are on the model's scale, which may be a log."""

    mean: PerTarget
    low: PerTarget
    high: PerTarget
    std: PerTarget  # of a typical component, without the discrepancy that makes the tails heavy

    def __init__(
        self,
        response: Response,
        law: Mixture,
        parts: Uncertainty,
        discrepancy: np.ndarray | float = 0,
    ) -> None:
        """The components of ``law`` have equal weights."""
        low, high = np.asarray(law.quantile(LEVELS))
        means, variances = np.asarray(law.components.mean), np.square(law.components.std)
        typical = np.exp(np.log(np.maximum(variances - discrepancy, TINY * variances)).mean(0))
        std = np.sqrt(typical + means.var(0))
        self._start(response, parts, mean=means.mean(0), low=low, high=high, std=std)

    def _restored(self, values: np.ndarray) -> np.ndarray:
        if self.response.log:
            return np.exp(np.minimum(values, 300))
        return np.clip(values, *self.response.bounds)

    def _shrunk(self, std: PerTarget, epistemic: PerTarget) -> PerTarget:
        """For a normal distribution, the term is the log of its spread over the noise's."""
        noise = self.noise_std
        return noise * np.maximum(std / noise, 1) ** self._share(epistemic)

    def _interval(self, epistemic: PerTarget) -> tuple[PerTarget, PerTarget]:
        middle = np.clip((self.low + self.high) / 2, *self.response.bounds)
        half = BAND_STDS * self._shrunk((self.high - self.low) / 2 / BAND_STDS, epistemic)
        return self._restored(middle - half), self._restored(middle + half)

    def table(self) -> pd.DataFrame:
        low, high = self._interval(self.epistemic)
        return pd.DataFrame({"prediction": self._restored(self.mean), "low": low, "high": high})

    def band(self, epistemic: PerTarget) -> PerTarget:
        low, high = self._interval(epistemic)
        return (high - low) / 2

    def loss(self, epistemic: PerTarget) -> PerTarget:
        std = self._shrunk(self.std, epistemic)
        if self.response.log:
            low, high = self._restored(self.mean + BAND_STDS * np.array([-std, std]))
            std = (high - low) / 2 / BAND_STDS
        return std**2

    def outcomes(self, y: np.ndarray) -> Outcomes:
        covered = (self.low <= y) & (y <= self.high)
        return _by_residuals(self, self._restored(y), self._restored(self.mean), covered)


class Counts(Predictions):
    mean: PerTarget
    low: PerTarget
    high: PerTarget
    log_rate_variance: PerTarget
    dispersion: PerTarget

    def __init__(self, response: Response, law: CountMixture, parts: Uncertainty) -> None:
        low, high = np.asarray(law.quantile(LEVELS))
        given = law.parameters
        self._start(response, parts, mean=law.mean, low=low, high=high)
        self._set(log_rate_variance=np.square(given.std), dispersion=np.asarray(given.dispersion))

    def table(self) -> pd.DataFrame:
        return pd.DataFrame({"prediction": self.mean, "low": self.low, "high": self.high})

    def band(self, epistemic: PerTarget) -> PerTarget:
        """As of a normal distribution, since whole-number quantiles would hide small gains."""
        return BAND_STDS * np.sqrt(self.loss(epistemic))

    def loss(self, epistemic: PerTarget) -> PerTarget:
        """The log rate's variance goes as exp(2 × term) − 1, as a normal label's would."""
        now = np.maximum(self.epistemic, TINY)
        share = np.expm1(2 * now * self._share(epistemic)) / np.expm1(2 * now)
        excess = (1 + self.dispersion) * np.exp(share * self.log_rate_variance) - 1
        return self.mean + excess * self.mean**2

    def outcomes(self, y: np.ndarray) -> Outcomes:
        return _by_residuals(self, y, self.mean, (self.low <= y) & (y <= self.high))


class PointPredictions(Predictions):
    """Of a model that gives no distribution. Its intervals are normal, with its expected error."""

    mean: PerTarget
    noise: PerTarget  # a variance

    def __init__(
        self, response: Response, mean: PerTarget, noise: PerTarget, loss: PerTarget
    ) -> None:
        self._set(response=response, mean=mean, noise=noise)
        self._set(aleatoric=np.log(2 * np.pi * np.e * noise) / 2, epistemic=self.term(loss))

    def term(self, loss: np.ndarray) -> np.ndarray:
        return np.log(loss / self.noise) / 2

    def table(self) -> pd.DataFrame:
        bounds = (0, np.inf) if self.response.log else self.response.bounds
        low, high = np.clip(self.mean + np.outer([-1, 1], self.band(self.epistemic)), *bounds)
        return pd.DataFrame({"prediction": self.mean, "low": low, "high": high})

    def band(self, epistemic: PerTarget) -> PerTarget:
        return BAND_STDS * np.sqrt(self.loss(epistemic))

    def loss(self, epistemic: PerTarget) -> PerTarget:
        return self.noise * np.exp(2 * epistemic)

    def outcomes(self, y: np.ndarray) -> Outcomes:
        measured = np.exp(y) if self.response.log else y
        covered = abs(measured - self.mean) <= self.band(self.epistemic)
        return _by_residuals(self, measured, self.mean, covered)


class Classes(Predictions):
    """An interval here is for a probability, whose variance the epistemic term is about."""

    power = 1.0
    probabilities: Float[np.ndarray, "targets classes"]
    low: Float[np.ndarray, "targets classes"]
    high: Float[np.ndarray, "targets classes"]

    def __init__(self, response: Response, belief: GLM, x: np.ndarray) -> None:
        (probabilities,) = np.asarray(belief.predict(x).components.probs)
        if response.likelihood == "binary":
            probabilities = np.c_[1 - probabilities, probabilities]
        low, high = np.asarray(belief.probability_interval(x))
        self._start(
            response, belief.uncertainty(x), probabilities=probabilities, low=low, high=high
        )

    @property
    def point(self) -> Float[np.ndarray, "targets columns"]:
        return self.probabilities

    def of_learner(self, point: np.ndarray, noise: PerTarget, loss: PerTarget) -> "Classes":
        """The intervals stay the belief's, but stretch to hold the learner's probabilities."""
        ends = {"low": np.minimum(self.low, point), "high": np.maximum(self.high, point)}
        return replaced(self, probabilities=point, aleatoric=noise, epistemic=loss - noise, **ends)

    def term(self, loss: np.ndarray) -> np.ndarray:
        return loss - self.aleatoric

    @property
    def _shown(self) -> np.ndarray:
        """The class that is predicted: the likeliest, or "yes"."""
        if self.response.likelihood == "binary":
            return np.ones(len(self), int)
        return self.probabilities.argmax(1)

    def _of_shown(self, values: np.ndarray) -> PerTarget:
        return values[np.arange(len(self)), self._shown]

    def table(self) -> pd.DataFrame:
        ends = {"low": self._of_shown(self.low), "high": self._of_shown(self.high)}
        probability, classes = self._of_shown(self.probabilities), self.response.classes
        if self.response.likelihood == "binary":
            return pd.DataFrame({"prediction": probability} | ends)
        likeliest = {"prediction": np.array(classes, object)[self._shown], "chance": probability}
        each = {f"chance_{name}": self.probabilities[:, i] for i, name in enumerate(classes)}
        return pd.DataFrame(likeliest | ends | each)

    def band(self, epistemic: PerTarget) -> PerTarget:
        return self._of_shown(self.high - self.low) / 2 * np.sqrt(self._share(epistemic))

    def loss(self, epistemic: PerTarget) -> PerTarget:
        return self.aleatoric + epistemic

    def outcomes(self, y: np.ndarray) -> Outcomes:
        probabilities = np.maximum(self.probabilities, TINY)
        own = probabilities[np.arange(len(y)), y.astype(int)]
        measured, predicted = (y == self._shown).astype(float), self._of_shown(probabilities)
        covered = (probabilities * (probabilities > own[:, None])).sum(1) < COVERAGE
        scores = (measured - predicted) / np.sqrt(predicted * (1 - predicted) + 0.01)
        return Outcomes(measured, predicted, covered, scores, -np.log(own))


def _by_residuals(
    predictions: Predictions, measured: np.ndarray, predicted: np.ndarray, covered: np.ndarray
) -> Outcomes:
    residuals = measured - predicted
    scores = residuals / np.sqrt(predictions.loss(predictions.epistemic))
    return Outcomes(measured, predicted, covered, scores, residuals**2)


def predict(response: Response, fit: Fit, belief: GPMixture | GLM, x: np.ndarray) -> Predictions:
    """``belief`` is the fit's, given any of its rows."""
    if response.classes:
        assert isinstance(belief, GLM)
        return Classes(response, belief, x)
    law, parts = belief.predict(x), belief.uncertainty(x)
    if isinstance(law, CountMixture):
        return Counts(response, law, parts)
    discrepancy = fit.model.discrepancy(x) if isinstance(fit, NormalFit) else 0
    return Quantities(response, law, parts, discrepancy)
