"""A Gaussian label that stands for a real one, and gives the value of a pair in closed form.

It takes from the outputs' covariance what the real label is expected to. That makes a value right
for weakly correlated inputs. It is then scaled so that it is right for two labels at one input too.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base.numerics import einsum

NOTHING = 1e-9  # nats


class Proxy(NamedTuple):
    explained: Float[Array, "*inputs rows k"]  # its correlations with the whitened outputs
    size: Float[Array, " *inputs"]  # the norm of the correlations between two at one input
    scale: Float[Array, " *inputs"]  # what two real labels there share, over what those two do

    @classmethod
    def of(cls, explained: Array, shared: Array | None) -> "Proxy":
        """From what ``Likelihood.explained`` returns."""
        square = (einsum("ak,al->kl", explained, explained) ** 2).sum()
        own = _gaussian_information(square, explained.shape[1])
        scale = jnp.ones_like(own) if shared is None else (shared + NOTHING) / (own + NOTHING)
        return cls(explained, jnp.sqrt(square + jnp.finfo(square.dtype).tiny), scale)


def _gaussian_information(square: Array, outputs: int) -> Array:
    """From the sum of the squared canonical correlations, which are taken as equal."""
    return -outputs / 2 * jnp.log1p(-jnp.minimum(square / outputs, 1 - jnp.finfo(square.dtype).eps))


def proxy_value(ours: Proxy, theirs: Proxy, correlation: Float[Array, "c rows t rows"]) -> Array:
    square = einsum("catb,catb->ct", correlation, correlation)
    most = jnp.maximum(ours.size[:, None] * theirs.size, NOTHING**2)
    excess = (jnp.sqrt(ours.scale[:, None] * theirs.scale) - 1) * jnp.minimum(square / most, 1)
    return _gaussian_information(square, ours.explained.shape[-1]) * (1 + excess)
