"""What a count model predicts: a mixture of counts over a normal log rate."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeu.core.base import block_size, checks
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.printing import labelled
from jaxeu.core.base.pytree import unchecked
from jaxeu.core.measures.counts.lognormal_counts import (
    COUNTS,
    NODES,
    ORDER,
    PANELS,
    REACH,
    LognormalCount,
    entropy_and_information,
    given_count,
    largest_count,
    tail_probability,
)
from jaxeu.core.measures.counts.negative_binomial import NegativeBinomial
from jaxeu.core.measures.counts.poisson import Poisson, checked_counts
from jaxeu.core.measures.counts.poisson_quantile import least_count
from jaxeu.core.measures.laws import common_shape
from jaxeu.core.measures.mixture import Mixture

GRID = np.linspace(-REACH, REACH, 256)  # the components' log rates, in stds from their mean
BLOCK = 1 / 8  # nodes held at once, for each byte of cache


class CountMixture(Mixture):
    """Poisson or negative binomial counts, mixed over a log rate that is normal at each input.

    The mixture is continuous, and its moments, quantiles, ``log_prob`` and decomposition are those
    of the continuous mixture. ``components`` and ``weights`` give it on a grid of 256 rates.
    """

    keeps_float64 = False  # internal: see ``precision.in_beliefs_precision``
    parameters: LognormalCount

    def __init__(self, mean: Array, std: Array, dispersion: Array) -> None:
        """From the log rate's mean and std at each input, which the caller has checked."""
        self._set(parameters=LognormalCount(mean, std, dispersion))

    @property
    def components(self) -> Poisson | NegativeBinomial:
        mean, std, dispersion = self.parameters
        rate = jnp.exp(mean + std * GRID.astype(mean.dtype).reshape(-1, *(1,) * mean.ndim))
        if checks.is_traced(dispersion) or np.any(dispersion):
            return NegativeBinomial(rate, dispersion)
        return unchecked(Poisson, rate=rate)

    @property
    def weights(self) -> Float[Array, " components"]:  # type: ignore[override]
        return jax.nn.softmax(jnp.asarray(-(GRID**2) / 2, self.parameters.mean.dtype))

    @property
    def mean(self) -> Float[Array, " *batch"]:
        return jnp.exp(self.parameters.mean + self.parameters.std**2 / 2)

    @property
    def variance(self) -> Float[Array, " *batch"]:
        _, std, dispersion = self.parameters
        excess = jnp.expm1(std**2) + dispersion * jnp.exp(std**2)
        return self.mean * (1 + self.mean * excess)

    def quantile(self, level: Numbers) -> Array:
        levels = checks.between(level, "level", 0, 1)
        batch = self.parameters.mean.shape
        size = 4 * levels.size * math.prod(batch)
        block_size.check_fits(size, "levels × inputs", "give fewer levels at a time")
        levels = levels.reshape(levels.shape + (1,) * len(batch))
        return _quantiles(self.parameters, levels, 1 - levels)

    def log_prob(self, outcome: Numbers) -> Float[Array, " *batch"]:
        dtype = checks.float_dtype(self.parameters.mean, outcome)
        count = checked_counts(outcome, "outcome", dtype)
        common_shape(law=self.parameters.mean.shape, outcome=count.shape)
        return _log_probs(self.parameters, count)

    def __repr__(self) -> str:
        mean, std, dispersion = self.parameters
        fields = {"log rate's mean": mean, "log rate's std": std, "dispersion": dispersion}
        return labelled("CountMixture", fields)


def _elementwise(function: Callable[..., Any], nodes: int, *arguments: Any) -> Any:
    """``function`` of scalars, over arguments that broadcast, a cache's worth at a time."""
    leaves = jax.tree.leaves(arguments)
    shape, dtype = jnp.broadcast_shapes(*map(jnp.shape, leaves)), jnp.result_type(*leaves)
    flat = jax.tree.map(lambda a: jnp.broadcast_to(a, shape).astype(dtype).ravel(), arguments)
    most = block_size.entries(BLOCK) // nodes
    found = in_slices(lambda some: jax.vmap(function)(*some), flat, most)
    return jax.tree.map(lambda a: a.reshape(shape), found)


@jax.jit
def _log_probs(law: LognormalCount, count: Array) -> Array:
    return _elementwise(lambda law, count: given_count(law, count).log_prob, NODES, law, count)


@jax.jit
def count_information(law: LognormalCount) -> tuple[Array, Array]:
    """``entropy_and_information`` at each input."""
    return _elementwise(entropy_and_information, COUNTS * NODES, law)


@jax.jit
def _quantiles(law: LognormalCount, below: Array, above: Array) -> Array:
    """``above`` is 1 less ``below``, with its digits."""

    def one(law: LognormalCount, below: Array, above: Array) -> Array:
        upper, tail = below > above, jnp.minimum(below, above)
        least = jnp.maximum(tail, jnp.finfo(tail.dtype).tiny)

        def reaches(count: Array) -> Array:
            mass = tail_probability(law, count, upper, least)
            return jnp.where(upper, mass <= tail, mass >= tail)

        zero = checks.tainted(0, tail + sum(law))  # a NaN gets through, and ends the search
        most = zero + largest_count(tail.dtype)
        count = least_count(reaches, zero - 1, most)
        count = jnp.where((count == most) | (above == 0), jnp.inf, jnp.where(below == 0, 0, count))
        return count + zero

    law, below, above = jax.lax.stop_gradient((law, below, above))
    dtype = law.mean.dtype
    return _elementwise(one, 2 * PANELS * ORDER, law, below.astype(dtype), above.astype(dtype))
