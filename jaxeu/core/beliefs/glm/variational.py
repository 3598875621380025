"""Fits a Gaussian to the posterior over the weights, by maximising the evidence lower bound.

At the optimum the precision is the prior's plus each row's *expected* curvature, and the expected
gradient is zero (Opper and Archambeau, 2009). Each round takes a Newton step for the mean, and then
moves the rows' variances towards those that the precision implies. Variances that the evidence is
to choose take MacKay's (1992) update. Laplace's method would leave the rows' variances at 0.
"""

from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base import block_size, loops
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.compilation import jit
from jaxeu.core.base.numerics import einsum
from jaxeu.core.beliefs.glm.design import Design, Features
from jaxeu.core.beliefs.glm.likelihoods.protocol import Likelihood, Site
from jaxeu.core.beliefs.glm.precision import Prior, Round, factored_round, full_round, rotated

MAX_ROUNDS = 300
SETTLED = 5e-3  # the change in a log variance; and the nats that another step would gain
PATIENCE, ROUGHLY_SETTLED = 60, 0.2  # see ``tolerance``
FULL_ROUND = 3e10  # (rows + weights) × weights², past which the rounds factor the covariance


class Trained(Enum):
    """Where the evidence is taken, for a mean that stays at trained weights.

    Those are a mode of the posterior only if weight decay has had time to act. Otherwise they still
    hold their random initial values, which would pass for a wide prior; and a network that has
    learned its labels by heart shows no noise. The optimum of the linear model has neither fault
    (Antorán et al., 2022).
    """

    AT_WEIGHTS = auto()
    AT_OPTIMUM = auto()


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
    bound: Array  # on the log evidence, if the prior's weights are independent


class Spread(NamedTuple):
    """The covariance of each row's outputs, or its diagonal, on its way to a fixed point."""

    covariance: Float[Array, "n k k"] | Float[Array, "n k"]
    stride: Array
    last_move: Float[Array, " n"]

    @classmethod
    def start(cls, covariance: Array) -> "Spread":
        dtype = covariance.dtype
        return cls(covariance, jnp.asarray(0.8, dtype), jnp.zeros(len(covariance), dtype))

    def towards(self, implied: Array, counts: Array) -> tuple["Spread", Array]:
        """A step, and the relative distance that was left. The stride halves when the rows turn
        back, since a wide prior makes them overshoot."""
        old, new = (
            a.sum(1) if a.ndim == 2 else jnp.trace(a, axis1=1, axis2=2)
            for a in (self.covariance, implied)
        )
        move = counts * jnp.log((0.1 + new) / (0.1 + old))
        turned = (move * self.last_move).sum() < -0.3 * (self.last_move**2).sum()
        stride = jnp.where(turned, self.stride / 2, jnp.minimum(1.2 * self.stride, 0.9))
        share = stride * jnp.minimum(1, (2 + old) / jnp.maximum(new - old, 1e-9))
        covariance = self.covariance + (share * (implied - self.covariance).T).T
        change = jnp.sqrt((move * move).sum() / jnp.maximum(counts.sum(), 1))
        return Spread(covariance, stride, move), change


class State(NamedTuple):
    mean: Array
    spread: Spread
    variance: Array  # the prior's
    dispersion: Array
    unsettled: Array
    rounds: Array


