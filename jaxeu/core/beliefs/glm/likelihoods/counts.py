"""A label that is a count, whose log rate is the output.

The count is negative binomial (NB2): its variance is rate + dispersion × rate², so a dispersion of
0 makes it Poisson. ``lognormal_counts`` sums the log rate out, and ``overdispersion`` fits the
dispersion.
"""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxeu.core.base import sharding, threefry
from jaxeu.core.base.normal_points import sinh_rule
from jaxeu.core.base.pytree import replaced
from jaxeu.core.beliefs.glm.likelihoods.overdispersion import fitted_dispersion
from jaxeu.core.beliefs.glm.likelihoods.protocol import Likelihood, Site, Update
from jaxeu.core.measures.counts.count_mixture import CountMixture
from jaxeu.core.measures.counts.lognormal_counts import (
    COUNTS,
    NODES,
    REACH,
    LognormalCount,
    entropy_and_information,
    given_count,
    largest_count,
    over_counts,
)
from jaxeu.core.measures.counts.negative_binomial import MOST_LOG_RATE, RateLikelihood
from jaxeu.core.measures.counts.poisson import checked_counts
from jaxeu.core.measures.decomposition import Uncertainty

FIT_NODES, FIT_REACH = 48, 7.0  # of the rule for a row's expectations; in stds
LARGE_RATE = 1e4  # past this, a Poisson draw is normal to within 1e-4 nat


class CountLikelihood(Likelihood):
    name = "poisson"
    dispersion: Any

    def __init__(self, dispersion: Any = None) -> None:
        """With no ``dispersion``, a fit chooses it, and until then the counts are Poisson."""
        self._set(dispersion=dispersion)

    @property
    def cost(self) -> int:
        return COUNTS * NODES

    @property
    def fits_dispersion(self) -> bool:
        return self.dispersion is None

    def first_dispersion(self, mean_square: Array) -> Array:
        return self._dispersion_like(mean_square)

    def with_dispersion(self, dispersion: Array) -> Self:
        return replaced(self, dispersion=dispersion)

    def next_dispersion(
        self, sites: Site, y: Array, counts: Array, freedom: Array, first: Array
    ) -> tuple[Array, Array]:
        now = self._dispersion_like(y)
        mean, std = sites.mean[:, 0], sites.root[:, 0, 0]
        weight, weighted_rate, _ = jax.vmap(_expectations)(jax.vmap(self._law)(sites))
        # At this rate, the gradient of a row's log likelihood is its expected gradient.
        log_rate = jnp.log(weighted_rate) - jnp.log(weight)
        log_rate = jnp.where(jnp.isfinite(log_rate), log_rate, mean).clip(max=MOST_LOG_RATE)
        # The leverages add up to the weights that the rows determine.
        leverage = jnp.where(counts > 0, counts * weighted_rate * std**2, 0)
        leverage /= jnp.maximum(leverage.sum(), jnp.finfo(y.dtype).tiny)
        leverage = jnp.clip(leverage * (counts.sum() - freedom), 0, 1)
        best = fitted_dispersion(y, log_rate, leverage, counts, now)
        moves = jnp.log1p(best * jnp.exp(log_rate)) - jnp.log1p(now * jnp.exp(log_rate))
        return best, jnp.sqrt((counts * moves**2).sum() / jnp.maximum(counts.sum(), 1))

    def labels(self, y: Any, dtype: Any) -> Any:
        return checked_counts(y, "y, for a poisson likelihood,", dtype)

    def largest(self, site: Site) -> Array:
        return (site.mean[0] + REACH * site.root[0, 0]) / MOST_LOG_RATE

    def expected_log_likelihood(self, site: Site, y: Array) -> Array:
        law = self._law(site)
        likelihood, (shifts, log_weights) = RateLikelihood(y, law.dispersion), _rule(law)
        offset = law.mean - jnp.log(likelihood.anchor)
        summed = (jnp.exp(log_weights) * likelihood.change(offset + shifts)).sum()
        poisson = likelihood.change(offset + law.std**2 / 2) - y * law.std**2 / 2
        return likelihood.at_anchor() + jnp.where(law.dispersion == 0, poisson, summed)

    def derivatives(self, site: Site, y: Array) -> tuple[Array, Array]:
        law = self._law(site)
        weight, weighted_rate, information = _expectations(law)
        curvature = (1 + law.dispersion * y) * information
        return (y * weight - weighted_rate)[None], curvature[None, None]

    def summary(self, site: Site) -> Array:
        return jnp.stack(self._law(site))

    def law(self, summaries: Array) -> CountMixture:
        return CountMixture(mean=summaries[:, 0], std=summaries[:, 1], dispersion=summaries[:, 2])

    def uncertainty(self, site: Site, rough: bool = False) -> Uncertainty:
        total, epistemic = entropy_and_information(self._law(site))
        return Uncertainty(total, total - epistemic, epistemic)

    def update(self, key: PRNGKeyArray, site: Site) -> Update:
        law = self._law(site)
        given = given_count(law, _draw(key, jax.lax.stop_gradient(law)))
        return Update(given.mean[None], given.variance[None, None], given.log_prob)

    def explained(self, site: Site) -> tuple[Array, Array]:
        """Two counts tell as much as their sum, which has twice the rate and half the dispersion.
        So what they share is twice the gain of one, less the gain of that sum."""
        one = self._law(site)
        both = LognormalCount(one.mean + math.log(2), one.std, one.dispersion / 2)
        weights, given = jax.vmap(over_counts)(jax.tree.map(lambda *a: jnp.stack(a), one, both))
        gain, gain_of_both = (weights * given.divergence).sum(1)
        left = (weights[0] * given.variance[0]).sum()
        share = (weights[0] * given.mean[0] ** 2).sum()
        shared = jnp.maximum(2 * gain - gain_of_both, 0)
        return jnp.sqrt(share / (share + left)).reshape(1, 1), shared

    def _dispersion_like(self, like: Array) -> Array:
        return jnp.asarray(0 if self.dispersion is None else self.dispersion, like.dtype)

    def _law(self, site: Site) -> LognormalCount:
        return LognormalCount(site.mean[0], site.root[0, 0], self._dispersion_like(site.mean))


