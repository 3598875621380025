"""Quantiles of a Poisson mixture, by bisection on the incomplete gamma function.

For large counts that function comes from Temme's uniform expansion, since JAX's own loses as many
digits as the count has.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.scipy.special import gammainc, gammaincc, ndtr
from jaxtyping import Array, Bool, Float

from jaxeu.core.base import checks, loops
from jaxeu.core.base.numerics import divergence, fold


def _tail(count: Array, rate: Array, upper: Bool[Array, "..."]) -> Array:
    """P(K > count) where ``upper``, and P(K ≤ count) elsewhere."""
    a = count + 1
    large = a > (10_000 if rate.dtype == jnp.float64 else 50)  # where the two errors meet
    excess, exponent = (rate - a) / a, divergence(a, rate)
    eta = jnp.sign(excess) * jnp.sqrt(2 * exponent / a)
    near = -1 / 3 + eta * (1 / 12 + eta * (-2 / 135 + eta / 864)) - (1 / 540 + eta / 288) / a
    far = 1 / excess - 1 / eta + (eta**-3 - excess**-3 - excess**-2 - 1 / (12 * excess)) / a
    remainder = jnp.where(abs(eta) < 0.1, near, far) * jnp.exp(-exponent)
    side = jnp.where(upper, -1, 1)
    temme = ndtr(-side * eta * jnp.sqrt(a)) + side * remainder / jnp.sqrt(2 * math.pi * a)
    small = jnp.where(large, 1, a)
    return jnp.where(large, temme, jnp.where(upper, gammainc(small, rate), gammaincc(small, rate)))


def least_count(reaches: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """The least count above ``low`` that ``reaches``, or else ``high``. While the two are far
    apart, the bisection is of their logs."""

    def middle(low: Array, high: Array) -> tuple[Array, Array]:
        geometric = jnp.sqrt(low + 2) * jnp.sqrt(high)
        count = jnp.floor(jnp.where(high / 16 > low + 2, geometric, low + (high - low) / 2))
        return count, (low < count) & (count < high)

    def narrow(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        (low, high), (count, unsettled) = bracket, middle(*bracket)
        reached = reaches(count.clip(0))
        return (
            jnp.where(unsettled & ~reached, count, low),
            jnp.where(unsettled & reached, count, high),
        )

    return loops.while_loop(lambda bracket: middle(*bracket)[1].any(), narrow, (low, high))[1]


@jax.jit
def poisson_quantile(
    rate: Float[Array, "members *batch"],
    weights: Float[Array, "members *#batch"],
    below: Array,
    above: Array,
) -> Float[Array, " *batch"]:
    """The least count with ``below`` at or under it. ``above`` is 1 less that, with its digits."""
    rate, weights, below, above = jax.lax.stop_gradient((rate, weights, below, above))
    upper, tail = below > above, jnp.minimum(below, above).astype(rate.dtype)
    # By Bernstein's inequality, no member has as much as ``tail`` beyond these.
    depth = -jnp.log(jnp.maximum(tail, jnp.finfo(rate.dtype).tiny))
    half = jnp.sqrt(2 * depth * rate) + 1
    low, high = jnp.floor(rate - half).min(0).clip(-1), jnp.ceil(rate + half + depth).max(0)

    def reaches(count: Array) -> Array:
        mass = fold(jnp.add, weights * _tail(count, rate, upper))
        return jnp.where(upper, mass <= tail, mass >= tail)

    count = least_count(reaches, low, high)
    mean = fold(jnp.add, weights * rate)
    count = jnp.where(tail == 0, jnp.where(upper & (mean > 0), math.inf, 0), count)
    return checks.tainted(count, mean + tail)