@partial(jit, static_argnames="trained")
def fit(
    rows: Rows, likelihood: Likelihood, prior: Prior, start: Array, trained: Trained | None = None
) -> Fit:
    """If the weights are ``trained``, the mean stays at ``start``."""
    n, dtype, normal = len(rows.y), start.dtype, likelihood.name == "normal"
    missed = average((rows.y - rows.design.mean(start)[:, 0]) ** 2, rows.counts)
    typical, variance = prior.typical, prior.variance
    if variance is None and trained:
        squares = average((rows.design.matrix**2).reshape(n, -1).sum(1), rows.counts)
        typical = (missed if normal else 1) / squares
        variance = jnp.maximum(typical, prior.typical)
    first = State(
        start,
        Spread.start(rows.design.unexplained),
        jnp.asarray(typical if variance is None else variance, dtype),
        likelihood.first_dispersion(missed),
        jnp.asarray(jnp.inf, dtype),
        jnp.zeros((), int),
    )

    def derivatives(state: State, means: Array) -> tuple[Array, Array]:
        labels = likelihood.with_dispersion(state.dispersion)
        return each_row(labels.derivatives, means, state.spread.covariance, rows.y, rows.counts)

    def advance(design: Design, solve: Callable[..., Round], state: State) -> State:
        means, now = design.mean(state.mean), prior._replace(variance=state.variance)
        gradient, curvature = derivatives(state, means)
        slope = design.transposed(gradient) + now.gradient(state.mean)
        found = solve(design, curvature, now, slope)
        mean, gain, moved = state.mean, jnp.zeros((), dtype), design.times(found.step)
        if not trained:
            gain = einsum("w,w->", slope, found.step)

            def slope_at(length: Array) -> Array:
                rows_part = (derivatives(state, means + length * moved)[0] * moved).sum()
                return rows_part + (now.gradient(mean + length * found.step) * found.step).sum()

            length = 1 if normal else step_length(slope_at, gain)
            mean, means = mean + length * found.step, means + length * moved
        elif trained is Trained.AT_OPTIMUM and normal:
            means = less_flattering(means, means + moved, rows.y, rows.counts)
        new = state._replace(mean=mean, rounds=state.rounds + 1)
        if prior.variance is None:
            update = _next_trained_variance if trained else next_variance
            determined = prior.shared(found.determined).sum()
            mode = mean + found.step if trained is Trained.AT_OPTIMUM else mean
            variance = update(prior.shared(mode), determined, state.variance, typical)
            new = new._replace(variance=variance)
        changes = [gain, abs(jnp.log(new.variance / state.variance))]
        if likelihood.fits_dispersion:
            sites = jax.vmap(Site.of)(means, state.spread.covariance)
            freedom = rows.counts.sum() - found.determined.sum()
            dispersion, change = likelihood.with_dispersion(state.dispersion).next_dispersion(
                sites, rows.y, rows.counts, freedom, first.dispersion
            )
            if normal and (prior.intercepts is not None or trained is Trained.AT_OPTIMUM):
                # With fewer rows than features the evidence often peaks at no noise at all. Chung
                # et al.'s (2013) boundary-avoiding prior prevents that, for one degree of freedom.
                dispersion += state.dispersion / jnp.maximum(freedom, 0.5)
                change = abs(jnp.log(dispersion / state.dispersion))
            new = new._replace(dispersion=dispersion)
            changes.append(change)
        if not normal:
            spread, change = state.spread.towards(found.marginal(), rows.counts)
            new = new._replace(spread=spread)
            changes.append(change)
        return new._replace(unsettled=jnp.stack(changes).max())

    def settled(state: State) -> Array:
        loosens = prior.variance is None and not normal and trained is not Trained.AT_WEIGHTS
        return state.unsettled <= (tolerance(state.rounds) if loosens else SETTLED)

    last = first
    if not normal or prior.variance is None or likelihood.fits_dispersion:
        design, solve, forth, back = rows.design, full_round, lambda w: w, lambda w: w
        large = (n + len(start)) * len(start) ** 2 > FULL_ROUND
        if large and isinstance(design, Features) and prior.precision is None:
            (design, forth, back), solve = rotated(design, prior), factored_round
        last = loops.while_loop(
            lambda state: (
                ~(settled(state) | jnp.isnan(state.unsettled)) & (state.rounds < MAX_ROUNDS)
            ),
            partial(advance, design, solve),
            first._replace(mean=forth(start)),
        )
        last = last._replace(mean=back(last.mean))
    gradient, curvature = derivatives(last, rows.design.mean(last.mean))
    now, labels = (
        prior._replace(variance=last.variance),
        likelihood.with_dispersion(last.dispersion),
    )
    slope = rows.design.transposed(gradient) + now.gradient(last.mean)
    found = full_round(rows.design, curvature, now, slope)
    mean = last.mean + found.step if normal and not trained else last.mean
    given = rows.design.mean(mean), last.spread.covariance, rows.y, rows.counts
    # The second term stands for the trace in the divergence from the prior.
    twice_bound = 2 * each_row(labels.expected_log_likelihood, *given).sum()
    twice_bound += (curvature * last.spread.covariance).sum() + (now.gradient(mean) * mean).sum()
    twice_bound -= found.log_determinant + jnp.log(now.variances(mean)).sum()
    return Fit(
        mean,
        found.covariance,
        last.variance,
        labels,
        (last.rounds == 0) | settled(last),
        found.amplified,
        rows.counts.sum() - found.determined.sum(),
        gradient,
        curvature,
        twice_bound / 2,
    )


