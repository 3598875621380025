"""A model that cannot hold the truth grows certain all the same: a line fitted to a parabola."""

from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field

from jaxeu.core.beliefs.gp.mixture import GPMixture
from jaxeu.experiments.base import Experiment
from jaxeu.experiments.parameters import ContextSizes, Positive

# Exact for the polynomials, and nearly so for the rest, of means over inputs uniform on [−1, 1].
QUERIES, WEIGHTS = np.polynomial.legendre.leggauss(16)


class Misfit(Experiment):
    """A Bayesian polynomial learns y = curvature · x² + noise (latent: its coefficients)."""

    revision = 1
    static = frozenset({"degree", "sizes"})
    outputs: ClassVar = {"epistemic": ("n",), "excess_log_loss": ("n",)}

    degree: Annotated[int, Field(ge=0, le=8)] = 1
    curvature: float = 1.0
    noise_variance: Positive = 0.04
    sizes: ContextSizes = (0, *(2**power for power in range(10)))

    def coordinates(self) -> dict[str, Any]:
        return {"n": self.sizes}

    def footprint(self) -> int:
        return 2**12 + 4 * self.sizes[-1] ** 2

    def simulate(self, key: PRNGKeyArray) -> dict[str, Array]:
        for_inputs, for_noise = jax.random.split(key)
        x, noise = jax.random.uniform(for_inputs, (self.sizes[-1],), float, -1), self.noise_variance
        y = self.curvature * x**2 + noise**0.5 * jax.random.normal(for_noise, x.shape)

        def kernel(a: Array, b: Array) -> Array:
            return sum(((a * b) ** power for power in range(self.degree + 1)), 0 * a)[0]

        def after(size: Array) -> Array:
            model = GPMixture([kernel], noise, latent="function")
            belief = model.condition(x, y, jnp.arange(len(x)) < size)
            law: Any = belief.predict(QUERIES).components
            miss = noise + (law.mean[0] - self.curvature * QUERIES**2) ** 2
            excess = (jnp.log(law.std[0] ** 2 / noise) + miss / law.std[0] ** 2 - 1) / 2
            return (jnp.stack([belief.uncertainty(QUERIES).epistemic, excess]) * WEIGHTS / 2).sum(1)

        return dict(zip(self.outputs, jax.lax.map(after, jnp.array(self.sizes)).T, strict=True))
