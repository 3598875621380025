"""A label that is a Poisson count, whose log rate is the output: the Poisson-lognormal law.

The sum over counts takes the small ones singly, and then strides. At each count, the integral over
the output is centred on its mode, as in adaptive Gaussian quadrature (Liu and Pierce, 1994).
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxeu.core.base import checks
from jaxeu.core.base.normal_points import sinh_rule
from jaxeu.core.base.pytree import unchecked
from jaxeu.core.beliefs.glm.likelihoods.protocol import Likelihood, Site, Update
from jaxeu.core.measures.count_nodes import log_mass
from jaxeu.core.measures.decomposition import Uncertainty
from jaxeu.core.measures.mixture import Mixture
from jaxeu.core.measures.poisson import Poisson

COUNTS, NODES, REACH = 160, 40, 5.5
MEMBERS = 256  # of a prediction
LARGE = 1e4  # past this count, the likelihood is Gaussian in the log rate to within 1e-4 nat
MOST_LOG_RATE = 80.0  # float32 holds little more


class CountLikelihood(Likelihood):
    name = "poisson"
    dispersion: Any

    def __init__(self, dispersion: Any = None) -> None:
        self._set(dispersion=dispersion)

    @property
    def cost(self) -> int:
        return COUNTS * NODES

    def labels(self, y: Any, dtype: Any) -> Any:
        counts = checks.finite(y, "y", dtype)
        message = "y, for a poisson likelihood, must hold whole numbers from 0 up, but holds {}"
        return checks.require(counts, (counts >= 0) & (counts.round() == counts), message)

    def largest(self, site: Site) -> Array:
        return (site.mean[0] + REACH * site.root[0, 0]) / MOST_LOG_RATE

    def expected_log_likelihood(self, site: Site, y: Array) -> Array:
        rate, variance = jnp.exp(site.mean[0]), site.root[0, 0] ** 2
        return log_mass(y, rate) - rate * jnp.expm1(variance / 2)

    def derivatives(self, site: Site, y: Array) -> tuple[Array, Array]:
        rate = jnp.exp(site.mean + site.root**2 / 2)
        return y - rate[0], rate

    def summary(self, site: Site) -> Array:
        nodes = np.linspace(-REACH, REACH, MEMBERS, dtype=site.mean.dtype)
        return jnp.exp(site.mean[0] + site.root[0, 0] * nodes)

    def law(self, summaries: Any) -> Mixture:
        weights = np.exp(-(np.linspace(-REACH, REACH, MEMBERS) ** 2) / 2)
        return Mixture(unchecked(Poisson, rate=summaries.T), weights)

    def _outcomes(self, site: Site) -> tuple[Array, Update, Array]:
        """At each count: its chance, and what ``_given_count`` returns."""
        mean, std = site.mean[0], site.root[0, 0]
        counts, strides = _counts(*jax.lax.stop_gradient((mean, std)))
        after, learned = jax.vmap(_given_count, (0, None, None))(counts, mean, std)
        return jax.nn.softmax(after.log_chance + jnp.log(strides)), after, learned

    def uncertainty(self, site: Site, rough: bool = False) -> Uncertainty:
        chances, after, learned = self._outcomes(site)
        total, epistemic = -(chances * after.log_chance).sum(), (chances * learned).sum()
        return Uncertainty(total, total - epistemic, epistemic)

    def update(self, key: PRNGKeyArray, site: Site) -> Update:
        mean, std = site.mean[0], site.root[0, 0]
        for_output, for_count = jax.random.split(key)
        u, z = jax.random.normal(for_output, (2,), mean.dtype)
        rate = jax.lax.stop_gradient(jnp.exp(jnp.minimum(mean + std * u, MOST_LOG_RATE)))
        small = jax.random.poisson(for_count, jnp.minimum(rate, LARGE))
        return _given_count(jnp.where(rate < LARGE, small, rate + z * rate**0.5), mean, std)[0]

    def explained(self, site: Site) -> tuple[Array, Array]:
        """Two counts tell as much as their sum, which has twice the rate. So what they share is
        twice the gain of one, less the gain of that sum."""
        means = site.mean + jnp.array([[0], [math.log(2)]], site.mean.dtype)
        chances, after, learned = jax.vmap(lambda a: self._outcomes(site._replace(mean=a)))(means)
        one, both = (chances * learned).sum(1)
        left = (chances[0] * after.covariance[0, :, 0, 0]).sum()
        share = (chances[0] * after.mean[0, :, 0] ** 2).sum()
        return jnp.sqrt(share / (share + left)).reshape(1, 1), jnp.maximum(2 * one - both, 0)


def _counts(mean: Array, std: Array) -> tuple[Array, Array]:
    """Counts that cover the law, and the stride at each: the trapezoid rule in their rank."""
    least, most = jnp.exp(mean - REACH * std), jnp.exp(mean + REACH * std)
    low = jnp.floor(jnp.maximum(least - 7 * least**0.5, 0))
    step = jnp.where(low > 0, jnp.maximum(least**0.5 / 2, 1), 1)
    rank = jnp.arange(COUNTS, dtype=mean.dtype)
    beyond = jnp.maximum(most + 7 * most**0.5 + 12 - low - step * rank[-1], 0)
    growth = (jnp.log1p(beyond / step) + 14) / rank[-1]  # so that it starts at e⁻¹⁴ of a step
    extra = beyond * jnp.exp(growth * (rank - rank[-1]))
    return low + step * rank + extra, step + growth * extra


def _given_count(count: Array, mean: Array, std: Array) -> tuple[Update, Array]:
    """What one count does to the law of u, and the KL divergence of that change."""
    # If the likelihood is Gaussian in the log rate:
    gap, spread = jnp.log(count + 0.5) - mean, std**2 + 1 / (count + 0.5)
    shift, left = std * gap / spread, 1 / (count + 0.5) / spread
    log_chance = -(jnp.log(2 * math.pi * spread) + gap**2 / spread) / 2 - jnp.log(count + 0.5)
    kl = (shift**2 - std**2 / spread + jnp.log1p(std**2 * (count + 0.5))) / 2
    large, count = count > LARGE, jnp.minimum(count, LARGE)

    def rate(u: Array) -> Array:
        return jnp.exp(jnp.minimum(mean + std * u, MOST_LOG_RATE / 2))

    def newton(_: int, u: Array) -> Array:
        return u + jnp.minimum((std * (count - rate(u)) - u) / (1 + std**2 * rate(u)), 1 / std)

    mode = jax.lax.fori_loop(0, 6, newton, jnp.where(large, 0, shift))
    width = jax.lax.rsqrt(1 + std**2 * rate(mode))
    low = mode - jnp.minimum(7, 7 * width + 20 / (std * count))
    u, logs = sinh_rule(mode, 3 * jnp.minimum(width, 1 / std), low, mode + 7 * width, NODES)
    likelihood = log_mass(count, rate(u))
    tilted, evidence = jax.nn.softmax(logs + likelihood), jax.nn.logsumexp(logs + likelihood)
    moved = (tilted * u).sum()
    learned = jnp.maximum((tilted * (likelihood - evidence)).sum(), 0)
    found = moved, (tilted * (u - moved) ** 2).sum(), evidence, learned
    shift, left, log_chance, kl = jnp.where(
        large, jnp.stack([shift, left, log_chance, kl]), jnp.stack(found)
    )
    return Update(shift[None], left[None, None], log_chance), kl