def _rule(law: LognormalCount) -> tuple[Array, Array]:
    """Shifts of the log rate from its mean, and their log weights. They are closest where the
    dispersion starts to matter, and reach further that way, as the rate's own mean does."""
    bend = (-jnp.log(jax.lax.stop_gradient(law.dispersion)) - law.mean) / law.std
    low, high = jnp.clip(bend, -law.std, 0) - FIT_REACH, jnp.clip(bend, 0, law.std) + FIT_REACH
    scale = jnp.minimum(2 / law.std, 4 * FIT_REACH)
    u, log_weights = sinh_rule(jnp.clip(bend, low, high), scale, low, high, FIT_NODES)
    return law.std * u, jax.nn.log_softmax(log_weights)


def _expectations(law: LognormalCount) -> tuple[Array, Array, Array]:
    """The means of w, rate × w and rate × w², where w is 1 / (1 + dispersion × rate)."""
    shifts, log_weights = _rule(law)
    rate = jnp.exp(jnp.minimum(law.mean + shifts, MOST_LOG_RATE))
    weight, masses = 1 / (1 + law.dispersion * rate), jnp.exp(log_weights)
    poisson, mean_rate = law.dispersion == 0, jnp.exp(law.mean + law.std**2 / 2)
    return (
        jnp.where(poisson, 1, (masses * weight).sum()),
        jnp.where(poisson, mean_rate, (masses * (rate * weight)).sum()),
        jnp.where(poisson, mean_rate, (masses * (rate * weight * weight)).sum()),
    )


def _draw(key: PRNGKeyArray, law: LognormalCount) -> Array:
    """A Poisson count, at a lognormal rate times a gamma factor whose mean is 1."""
    dtype = law.mean.dtype
    for_output, for_count, for_factor = jax.random.split(key, 3)
    u, z = jax.random.normal(for_output, (2,), dtype)
    shape = 1 / jnp.fmax(law.dispersion, jnp.finfo(dtype).eps ** 2)
    factor = jax.random.gamma(sharding.key_for(for_factor, shape), shape, dtype=dtype) / shape
    rate = jnp.exp(law.mean + law.std * u) * jnp.where(law.dispersion == 0, 1, factor)
    rate = jnp.minimum(rate, largest_count(dtype))
    for_count = sharding.key_for(threefry.standard(for_count), rate)
    small = jax.random.poisson(for_count, jnp.minimum(rate, LARGE_RATE))
    return jnp.where(rate < LARGE_RATE, small, rate + z * rate**0.5)
