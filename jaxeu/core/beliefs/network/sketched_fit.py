"""The variational fit of a network with many weights and many rows, through ``Sketch``.

A sketch is a pass through the network, so there are few rounds, and each settles on the host all
that needs no new sketch. The rank doubles until the well-determined weights are well below it.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeu.core.base import checks
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.numerics import einsum
from jaxeu.core.base.progress import steps
from jaxeu.core.beliefs.glm.fitting import check_rounding
from jaxeu.core.beliefs.glm.likelihoods.protocol import Likelihood, Site
from jaxeu.core.beliefs.glm.posterior import Posterior
from jaxeu.core.beliefs.glm.variational import (
    MAX_ROUNDS,
    SETTLED,
    Trained,
    each_row,
    less_flattering,
)
from jaxeu.core.beliefs.network.basis import ROWS
from jaxeu.core.beliefs.network.sketch import Roots, Sketch, Solution, sketched_posterior
from jaxeu.core.beliefs.network.tangent import TangentBasis

LEAST_RANK, MOST_RANK = 1024, 4096  # in the rounds; the belief's own sketch has twice the rank
FULL = 0.75  # the share of the rank that the well-determined weights may take
ROUNDS = 4
OPTIMA = 4  # the most in a round; the optimum and the prior variance depend on each other


class State(NamedTuple):
    likelihood: Likelihood  # with its dispersion
    spread: Float[Array, "n k k"]  # the covariance of each row's outputs
    squared_length: float  # of the weights at which the evidence is taken
    solution: Solution


class Problem(NamedTuple):
    prior: Posterior
    outputs: Float[Array, "n k"]
    y: Float[Array, " n"]
    first_dispersion: Array
    trained: Trained


def sketched_fit(prior: Posterior, x: Any, y: Any, trained: Trained) -> Posterior:
    basis = prior.basis
    assert isinstance(basis, TangentBasis)
    if checks.is_tracing() or any(map(checks.is_traced, jax.tree.leaves((prior, x, y)))):
        raise ValueError(
            f"{len(y):,} rows and {basis.size:,} weights are too many for a traced linearise; "
            'call it outside jit, vmap and grad, or give over="last"'
        )
    x, y, outputs = jnp.asarray(x), jnp.asarray(y), _outputs(basis, x)
    first = prior.likelihood.first_dispersion(y.var() + ((y - outputs[:, 0]) ** 2).mean())
    problem, advance = Problem(prior, outputs, y, first, trained), steps("linearise", ROUNDS + 1)
    now = State(
        prior.likelihood.with_dispersion(first),
        jnp.zeros((*outputs.shape, basis.outputs), outputs.dtype),
        float(basis.squared_length()),
        Solution(1.0, 0.0, 1.0),
    )
    rank = LEAST_RANK
    for index in range(ROUNDS):
        after = _round(problem, x, now, rank)
        # The first round starts far from the answer, so it says little about the rank.
        while index and after.solution.determined > FULL * rank and rank < MOST_RANK:
            rank *= 2
            after = _round(problem, x, after, rank)
        # A row's variance and its curvature push against each other, so the step is shortened.
        now = after._replace(spread=(now.spread + 2 * after.spread) / 3) if index else after
        advance(1, now.spread)
    roots = _derivatives(now.likelihood, outputs, now.spread, y)[1]
    gaussian = check_rounding(*sketched_posterior(basis, x, roots, 2 * rank, now.solution))
    advance(1, gaussian)
    return Posterior(basis, now.likelihood, now.solution.variance, gaussian)


def _round(problem: Problem, x: Array, now: State, rank: int) -> State:
    """A new sketch; and then the fixed point among those where the rows' curvatures all change by
    one factor, and their variances by another. It rests on Σ trace(curvature × spread) = d."""
    prior, outputs, y = problem.prior, problem.outputs, problem.y
    assert isinstance(prior.basis, TangentBasis)
    gradient, roots = _derivatives(now.likelihood, outputs, now.spread, y)
    sketch, means = Sketch.of(prior.basis, x, roots, rank), outputs
    likelihood, squared_length = now.likelihood, now.squared_length
    solution = sketch.solved(1.0, prior.variance, squared_length)
    for _ in range(OPTIMA if problem.trained is Trained.AT_OPTIMUM else 0):
        length, moved = sketch.optimum(solution, roots, gradient)
        before, squared_length = squared_length, float(length)
        solution = sketch.solved(1.0, prior.variance, squared_length)
        if likelihood.name == "normal":
            means = less_flattering(outputs, outputs + moved, y, jnp.ones_like(y))
        if abs(squared_length / before - 1) < 10 * SETTLED:
            break
    implied = now.spread + 1 if likelihood.name == "normal" else sketch.spreads(solution.gain)

    def total(roots: Roots) -> float:
        return float(einsum("nki,nkl,nli->", roots, implied, roots))

    scale, sketched = 1.0, total(roots)
    for _ in range(MAX_ROUNDS):
        solution = sketch.solved(scale, prior.variance, squared_length)
        spread, change = implied * solution.determined / (scale * sketched), 0.0
        if prior.likelihood.fits_dispersion:
            freedom = len(y) - solution.determined
            likelihood, change = _refitted(
                likelihood, means, spread, y, freedom, problem.first_dispersion
            )
        move = np.log(total(_derivatives(likelihood, outputs, spread, y)[1]) / sketched / scale)
        if max(abs(move), change) < SETTLED:
            break
        scale *= np.exp(np.clip(move / 3, -1, 1))
    return State(likelihood, spread, squared_length, solution)


@jax.jit
def _refitted(
    likelihood: Likelihood, means: Array, spread: Array, y: Array, freedom: Array, first: Array
) -> tuple[Likelihood, Array]:
    sites = jax.vmap(Site.of)(means, spread)
    dispersion, change = likelihood.next_dispersion(sites, y, jnp.ones_like(y), freedom, first)
    return likelihood.with_dispersion(dispersion), change


@jax.jit
def _outputs(basis: TangentBasis, x: Array) -> Float[Array, "n k"]:
    return in_slices(partial(basis.contrasts, {}), x, ROWS)


@jax.jit
def _derivatives(
    likelihood: Likelihood, outputs: Array, spread: Array, y: Array
) -> tuple[Float[Array, "n k"], Roots]:
    def row(site: Site, label: Array) -> tuple[Array, Array]:
        gradient, curvature = likelihood.derivatives(site, label)
        return gradient, Site.of(site.mean, curvature).root

    return each_row(row, outputs, spread, y, jnp.ones_like(y))