def tolerance(rounds: Array) -> Array:
    """For a prior that the evidence chooses. If the classes are separable, the evidence hardly
    depends on a wide prior, and the rounds wander with the quadrature's error. So after
    ``PATIENCE`` rounds the tolerance loosens, and it is ``ROUGHLY_SETTLED`` after twice as many."""
    return SETTLED * (ROUGHLY_SETTLED / SETTLED) ** jnp.clip(rounds / PATIENCE - 1, 0, 1)


def each_row(
    function: Callable[[Site, Array], Any], means: Array, spread: Array, y: Array, counts: Array
) -> Any:
    """``function(site, label)`` for each row, and zero for those that do not count."""

    def one(row: tuple[Array, Array, Array, Array]) -> Any:
        mean, covariance, label, count = row
        found = function(Site.of(mean, covariance), label)
        return jax.tree.map(lambda a: jnp.where(count == 0, 0, a * count), found)

    most = block_size.entries(1) // (128 * means.shape[1])
    return in_slices(jax.vmap(one), (means, spread, y, counts), most)


def average(values: Array, counts: Array) -> Array:
    """Over the rows that count; but 1 in place of 0, since it serves as a scale."""
    mean = (counts * values).sum() / jnp.maximum(counts.sum(), 1)
    return jnp.where(mean > 0, mean, 1)


def next_variance(weights: Array, determined: Array, now: Array, typical: Array) -> Array:
    """MacKay's update, under a conjugate hyperprior that counts as one ``typical`` weight. With no
    signal in sight, the evidence alone would take the variance to zero, and all doubt with it."""
    best = ((weights * weights).sum() + typical) / (determined + 1)
    return jnp.clip(best, now / 10, now * 10)


def _next_trained_variance(weights: Array, determined: Array, now: Array, typical: Array) -> Array:
    """Half of MacKay's update, since with fixed weights the whole would swing without end."""
    best = (weights * weights).sum() / jnp.maximum(determined, 1e-9)
    best = jnp.maximum(best, typical / (1 + determined))
    return jnp.clip(jnp.sqrt(best * now), now / 10, now * 10)


def less_flattering(trained: Array, optimal: Array, y: Array, counts: Array) -> Array:
    """Whichever outputs miss normal labels by more."""
    misses = [(counts * (y - each[:, 0]) ** 2).sum() for each in (trained, optimal)]
    return jnp.where(misses[0] >= misses[1], trained, optimal)


def step_length(slope_at: Callable[[Array], Array], gain: Array) -> Array:
    """Shortens a Newton step until it no longer passes far beyond the top of its line."""

    def shorten(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        tries, length, slope = state
        length *= jnp.where(tries == 0, 1, jnp.fmax(gain / (gain - slope), 0.2))
        return tries + 1, length, slope_at(length)

    def too_far(state: tuple[Array, Array, Array]) -> Array:
        return (state[0] < 40) & ~(state[2] >= -0.3 * gain - SETTLED / 100)

    one = jnp.ones_like(gain)
    return loops.while_loop(too_far, shorten, (jnp.zeros((), int), one, -jnp.inf * one))[1]
