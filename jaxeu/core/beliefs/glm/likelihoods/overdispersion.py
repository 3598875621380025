"""Estimates the dispersion of negative binomial counts about fitted rates.

The estimate maximises Cox and Reid's (1987) adjusted profile likelihood, which allows for the
weights that were fitted to the same counts, as REML does. It is 0 unless a likelihood-ratio test
rejects the Poisson distribution.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base import loops
from jaxeu.core.measures.counts.negative_binomial import RateLikelihood

# The log likelihood ratios at which a dispersion is taken up, and under which it is dropped. The
# gap stops a fit from going back and forth. For Poisson counts, twice the ratio is 0 or χ²(1) with
# even odds, so they pass these once in 400 and once in 140 fits.
TAKEN_UP, DROPPED = 4.0, 3.0
LEAST_LOG, MOST_LOG = -23.0, 5.0  # of a dispersion: from 1e-10 to 150
POINTS, LEVELS = 9, 4  # of the grid search, whose last spacing is 0.05 in the log


def fitted_dispersion(
    y: Float[Array, " n"],
    log_rate: Float[Array, " n"],
    leverage: Float[Array, " n"],
    counts: Float[Array, " n"],
    now: Array,
) -> Array:
    """The next dispersion, from the log rates and leverages of a fit at the dispersion ``now``.

    Each row counts ``counts`` times. To alternate this with the fit climbs the adjusted likelihood.
    """
    rate = jnp.exp(log_rate)

    def adjusted(dispersion: Array) -> Float[Array, " n"]:
        # The adjustment is −½ log det of the weights' precision. Hadamard's inequality bounds its
        # change by a term for each row, in the ratio of the row's information to what it is now.
        ratio = (1 + now * rate) / (1 + dispersion * rate)
        adjustment = -jnp.log(1 - leverage + leverage * ratio) / 2
        return counts * RateLikelihood(y, dispersion).log_mass(log_rate) + adjustment

    present = adjusted(now)

    def gain(dispersion: Array) -> Array:
        return jnp.where(counts > 0, adjusted(dispersion) - present, 0).sum()

    def refine(centre: Array, spacing: Array) -> tuple[Array, tuple[Array, Array]]:
        """The best point of a grid; and the top and height of the parabola through it."""
        logs = centre + spacing * (jnp.arange(POINTS, dtype=y.dtype) - POINTS // 2)
        gains = jax.lax.map(gain, jnp.exp(logs))
        best = jnp.clip(gains.argmax(), 1, POINTS - 2)
        left, middle, right = gains[best - 1], gains[best], gains[best + 1]
        bend = jnp.maximum(2 * middle - left - right, jnp.finfo(y.dtype).tiny)
        return logs[best], (
            logs[best] + spacing * jnp.clip((right - left) / bend / 2, -1, 1),
            middle,
        )

    spacings = (MOST_LOG - LEAST_LOG) / (POINTS - 1) / (POINTS // 2) ** jnp.arange(LEVELS)
    centre = jnp.asarray((LEAST_LOG + MOST_LOG) / 2, y.dtype)
    _, (tops, heights) = loops.scan(refine, centre, spacings.astype(y.dtype))
    log_ratio = heights[-1] - gain(jnp.zeros_like(now))
    # The rates are held fixed, which overstates the ratio by more as the leverages grow.
    log_ratio *= 1 - leverage.sum() / jnp.maximum(counts.sum(), 1)
    return jnp.where(log_ratio > jnp.where(now > 0, DROPPED, TAKEN_UP), jnp.exp(tops[-1]), 0)
