"""A Poisson or negative binomial count whose log rate is ``mean + std · u``, for a unit normal u.

The integral over u is adapted to each count, about its own mode (Liu and Pierce, 1994), so it is as
right in the far tails as in the bulk. The sum over counts takes the small ones singly, and then
strides. Every function here is about one such distribution.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Array, Bool

from jaxeu.core.base import loops
from jaxeu.core.base.normal_points import sinh_rule
from jaxeu.core.measures.counts.negative_binomial import RateLikelihood

COUNTS, NODES = 160, 40  # in the sum over counts, and in the integral over u at each
REACH = 5.5  # in stds of the log rate: the sum over counts leaves out a mass of 4e-8
DEPTH = 22.0  # in nats below its peak, where an integrand is cut off
NEWTON_STEPS = 10  # a step gains a nat at worst, and the start is within 6
HALVINGS = 7  # of the range in which an end of the integral lies
PANELS, ORDER = 24, 8  # for each factor of a tail probability, and the nodes in each panel


class LognormalCount(NamedTuple):
    mean: Array  # of the log rate
    std: Array
    dispersion: Array


class GivenCount(NamedTuple):
    """A count's log probability, and the posterior of u that it leaves."""

    log_prob: Array
    mean: Array
    variance: Array
    divergence: Array  # of that posterior from the prior


def largest_count(dtype: jnp.dtype) -> float:
    """It leaves room for the products in a count's likelihood."""
    return float(jnp.finfo(dtype).max) / 1e3


def given_count(law: LognormalCount, count: Array) -> GivenCount:
    likelihood, std = RateLikelihood(count, law.dispersion), law.std
    mode, offset, width = _mode(law, likelihood)

    def has_fallen(step: Array) -> Array:
        gained = likelihood.change(offset + std * step) - likelihood.change(offset)
        return step * (mode + step / 2) - gained > DEPTH

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        near, far = bracket
        middle = jnp.sqrt(near) * jnp.sqrt(far)
        fallen = has_fallen(jnp.array([-1, 1], std.dtype) * middle)
        return jnp.where(fallen, near, middle), jnp.where(fallen, middle, far)

    # The integrand is log-concave, and falls at least as fast as the prior does.
    bracket = jnp.minimum(width, 1 / std).repeat(2), jnp.full(2, (2 * DEPTH) ** 0.5, std.dtype)
    left, right = loops.fori_loop(0, HALVINGS, halve, jax.lax.stop_gradient(bracket))[1]
    bend = jnp.clip((likelihood.bend - offset) / std, -left, right)
    steps, log_weights = sinh_rule(bend, jnp.minimum(2 / std, 4 * right), -left, right, NODES)
    changes = likelihood.change(offset + std * steps)
    joint = log_weights - mode * (steps + mode / 2) + changes
    posterior, evidence = jax.nn.softmax(joint), jax.nn.logsumexp(joint)
    shift = (posterior * steps).sum()
    return GivenCount(
        log_prob=jnp.minimum(likelihood.at_anchor() + evidence, 0),
        mean=mode + shift,
        variance=(posterior * (steps - shift) ** 2).sum(),
        divergence=jnp.maximum((posterior * (changes - evidence)).sum(), 0),
    )


def _mode(law: LognormalCount, likelihood: RateLikelihood) -> tuple[Array, Array, Array]:
    """The posterior's mode as a value of u and as an offset, and its width in u.

    The likelihood's slope is a sigmoid in the offset. Newton's method approaches the mode from one
    side if it starts between the mode and that sigmoid's inflection.
    """
    count, anchor, variance = likelihood.outcome, likelihood.anchor, law.std**2
    prior = law.mean - jnp.log(anchor)

    def newton(offset: Array) -> tuple[Array, Array, Array]:
        slope, curvature = likelihood.derivatives(offset)
        # The share of u's variance that is left. A quotient's gradient would overflow.
        left = jnp.exp(-jnp.log1p(variance * curvature))
        mode = law.std * left * (slope + curvature * (offset - prior))
        moved = left * (prior + variance * (slope + curvature * offset))
        return mode, moved, jnp.sqrt(left)

    # The mode comes before the offset at which the slope matches the prior's pull at 0, if any.
    pull = prior / variance
    matched = jnp.log1p((count - anchor + pull) / anchor) - jnp.log1p(-law.dispersion * pull)
    high = jnp.where(prior > 0, jnp.fmin(prior, jnp.maximum(matched, 0)), 0)
    low = jnp.where(count == 0, -jnp.inf, jnp.where(prior < 0, jnp.fmax(prior, matched), 0))
    start = jax.lax.stop_gradient(jnp.clip(-jnp.log(law.dispersion * anchor), low, high))
    found = loops.fori_loop(0, NEWTON_STEPS, lambda _, offset: newton(offset)[1], start)
    return newton(jax.lax.stop_gradient(found))


