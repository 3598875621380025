"""Negative binomial counts (NB2), whose variance is rate + dispersion × rate².

A dispersion of 0 gives the Poisson distribution, through the same formulas. They are in
saddle-point form (Loader, 2000), so nothing cancels at a large count or a small dispersion.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, Float

from jaxeu.core.base import checks
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.pytree import Pytree
from jaxeu.core.measures.counts.count_nodes import SMALL, stirling_series
from jaxeu.core.measures.counts.poisson import checked_counts, count_support, count_table
from jaxeu.core.measures.laws import Table

MOST_LOG_RATE = 80.0  # float32 holds little more


class RateLikelihood(NamedTuple):
    """The log likelihood of one count, as a function of the offset log(rate / ``anchor``).

    The anchor is the count itself, or 1 for a count of 0. An offset near 0 keeps its digits where
    the log rate would not. The count need not be whole.
    """

    outcome: Array
    dispersion: Array

    @property
    def anchor(self) -> Array:
        return jnp.where(self.outcome == 0, 1, self.outcome)

    def log_mass(self, log_rate: Array) -> Array:
        return self.at_anchor() + self.change(log_rate - jnp.log(self.anchor))

    def at_anchor(self) -> Array:
        count, dispersion = self.anchor, self.dispersion
        positive = (
            _stirling_error(dispersion / (1 + dispersion * count))
            - _stirling_error(dispersion)
            - _stirling_error(1 / count)
            - (math.log(2 * math.pi) + jnp.log(count) + jnp.log1p(dispersion * count)) / 2
        )
        return jnp.where(self.outcome == 0, -_log1p_ratio(dispersion), positive)

    def change(self, offset: Array) -> Array:
        """The log likelihood, less ``at_anchor``."""
        count, anchor, dispersion = self.outcome, self.anchor, self.dispersion
        odds = dispersion * anchor
        # The cumulant function is symmetric, and keeps its digits at a probability under a half.
        swap = odds > 1
        probability = jnp.where(swap, 1, odds) / (1 + odds)
        size = (1 + dispersion * count) / (1 + odds) * anchor / jnp.maximum(odds, 1)
        fall = size * _cumulant(probability, jnp.where(swap, -offset, offset))
        return (count - anchor) / (1 + odds) * offset - fall.clip(max=jnp.finfo(fall.dtype).max / 4)

    def derivatives(self, offset: Array) -> tuple[Array, Array]:
        """The slope of the log likelihood, and its curvature, which is positive."""
        count, anchor = self.outcome, self.anchor
        offset = jnp.minimum(offset, MOST_LOG_RATE)
        rate = anchor * jnp.exp(offset)
        inflation = 1 + self.dispersion * rate
        slope = (count - anchor - anchor * jnp.expm1(offset)) / inflation
        return slope, rate / inflation * ((1 + self.dispersion * count) / inflation)

    @property
    def bend(self) -> Array:
        """The offset near which the log likelihood's slope changes by its first unit."""
        return -jnp.log(jnp.maximum(self.dispersion, 1))


def _stirling_error(inverse: Array) -> Array:
    """log x! less Stirling's formula, from 1 / x."""
    x = 1 / jnp.maximum(inverse, 1 / SMALL)
    direct = gammaln(x + 1) - (x + 0.5) * jnp.log(x) + x - math.log(2 * math.pi) / 2
    return jnp.where(inverse > 1 / SMALL, direct, stirling_series(jnp.minimum(inverse, 1 / SMALL)))


def _log1p_ratio(x: Array) -> Array:
    """log(1 + x) / x."""
    small = abs(x) < jnp.finfo(x.dtype).eps ** 0.5
    safe = jnp.where(small, 1, x)
    return jnp.where(small, 1 - x / 2, jnp.log1p(safe) / safe)


def _cumulant(p: Array, t: Array) -> Array:
    """A centred Bernoulli(p) variable's cumulant function, over p. At p = 0 it is eᵗ − 1 − t."""
    near = abs(t) < (1000 * jnp.finfo(t.dtype).eps) ** 0.2  # where the two errors meet
    x, variance, skew = jnp.where(near, t, 0), p * (1 - p), 1 - 2 * p
    series = 1 / 2 + x * (
        skew / 6 + x * (1 - 6 * variance + x * skew * (1 - 12 * variance) / 5) / 24
    )
    growth = jnp.expm1(jnp.minimum(t, MOST_LOG_RATE))
    past = t > MOST_LOG_RATE  # where the function is a straight line
    slope = 1 / jnp.where(past, jnp.maximum(p, math.exp(-MOST_LOG_RATE)), 1)
    beyond = jnp.where(past, t - MOST_LOG_RATE, 0) * slope
    direct = growth * _log1p_ratio(p * growth) + beyond - t
    return jnp.where(near, (1 - p) * x * x * series, direct)


class NegativeBinomial(Pytree):
    """The components of a ``CountMixture``, which has checked their parameters."""

    rate: Float[Array, " *batch"]
    dispersion: Float[Array, " *batch"]

    def __init__(self, rate: Array, dispersion: Array) -> None:
        self._set(rate=rate, dispersion=jnp.broadcast_to(dispersion, rate.shape))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.rate.shape

    def log_prob(self, outcome: Numbers) -> Float[Array, " *batch"]:
        count = checked_counts(outcome, "outcome", checks.float_dtype(self.rate, outcome))
        return _log_mass(count, self.rate, self.dispersion)

    def support(self) -> tuple[Array, float]:
        return count_support(self.rate, self.dispersion), 1.0

    def __table__(self) -> Table:
        return count_table(_log_mass, self.rate, self.dispersion)


@jax.jit
def _log_mass(count: Array, rate: Array, dispersion: Array) -> Array:
    log_rate = jnp.log(jnp.maximum(rate, jnp.finfo(rate.dtype).tiny))
    return RateLikelihood(count, dispersion).log_mass(log_rate)
