"""A label that is the output plus Gaussian noise. Everything has a closed form."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxeu.core.base import checks
from jaxeu.core.base.precision import check_resolved
from jaxeu.core.base.pytree import replaced, unchecked
from jaxeu.core.beliefs.glm.likelihoods.protocol import Likelihood, Site, Update
from jaxeu.core.measures.decomposition import Uncertainty
from jaxeu.core.measures.laws import Normal, normal_entropy
from jaxeu.core.measures.mixture import Mixture

LEAST_NOISE, MOST_NOISE = 1e-18, 1e6  # as multiples of the first guess


class NormalLikelihood(Likelihood):
    name = "normal"
    variance: Any

    def __init__(self, variance: Any) -> None:
        self._set(variance=variance)

    @property
    def noise(self) -> Any:
        return self.variance

    @property
    def fits_dispersion(self) -> bool:
        return self.variance is None

    def first_dispersion(self, mean_square: Array) -> Array:
        if self.variance is None:
            return mean_square
        return jnp.asarray(self.variance, mean_square.dtype)

    def with_dispersion(self, dispersion: Array) -> Self:
        return replaced(self, variance=dispersion)

    def next_dispersion(
        self, sites: Site, y: Array, counts: Array, freedom: Array, first: Array
    ) -> tuple[Array, Array]:
        """MacKay's (1992) update, by at most a factor of ten."""
        best = (counts * (y - sites.mean[:, 0]) ** 2).sum() / jnp.maximum(freedom, 1e-9)
        best = jnp.clip(best, self.variance / 10, self.variance * 10)
        best = jnp.clip(best, first * LEAST_NOISE, first * MOST_NOISE)
        return best, abs(jnp.log(best / self.variance))

    def labels(self, y: Any, dtype: Any) -> Any:
        return checks.finite(y, "y", dtype)

    def expected_log_likelihood(self, site: Site, y: Array) -> Array:
        square = (y - site.mean[0]) ** 2 + site.root[0, 0] ** 2
        return -(jnp.log(2 * jnp.pi * self.variance) + square / self.variance) / 2

    def derivatives(self, site: Site, y: Array) -> tuple[Array, Array]:
        return (y - site.mean) / self.variance, jnp.ones_like(site.root) / self.variance

    def summary(self, site: Site) -> Array:
        return jnp.stack([site.mean[0], jnp.sqrt(site.root[0, 0] ** 2 + self.variance)])

    def law(self, summaries: Array) -> Mixture:
        mean, std = summaries[None, :, 0], summaries[None, :, 1]
        return Mixture(unchecked(Normal, mean=mean, std=check_resolved(mean, std)))

    def uncertainty(self, site: Site, rough: bool = False) -> Uncertainty:
        epistemic = jnp.log1p(site.root[0, 0] ** 2 / self.variance) / 2
        aleatoric = checks.tainted(normal_entropy(jnp.sqrt(self.variance)), epistemic)
        return Uncertainty(aleatoric + epistemic, aleatoric, epistemic)

    def update(self, key: PRNGKeyArray, site: Site) -> Update:
        shift = self.explained(site)[0][0] * jax.random.normal(key, (), site.mean.dtype)
        return Update(shift, self.variance / (site.root**2 + self.variance), 0.0)

    def explained(self, site: Site) -> tuple[Array, None]:
        return site.root / jnp.sqrt(site.root**2 + self.variance), None
