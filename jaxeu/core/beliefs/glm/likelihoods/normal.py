"""A label that is the output plus Gaussian noise. Everything has a closed form."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxeu.core.base import checks
from jaxeu.core.base.pytree import unchecked
from jaxeu.core.beliefs.glm.likelihoods.protocol import Likelihood, Site, Update
from jaxeu.core.measures.decomposition import Uncertainty
from jaxeu.core.measures.laws import Normal, normal_entropy
from jaxeu.core.measures.mixture import Mixture


class NormalLikelihood(Likelihood):
    name = "normal"
    variance: Any

    def __init__(self, variance: Any) -> None:
        self._set(variance=variance)

    @property
    def noise(self) -> Any:
        return self.variance

    def labels(self, y: Any, dtype: Any) -> Any:
        return checks.finite(y, "y", dtype)

    def derivatives(self, site: Site, y: Array) -> tuple[Array, Array]:
        return (y - site.mean) / self.variance, jnp.ones_like(site.root) / self.variance

    def summary(self, site: Site) -> Array:
        return jnp.stack([site.mean[0], jnp.sqrt(site.root[0, 0] ** 2 + self.variance)])

    def law(self, summaries: Array) -> Mixture:
        return Mixture(unchecked(Normal, mean=summaries[None, :, 0], std=summaries[None, :, 1]))

    def uncertainty(self, site: Site, rough: bool = False) -> Uncertainty:
        epistemic = jnp.log1p(site.root[0, 0] ** 2 / self.variance) / 2
        aleatoric = checks.tainted(normal_entropy(jnp.sqrt(self.variance)), epistemic)
        return Uncertainty(aleatoric + epistemic, aleatoric, epistemic)

    def update(self, key: PRNGKeyArray, site: Site) -> Update:
        shift = self.explained(site)[0][0] * jax.random.normal(key, (), site.mean.dtype)
        return Update(shift, self.variance / (site.root**2 + self.variance), 0.0)

    def explained(self, site: Site) -> tuple[Array, None]:
        return site.root / jnp.sqrt(site.root**2 + self.variance), None
