"""The rows behind a classifier, and its refit to some of them, for ``planning.hindcast``.

A refit keeps the hyperparameters that the evidence chose. Choosing them again would make the
hindcast noisier, since a rise in the prior variance is as often undone by the next rows as not.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxeu.core.base.buckets import bucket
from jaxeu.core.base.pytree import replaced
from jaxeu.core.beliefs.glm import filtering, function_space
from jaxeu.core.beliefs.glm.design import widest
from jaxeu.core.beliefs.glm.fitting import fitted, padded_rows
from jaxeu.core.beliefs.glm.futures import GLMLookahead
from jaxeu.core.beliefs.glm.gaussians import ByClass, Downdated
from jaxeu.core.beliefs.glm.head.by_class_futures import ByClassLookahead
from jaxeu.core.beliefs.glm.head.fitting import refitted_head
from jaxeu.core.beliefs.glm.posterior import Posterior
from jaxeu.core.beliefs.protocol import History

NETWORK_SIZE = 1024  # weights, or else rows × outputs; a refit then takes a few seconds
ROWS_A_CLASS = 4  # a smaller sample says little about the fit to all the rows


class RoughLookahead(GLMLookahead):
    """Its terms come straight from each future's Gaussian, by the likelihood's rough rule. That
    compiles far sooner, and a hindcast needs only their ratios, in which the error cancels."""

    def indexed(self, x: Array, each: int, count: int) -> None:
        return None

    def rollout(self, key: PRNGKeyArray, x: Array, targets: Array, sizes: Array) -> Any:
        likelihood, (gaussian, (rows, design)) = self.posterior.likelihood, self._over(x, targets)
        after = filtering.filtered(key, likelihood, gaussian, rows, design, sizes)[1].after
        terms = jax.vmap(lambda each: filtering.terms(likelihood, each.sites(), rough=True))(after)
        return terms, jnp.ones((), terms.dtype)


class HeadHistory(History):
    prior: Posterior  # with the hyperparameters of the fit to all the rows
    y: Any

    def __init__(self, prior: Posterior, x: Any, y: Any, counts: Any) -> None:
        x, y, counts = padded_rows(x, y, counts)
        self._set(prior=prior, x=x, y=y, counts=counts, rows=counts.sum())

    def refit(self, counts: Array, targets: Array) -> GLMLookahead:
        posterior = refitted_head(self.prior, self.x, self.y, counts)
        kind = ByClassLookahead if isinstance(posterior.gaussian, ByClass) else RoughLookahead
        return kind(posterior, targets)


class NetworkHistory(HeadHistory):
    """A network cannot be trained again here, so its linearisation is fitted, mean and all."""

    def refit(self, counts: Array, targets: Array) -> GLMLookahead:
        prior, weights = self.prior, self.prior.basis.weights(targets)
        if weights <= NETWORK_SIZE:
            return RoughLookahead(fitted(prior, self.x, self.y, counts), targets)
        zeros, variance = jnp.zeros(weights, widest()), jnp.asarray(prior.variance, widest())
        prior = replaced(prior, gaussian=Downdated(zeros, variance, zeros[:, None][:, :0]))
        return RoughLookahead(function_space.conditioned(prior, self.x, self.y, counts), targets)


def network_history(prior: Posterior, x: Any, y: Any, counts: Any) -> NetworkHistory | None:
    """A large network is refitted to a sample of its rows, unless the classes are too many."""
    outputs = prior.basis.outputs
    most = bucket(NETWORK_SIZE // outputs)
    if prior.basis.weights(x) <= NETWORK_SIZE or len(y) <= most:
        return NetworkHistory(prior, x, y, counts)
    if most < ROWS_A_CLASS * (outputs + 1):
        return None
    some = np.random.default_rng(0).permutation(len(y))[:most]
    return replaced(NetworkHistory(prior, x[some], y[some], counts[some]), rows=counts.sum())
