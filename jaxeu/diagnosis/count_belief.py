"""The belief that ``diagnose`` hands over for counts: a GP mixture over their log rate."""

from typing import Any

import jax
import numpy as np
from scipy.stats import gamma

from jaxeu.core.base import precision
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.pytree import Pytree, replaced
from jaxeu.core.beliefs.glm.likelihoods.counts import CountLikelihood
from jaxeu.core.beliefs.gp.mixture import GPMixture, posterior_of
from jaxeu.core.measures.counts.poisson import Poisson
from jaxeu.core.measures.decomposition import Uncertainty
from jaxeu.core.measures.mixture import Mixture
from jaxeu.core.measures.value import Value
from jaxeu.diagnosis.scales import BAND_STDS, Counts
from jaxeu.fitting.noise import MOST_STEP, pseudo_labels

MEMBERS = 256  # Poisson laws in a prediction
ROUNDS = 4  # in which new counts' pseudo-labels settle


class CountBelief(Pytree):
    """``predict`` and ``condition`` speak of counts, and cannot be traced. Nats are those of the
    Gaussian pseudo-labels, so the epistemic term is approximate and the aleatoric part is theirs.
    """

    _static = ("scale", "keeps_float64")
    latent = "function"
    log_rate: GPMixture
    scale: Counts
    keeps_float64: bool

    def __init__(self, log_rate: GPMixture, scale: Counts) -> None:
        self._set(log_rate=log_rate, scale=scale, keeps_float64=log_rate.keeps_float64)

    def condition(self, x: Numbers, y: Numbers) -> "CountBelief":
        counts, belief = np.asarray(CountLikelihood().labels(y, np.float64)), self.log_rate
        log_rate = np.log(counts + 0.5)
        for _ in range(ROUNDS):
            noise = self.scale.overdispersion + np.exp(-log_rate)
            labels = pseudo_labels(counts, log_rate)
            belief = self.log_rate.condition(x, labels, noise_variance=noise)
            log_rate = log_rate + np.clip(belief.predict(x).mean - log_rate, -MOST_STEP, MOST_STEP)
        return replaced(self, log_rate=belief)

    def predict(self, x: Numbers) -> Mixture:
        """Poisson laws, whose rates are equally likely slices of a gamma law."""
        law, posterior = self.log_rate.predict(x), posterior_of(self.log_rate)
        low, high = np.asarray(law.quantile([0.025, 0.975]), float)
        with precision.float64():
            places = posterior.prior.locate(jax.numpy.asarray(posterior.inputs(x, "x")))
            noise = np.asarray(law.weights) @ np.log(posterior.prior.noise_at(places.x))
        half, floor = (high - low) / 2, BAND_STDS * np.exp(noise.reshape(low.shape) / 2)
        shape = 1 / self.scale.dispersion(half, floor)
        cuts = gamma.ppf(np.linspace(0, 1, MEMBERS + 1).reshape(-1, *[1] * low.ndim), shape)
        slices = MEMBERS * np.diff(gamma.cdf(cuts, shape + 1), axis=0)
        mean = self.scale.prediction(np.asarray(law.mean, float), half, floor)
        return Mixture(Poisson(np.maximum(mean * slices, 1e-30)))

    def uncertainty(self, x: Numbers) -> Uncertainty:
        return self.log_rate.uncertainty(x)

    def value(self, candidates: Numbers, targets: Numbers) -> Value:
        return self.log_rate.value(candidates, targets)

    def __lookahead__(self, targets: Numbers) -> Any:
        return self.log_rate.__lookahead__(targets)

    def __repr__(self) -> str:
        return f"<CountBelief: the log rate is {self.log_rate!r}>"