def over_counts(law: LognormalCount) -> tuple[Array, GivenCount]:
    """The weights of counts that cover the distribution, and what each count leaves."""
    counts, strides = _counts(jax.lax.stop_gradient(law))
    given = jax.vmap(given_count, (None, 0))(law, counts)
    return jax.nn.softmax(given.log_prob + jnp.log(strides)), given


def entropy_and_information(law: LognormalCount) -> tuple[Array, Array]:
    """The count's entropy, and its mutual information with the log rate."""
    weights, given = over_counts(law)
    information = (weights * given.divergence).sum()
    return jnp.maximum(-(weights * given.log_prob).sum(), information), information


def _counts(law: LognormalCount) -> tuple[Array, Array]:
    """Counts that cover the distribution, and the stride at each: the trapezoid rule in rank."""
    mean, std, dispersion = law
    # A negative binomial count is Poisson at a rate times a gamma factor. These are its bounds.
    spread = REACH * jnp.sqrt(dispersion) + REACH**2 / 2 * dispersion
    least = jnp.exp(mean - REACH * std - spread)
    most = jnp.minimum(jnp.exp(mean + REACH * std) * (1 + spread), largest_count(mean.dtype))
    low = jnp.floor(jnp.maximum(least - 7 * least**0.5, 0))
    local_std = jnp.hypot(least**0.5, low * jnp.sqrt(std**2 + dispersion))
    step = jnp.where(low > 0, jnp.maximum(local_std / 2, 1), 1)
    rank = jnp.arange(COUNTS, dtype=mean.dtype)
    beyond = jnp.maximum(most + 7 * most**0.5 + 12 - low - step * rank[-1], 0)
    # The extra stride starts at e⁻¹⁴ of a step, so that the first counts are whole.
    growth = (jnp.log1p(beyond / step) + 14) / rank[-1]
    extra = jnp.where(rank > 0, jnp.exp(jnp.log(beyond) + growth * (rank - rank[-1])), 0)
    return low + step * rank + extra, step + growth * extra


def tail_probability(
    law: LognormalCount, count: Array, upper: Bool[Array, ""], least: Array
) -> Array:
    """P(K > count) if ``upper``, and P(K ≤ count) if not. It keeps its digits down to ``least``.

    K ≤ k when the log rate is under a threshold, whose density at t is (k + 1) p(k + 1 | t). The
    integral of that density against the normal's distribution function is by Gauss-Legendre panels,
    with a set of edges for each factor, since either may be far sharper than the other.
    """
    following, dtype = count + 1, law.mean.dtype
    likelihood, depth = RateLikelihood(following, law.dispersion), DEPTH - jnp.log(least)
    width = jnp.sqrt(1 / following + law.dispersion)
    low = -jnp.sqrt(2 * depth) * width - depth / following
    high = jnp.sqrt(2 * depth) * width + depth * law.dispersion
    scale = 2 * jnp.minimum(width, 1)
    first, last = (jnp.arcsinh((end - likelihood.bend) / scale) for end in (low, high))
    density_edges = likelihood.bend + scale * jnp.sinh(jnp.linspace(first, last, PANELS + 1))
    prior = law.mean - jnp.log(following)
    normal_edges = prior + law.std * jnp.sqrt(2 * depth) * jnp.linspace(-1, 1, PANELS, dtype=dtype)
    edges = jnp.sort(jnp.concatenate([density_edges, normal_edges.clip(low, high)]))

    nodes, weights = (a.astype(dtype) for a in np.polynomial.legendre.leggauss(ORDER))
    half = jnp.diff(edges)[:, None] / 2
    offsets = edges[:-1, None] + half * (1 + nodes)
    masses = half * weights * jnp.exp(likelihood.change(offsets))
    z = jnp.where(upper, -1, 1) * (offsets - prior) / law.std
    return (masses * ndtr(z)).sum() / masses.sum()
