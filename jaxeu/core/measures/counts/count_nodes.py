"""Poisson masses, and nodes on which to sum them at any rate.

A mass is in saddle-point form (Loader, 2000), which has no cancellation. The nodes are the
trapezoid rule's after a change of variable: for t = 0, 1, 2, …, the count k(t) is t itself at
first, and then steps by a fixed share of √k, the std of a law with that rate. A sum over large
counts is thus an integral, and a law needs under a hundred nodes whatever its rate.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base import checks
from jaxeu.core.base.numerics import divergence

KNEE, BEND = 40, 2  # where the steps start to grow, and over how many nodes
STIRLING = 1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188  # right to 2e-16 from SMALL on
SMALL = 16


class Rule(NamedTuple):
    step: float  # between large counts, in stds
    reach: float  # in stds from a rate
    most: float  # beyond this rate, rounding a count moves it by a visible share of a std


def rule(dtype: Any) -> Rule:
    return Rule(1 / 4, 8.0, 1e18) if dtype == jnp.float64 else Rule(1 / 2, 6.0, 1e10)


def summable(rate: Any) -> Any:
    most, narrow = rule(rate.dtype).most, rate.dtype != jnp.float64
    message = (
        f"a rate of {{}} is past the {most:.0e} up to which {rate.dtype} can sum over counts; "
        f"use {'float64, or ' * narrow}Normal(rate, sqrt(rate))"
    )
    rate = checks.array(rate, "rate")
    return checks.require(rate, rate <= most, message)


def stirling_series(inverse: Array) -> Array:
    """log x! less Stirling's formula, from 1 / x, for x from ``SMALL`` on."""
    return sum((term * inverse ** (2 * n + 1) for n, term in enumerate(STIRLING)), 0 * inverse)


def log_mass(count: Array, rate: Array) -> Array:
    """log p(count), for counts that need not be whole."""
    large, small = jnp.maximum(count, SMALL), jnp.minimum(count, SMALL)
    series = stirling_series(1 / large)
    whole = [math.lgamma(k + 1) + k - k * math.log(k or 1) for k in range(SMALL + 1)]
    at_own_rate = jnp.where(
        count < SMALL - 0.5,
        jnp.asarray(whole, count.dtype)[jnp.round(small).astype(int)],
        jnp.log(2 * math.pi * large) / 2 + series,
    )
    logs = jnp.where(rate == 0, -math.inf, -divergence(count, rate) - at_own_rate)
    return jnp.where(count == 0, -rate, logs)


def nodes(index: Float[Array, " k"]) -> tuple[Array, Array]:
    """The counts k(t), and their weights k′(t)."""
    scale, past = (rule(index.dtype).step / 2) ** 2, (index - KNEE) / BEND
    ramp = jnp.where(index < SMALL, 0, BEND * jax.nn.softplus(past))
    # Under SMALL the ramp would add less than 1e-11, and without it those counts are whole.
    return index + scale * ramp**2, 1 + 2 * scale * ramp * jax.nn.sigmoid(past)


def extent(rate: Any, dispersion: Any = 0.0) -> tuple[Any, Any]:
    """Counts between which a distribution has all its mass. The right tail is the longer."""
    reach = rule(rate.dtype).reach
    spread = reach * dispersion**0.5 + reach**2 / 2 * dispersion  # of a negative binomial's rate
    least, most = rate * math.e**-spread, rate * (1 + spread)
    return (least - reach * least**0.5).clip(0), most + reach * most**0.5 + reach**2 / 6 + 1


def window(rate: Any, dispersion: Any = 0.0) -> tuple[Any, Any]:
    """The indices t of each distribution's first and last nodes, in NumPy or in JAX."""

    def index(count: Any) -> Any:
        past = (count - KNEE).clip(0)
        root = (1 + rule(rate.dtype).step ** 2 * past) ** 0.5
        return (count.clip(None, KNEE) + 2 * past / (1 + root)).round()

    low, high = extent(rate, dispersion)
    return index(low), index(high)
