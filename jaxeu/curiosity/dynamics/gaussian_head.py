"""Fits a ``DynamicsModel``: Bayesian linear regression on a hidden layer, with noise by input.

Given the layer and the noise, each output's posterior is exact, and is ``GLM``'s own. A *pass*
then raises the evidence in three ways: MacKay's update of the prior variance; a step of Fisher
scoring for the log noise variance, which is linear in the same units (Harvey, 1976); and a step of
Adam for the layer. Inputs and outputs are standardised here.

Predictions are clipped to the observations' bounds, so a row that ends on a bound is censored. If
the last fit put it past that bound, its target is that fit, as in the EM algorithm.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base import loops
from jaxeu.core.base.numerics import einsum
from jaxeu.core.beliefs.glm.design import Features
from jaxeu.core.beliefs.glm.gaussians import Gaussian
from jaxeu.core.beliefs.glm.precision import Prior, Round, full_round
from jaxeu.core.beliefs.glm.variational import next_variance
from jaxeu.curiosity.dynamics.hidden_layer import UNITS, HiddenLayer

# The least noise variance; float32 could not factorise the precision that less would give.
LEAST_NOISE = 1e-3
FIRST_LOG_NOISE, MOST_LOG_NOISE = -3.0, 5.0
NOISE_PRIOR = 9.0  # the prior variance of each weight of the log noise variance
LARGEST_SQUARE = 9.0  # of a residual, in noise variances, that one step of scoring takes in full
ROUNDING = 2 * float(np.finfo(np.float32).eps)
OPTIMIZER = optax.adam(0.02)


class Head(NamedTuple):
    """Each field has a first axis of outputs."""

    weights: Gaussian
    prior_variance: Float[Array, " outputs"]
    noise_weights: Float[Array, "outputs units"]


class Steps(NamedTuple):
    """One output's targets, or every output's along a first axis."""

    y: Float[Array, "*outputs rows"]
    side: Float[Array, "*outputs rows"]  # 1 if it ends on the upper bound, −1 on the lower, or 0

    def imputed(self, units: Float[Array, "rows units"], head: Head) -> Float[Array, " rows"]:
        predicted = einsum("nu,u->n", units, head.weights.mean)
        return jnp.where(self.side * (predicted - self.y) > 0, predicted, self.y)


class Network(NamedTuple):
    layer: HiddenLayer
    moments: Any  # the optimiser's
    head: Head
    # The covariance of the noise's weights, which depends only on where the rows lie.
    noise_covariance: Float[Array, "units units"]

    @classmethod
    def of(cls, key: PRNGKeyArray, inputs: int, outputs: int) -> "Network":
        layer, identity = HiddenLayer.of(key, inputs), jnp.eye(UNITS, dtype=jnp.float32)
        zeros = jnp.zeros((outputs, UNITS), jnp.float32)
        prior = Gaussian(zeros, jnp.broadcast_to(identity, (outputs, UNITS, UNITS)))
        head = Head(prior, jnp.ones(outputs, jnp.float32), zeros)
        return cls(layer, OPTIMIZER.init(layer), head, NOISE_PRIOR * identity)

    def leverage(self, x: Float[Array, "rows inputs"]) -> Float[Array, " rows"]:
        """It is large where the rows are sparse."""
        units = self.layer(x)
        return (einsum("nu,uv->nv", units, self.noise_covariance) * units).sum(1)


def design_of(units: Float[Array, "rows units"]) -> Features:
    return Features(jnp.zeros_like(units[:, :1]), units)


def _excess_noise(units: Array, noise_weights: Array) -> Array:
    logs = FIRST_LOG_NOISE + einsum("nu,...u->n...", units, noise_weights)
    return jnp.exp(jnp.minimum(logs, MOST_LOG_NOISE))


def noise_variance(units: Float[Array, "rows units"], noise_weights: Array) -> Array:
    return LEAST_NOISE + _excess_noise(units, noise_weights)


def _regression(units: Array, precisions: Array, pulls: Array, prior_variance: Any) -> Round:
    """``pulls`` are the rows' targets times their precisions. The prior is kept from being so wide
    that rounding would outweigh it."""
    prior = Prior(1 / (1 / prior_variance + ROUNDING * precisions.sum()))
    design = design_of(units)
    return full_round(design, precisions[:, None, None], prior, design.transposed(pulls[:, None]))


def _posterior(units: Array, y: Float[Array, " rows"], kept: Array, head: Head) -> Round:
    precisions = kept / noise_variance(units, head.noise_weights)
    return _regression(units, precisions, precisions * y, head.prior_variance)


def _noise_covariance(units: Array, kept: Array) -> Array:
    """A row's Fisher information about its log variance is ½."""
    return _regression(units, kept / 2, 0 * kept, NOISE_PRIOR).covariance


def _one_pass(network: Network, x: Array, steps: Steps, kept: Array) -> Network:
    units, to_layer = jax.vjp(lambda layer: layer(x), network.layer)
    noise_covariance = _noise_covariance(units, kept)

    def one_output(gradient: Array, each: tuple[Steps, Head]) -> tuple[Array, Head]:
        """``gradient`` is that of the negative log evidence in the units."""
        own, head = each
        y = own.imputed(units, head)
        found, noise = _posterior(units, y, kept, head), noise_variance(units, head.noise_weights)
        loadings = einsum("nu,uv->nv", units, found.covariance)
        residual, variance = y - einsum("nu,u->n", units, found.step), (loadings * units).sum(1)
        squares = jnp.minimum((residual**2 + variance) / noise, LARGEST_SQUARE)
        score = kept * (squares - 1) / 2 * jnp.where(squares < 1, 1 - LEAST_NOISE / noise, 1)
        gradient += (kept / noise)[:, None] * (loadings - residual[:, None] * found.step)
        gradient -= score[:, None] * head.noise_weights
        slope = einsum("nu,n->u", units, score) - head.noise_weights / NOISE_PRIOR
        prior = next_variance(found.step, found.determined.sum(), head.prior_variance, jnp.ones(()))
        # An output that has never varied is no evidence that it never will, somewhere else.
        prior = jnp.where((kept * own.y**2).sum() > kept.sum() / 2, prior, 1)
        noise_weights = head.noise_weights + einsum("uv,v->u", noise_covariance, slope)
        weights = head.weights._replace(mean=found.step)
        return gradient, Head(weights, prior.astype(noise.dtype), noise_weights)

    gradient, head = loops.scan(one_output, jnp.zeros_like(units), (steps, network.head))
    updates, moments = OPTIMIZER.update(to_layer(gradient)[0], network.moments)
    layer = optax.apply_updates(network.layer, updates)._replace(linear=network.layer.linear)
    return Network(layer, moments, head, noise_covariance)


def fitted(
    network: Network,
    x: Float[Array, "rows inputs"],
    steps: Steps,
    kept: Float[Array, " rows"],
    passes: Array,
) -> Network:
    """After so many passes from where it was, with the exact posterior at their end."""
    network = loops.fori_loop(0, passes, lambda _, each: _one_pass(each, x, steps, kept), network)
    units = network.layer(x)

    def posterior(each: tuple[Steps, Head]) -> Gaussian:
        own, head = each
        found = _posterior(units, own.imputed(units, head), kept, head)
        return Gaussian(found.step, found.covariance)

    weights = jax.lax.map(posterior, (steps, network.head))
    return network._replace(head=network.head._replace(weights=weights))
