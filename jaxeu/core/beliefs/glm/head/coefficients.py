"""A head's weights and intercept in the units of the user's features, whatever basis was fitted."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from scipy.linalg import helmert

from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.compilation import jit
from jaxeu.core.base.numerics import einsum
from jaxeu.core.beliefs.glm.design import Design, widest
from jaxeu.core.beliefs.glm.posterior import LEAST_BLOCK, Posterior

PerClass = Float[Array, "features *classes"]


@jit
def weight_moments(posterior: Posterior) -> tuple[PerClass, PerClass]:
    """Their means and standard deviations. A weight is the change in the outputs for a unit step
    in its feature."""
    width = posterior.basis.width
    assert width is not None

    def block(features: Array) -> tuple[Array, Array]:
        steps = jax.nn.one_hot(features, width, dtype=widest())
        return _moments(posterior, posterior.basis.change(steps), steps)

    return in_slices(block, jnp.arange(width), LEAST_BLOCK)


@jit
def intercept(posterior: Posterior) -> Float[Array, " *classes"]:
    """Its mean: that of the outputs where every feature is zero."""
    origin = jnp.zeros((1, posterior.basis.width or 0), widest())
    return _moments(posterior, posterior.basis.design(origin), origin)[0][0]


def _moments(posterior: Posterior, design: Design, x: Array) -> tuple[PerClass, PerClass]:
    gaussian = posterior.weights(x)
    mean, covariance = design.mean(gaussian.mean), gaussian.marginal(design)
    if posterior.likelihood.name != "categorical":
        return mean[:, 0], jnp.sqrt(covariance[:, 0, 0])
    contrasts = helmert(posterior.basis.outputs + 1)
    variances = einsum("kc,pkl,lc->pc", contrasts, covariance, contrasts)
    return einsum("pk,kc->pc", mean, contrasts), jnp.sqrt(variances)
