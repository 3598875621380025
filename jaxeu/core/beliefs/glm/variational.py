"""Fits a Gaussian to the posterior over the weights, by maximising the evidence lower bound.

At the optimum the precision is the prior's plus each row's *expected* curvature, and the expected
gradient is zero (Opper and Archambeau, 2009). Each round takes a Newton step for the mean, and then
moves the rows' variances towards those that the precision implies. Variances that the evidence is
to choose take MacKay's (1992) update. Laplace's method would leave the rows' variances at 0.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base import block_size
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.numerics import einsum
from jaxeu.core.beliefs.glm.design import Design, Features
from jaxeu.core.beliefs.glm.likelihoods.normal import NormalLikelihood
from jaxeu.core.beliefs.glm.likelihoods.protocol import Likelihood, Site
from jaxeu.core.beliefs.glm.precision import Prior, factored_round, full_round, rotated

MAX_ROUNDS = 300
SETTLED = 5e-3  # the change in a log variance; and the nats that another step would gain
FULL_ROUND = 3e10  # (rows + weights) × weights², past which the rounds factor the covariance
REACH = 1e6  # how far the evidence may take a variance from its first guess


class Rows(NamedTuple):
    design: Design
    y: Float[Array, " n"]
    counts: Float[Array, " n"]  # 1, or 0 if masked


class Fit(NamedTuple):
    mean: Float[Array, " weights"]
    covariance: Float[Array, "weights weights"]
    prior_variance: Any
    likelihood: Likelihood
    converged: Array
    amplified: Array
    freedom: Array  # the rows, less the weights that they determine
    gradient: Float[Array, "n k"]  # of each row's expected log likelihood
    curvature: Float[Array, "n k k"]


class State(NamedTuple):
    mean: Array
    spread: Float[Array, "n k k"]  # the covariance of each row's outputs
    variance: Array  # the prior's
    dispersion: Array
    stride: Array
    last_move: Float[Array, " n"]
    unsettled: Array
    rounds: Array


@partial(jax.jit, static_argnames="trained")
def fit(
    rows: Rows, likelihood: Likelihood, prior: Prior, start: Array, trained: bool = False
) -> Fit:
    """If the weights are ``trained``, the mean stays at ``start``."""
    (n, k), dtype = rows.design.offset.shape, start.dtype
    normal = isinstance(likelihood, NormalLikelihood)
    choose_prior = prior.variance is None
    variance, wide, missed = _guesses(rows, start, normal)
    if trained:  # The evidence then has one peak; and dead units would make ``wide`` vast.
        wide = jnp.maximum(variance, (start * start).mean())
    first = State(
        start,
        rows.design.unexplained,
        wide if choose_prior else jnp.asarray(prior.variance, dtype),
        likelihood.first_dispersion(missed),
        jnp.asarray(0.8, dtype),
        jnp.zeros(n, dtype),
        jnp.asarray(jnp.inf, dtype),
        jnp.zeros((), int),
    )

    def derivatives(state: State, means: Array) -> tuple[Array, Array]:
        labels = likelihood.with_dispersion(state.dispersion)

        def one(row: tuple[Array, ...]) -> tuple[Array, Array]:
            gradient, curvature = labels.derivatives(Site.of(*row[:2]), row[2])
            return jax.tree.map(
                lambda a: jnp.where(row[3] == 0, 0, a * row[3]), (gradient, curvature)
            )

        each = means, state.spread, rows.y, rows.counts
        return in_slices(jax.vmap(one), each, block_size.entries(1) // (128 * k))

    def advance(design: Design, solve: Callable[..., Any], state: State) -> State:
        means, now = design.mean(state.mean), prior._replace(variance=state.variance)
        gradient, curvature = derivatives(state, means)
        pull = now.gradient(state.mean)
        slope = design.transposed(gradient) + pull
        found = solve(design, curvature, now, slope)
        mean, gain = state.mean, jnp.zeros((), dtype)
        if not trained:
            gain, moved = einsum("w,w->", slope, found.step), design.times(found.step)

            def slope_at(length: Array) -> Array:
                rows_part = (derivatives(state, means + length * moved)[0] * moved).sum()
                return rows_part + (now.gradient(mean + length * found.step) * found.step).sum()

            length = 1 if normal else _step_length(slope_at, gain)
            mean, means = mean + length * found.step, means + length * moved
        new = state._replace(mean=mean, rounds=state.rounds + 1)
        if choose_prior:
            best = einsum("w,w->", mean, mean) / jnp.maximum(found.determined, 1e-9)
            # With no signal in sight the evidence would take it to zero, and all doubt with it.
            best = jnp.maximum(best, variance / (1 + found.determined))
            if trained:  # the whole update would then swing about its goal without end
                best = jnp.sqrt(best * state.variance)
            new = new._replace(variance=_towards(best, state.variance, wide))
        changes = [gain, abs(jnp.log(new.variance / state.variance))]
        if likelihood.fits_dispersion:
            sites = jax.vmap(Site.of)(means, state.spread)
            dispersion, change = likelihood.with_dispersion(state.dispersion).next_dispersion(
                sites, rows.y, rows.counts, rows.counts.sum() - found.determined, first.dispersion
            )
            new = new._replace(dispersion=dispersion)
            changes.append(change)
        if not normal:
            new, change = _spread_towards(new, found.marginal(), rows.counts)
            changes.append(change)
        return new._replace(unsettled=jnp.stack(changes).max())

    last = first
    if not normal or choose_prior or likelihood.fits_dispersion:
        design, solve, forth, back = rows.design, full_round, lambda w: w, lambda w: w
        large = (n + len(start)) * len(start) ** 2 > FULL_ROUND
        if large and isinstance(design, Features) and prior.precision is None:
            (design, forth, back), solve = rotated(design), factored_round
        last = jax.lax.while_loop(
            lambda state: (state.unsettled > SETTLED) & (state.rounds < MAX_ROUNDS),
            partial(advance, design, solve),
            first._replace(mean=forth(start)),
        )
        last = last._replace(mean=back(last.mean))
    gradient, curvature = derivatives(last, rows.design.mean(last.mean))
    now = prior._replace(variance=last.variance)
    slope = rows.design.transposed(gradient) + now.gradient(last.mean)
    found = full_round(rows.design, curvature, now, slope)
    return Fit(
        last.mean + found.step if normal and not trained else last.mean,
        found.covariance,
        last.variance,
        likelihood.with_dispersion(last.dispersion),
        (last.rounds == 0) | (last.unsettled <= SETTLED),
        found.amplified,
        rows.counts.sum() - found.determined,
        gradient,
        curvature,
    )


def _guesses(rows: Rows, start: Array, normal: bool) -> tuple[Array, Array, Array]:
    """A prior variance at which the outputs are as large as the labels need; one at which even the
    smaller features could make them so; and the labels' mean squared gap from the outputs.

    If the features' scales differ, the evidence has a lesser peak where only the largest counts.
    From the wider start it comes to the other first.
    """

    def average(values: Array) -> Array:
        mean = (rows.counts * values).sum() / jnp.maximum(rows.counts.sum(), 1)
        return jnp.where(mean > 0, mean, 1)

    design = rows.design
    squares = average((design.matrix**2).reshape(len(rows.y), -1).sum(1))
    missed = average((rows.y - design.mean(start)[:, 0]) ** 2)
    columns, shares = design.matrix.reshape(len(rows.y), -1), rows.counts / rows.counts.sum()
    centre = einsum("n,np->p", shares, columns)
    variances = einsum("n,np->p", shares, (columns - centre) ** 2)
    small = jnp.nanquantile(
        jnp.where(variances > 1e-10 * centre**2, variances, jnp.nan), 0.25, method="lower"
    )
    size = missed if normal else 1
    return size / squares, 10 * size / jnp.fmin(squares, len(centre) * small), missed


def _towards(best: Array, now: Array, guess: Array) -> Array:
    return jnp.clip(jnp.clip(best, now / 10, now * 10), guess / REACH**3, guess * REACH)


def _step_length(slope_at: Callable[[Array], Array], gain: Array) -> Array:
    """Shortens a Newton step until it no longer passes far beyond the top of its line."""

    def shorten(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        tries, length, slope = state
        length *= jnp.where(tries == 0, 1, jnp.fmax(gain / (gain - slope), 0.2))
        return tries + 1, length, slope_at(length)

    def too_far(state: tuple[Array, Array, Array]) -> Array:
        return (state[0] < 40) & ~(state[2] >= -0.3 * gain - SETTLED / 100)

    one = jnp.ones_like(gain)
    return jax.lax.while_loop(too_far, shorten, (jnp.zeros((), int), one, -jnp.inf * one))[1]


def _spread_towards(state: State, implied: Array, counts: Array) -> tuple[State, Array]:
    """The stride halves when the rows turn back, since a wide prior makes them overshoot."""
    old, new = (jnp.trace(a, axis1=1, axis2=2) for a in (state.spread, implied))
    move = counts * jnp.log((0.1 + new) / (0.1 + old))
    turned = (move * state.last_move).sum() < -0.3 * (state.last_move**2).sum()
    stride = jnp.where(turned, state.stride / 2, jnp.minimum(1.2 * state.stride, 0.9))
    share = stride * jnp.minimum(1, (2 + old) / jnp.maximum(new - old, 1e-9))
    spread = state.spread + share[:, None, None] * (implied - state.spread)
    change = jnp.sqrt((move * move).sum() / jnp.maximum(counts.sum(), 1))
    return state._replace(spread=spread, stride=stride, last_move=move), change
