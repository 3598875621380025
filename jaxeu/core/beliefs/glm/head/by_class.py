"""The variational fit of a head with too many classes × features for one covariance.

The mean is the full model's. Each class's weights get a covariance of their own, from that class's
expected curvature. Most rounds take even that as diagonal along the features' principal axes, and
a few full ones correct each row's variances. So the time and memory are linear in the classes.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from scipy.linalg import helmert

from jaxeu.core.base import block_size, checks, loops
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.compilation import jit
from jaxeu.core.base.normal_points import sobol_normals
from jaxeu.core.base.numerics import einsum
from jaxeu.core.beliefs.glm.gaussians import ByClass
from jaxeu.core.beliefs.glm.likelihoods.classes import FIT_POINTS
from jaxeu.core.beliefs.glm.precision import (
    CG_STEPS,
    CG_TOLERANCE,
    Prior,
    inverted,
    principal_axes,
)
from jaxeu.core.beliefs.glm.variational import (
    MAX_ROUNDS,
    Rows,
    Spread,
    next_variance,
    step_length,
    tolerance,
)

CORRECTIONS = 1  # full rounds before the last


class ByClassFit(NamedTuple):
    gaussian: ByClass
    prior_variance: Array
    converged: Array
    amplified: Array


class State(NamedTuple):
    mean: Float[Array, "p classes"]  # along the principal axes
    spread: Spread  # the variance of each row's logits
    variance: Array
    unsettled: Array
    rounds: Array


@jit
def fit_by_class(rows: Rows, prior: Prior) -> ByClassFit:
    (n, p), classes = rows.design.matrix.shape, rows.design.offset.shape[1] + 1
    axes = principal_axes(rows.design, prior)
    x, dtype = einsum("np,pq->nq", rows.design.matrix, axes), axes.dtype
    chosen = checks.tainted(rows.y[:, None] == jnp.arange(classes), rows.y[:, None])
    counts = rows.counts[:, None]

    def variances(state: State) -> Float[Array, "p 1"]:
        """The prior's, which are the same for every class."""
        shared = jnp.full((p, 1), state.variance)
        return shared if prior.intercepts is None else shared.at[-1].set(prior.intercepts[0])

    def diagonal(state: State, curvature: Array) -> Float[Array, "p classes"]:
        return 1 / (einsum("np,nc->pc", x * x, curvature) + 1 / variances(state))

    def slope(state: State, mean: Array, probs: Array) -> Float[Array, "p classes"]:
        residuals = jnp.where(counts == 0, 0, chosen - probs)
        return einsum("np,nc->pc", x, residuals) - mean / variances(state)

    def expected(state: State, mean: Array) -> tuple[Array, Array]:
        probs, curvature = _expectations(einsum("np,pc->nc", x, mean), state.spread.covariance)
        return probs, counts * curvature

    def advance(correction: Array, state: State) -> State:
        probs, curvature = expected(state, state.mean)
        uphill, rough = slope(state, state.mean, probs), diagonal(state, curvature)
        # The softmax's curvature at the mean probabilities, scaled to the expected one's trace.
        scale = curvature.sum(1) / jnp.maximum((probs * (1 - probs)).sum(1), 1e-6)

        def precision_times(step: Array) -> Array:
            logits = einsum("np,pc->nc", x, step)
            bent = scale[:, None] * probs * (logits - (probs * logits).sum(1, keepdims=True))
            return einsum("np,nc->pc", x, bent) + step / variances(state)

        step, _ = jax.scipy.sparse.linalg.cg(
            precision_times, uphill, tol=CG_TOLERANCE, maxiter=CG_STEPS, M=lambda a: rough * a
        )
        step -= step.mean(1, keepdims=True)  # which no label depends on
        gain = (uphill * step).sum()

        def slope_at(length: Array) -> Array:
            mean = state.mean + length * step
            return (slope(state, mean, expected(state, mean)[0]) * step).sum()

        mean, variance = state.mean + step_length(slope_at, gain) * step, state.variance
        cavity = correction * einsum("np,pc->nc", x * x, rough)
        implied = cavity / (1 + curvature * cavity)
        if prior.variance is None:
            of_intercepts = (1 - rough[-1] / variances(state)[-1]).sum()
            determined = (curvature * implied).sum() - of_intercepts
            variance = next_variance(mean[:-1], determined, variance, prior.typical)
        spread, change = state.spread.towards(implied, rows.counts)
        unsettled = jnp.stack([gain / classes, change, abs(jnp.log(variance / state.variance))])
        return State(mean, spread, variance, unsettled.max(), state.rounds + 1)

    def settled(state: State, correction: Array) -> State:
        return loops.while_loop(
            lambda state: (state.unsettled > tolerance(state.rounds)) & (state.rounds < MAX_ROUNDS),
            partial(advance, correction),
            state._replace(unsettled=jnp.asarray(jnp.inf, dtype)),
        )

    def block(state: State, features: Array, curvature: Array) -> tuple[Array, Array]:
        precision = einsum("pn,nq->pq", features.T * curvature, features)
        return inverted(precision + jnp.diag(1 / variances(state)[:, 0]))

    def corrected(_: int, state: State) -> State:
        """A row's cavity variance is its variance without its own label."""
        curvature = expected(state, state.mean)[1]
        exact = jax.lax.map(
            lambda own: (einsum("np,pq->nq", x, block(state, x, own)[0]) * x).sum(1), curvature.T
        ).T
        rough = einsum("np,pc->nc", x * x, diagonal(state, curvature))
        cavity = exact / jnp.maximum(1 - curvature * exact, 1e-6)
        return settled(state, jnp.where(rough > 0, cavity / rough, 1))

    first = State(
        jnp.zeros((p, classes), dtype),
        Spread.start(jnp.zeros((n, classes), dtype)),
        jnp.asarray(prior.typical if prior.variance is None else prior.variance, dtype),
        jnp.asarray(jnp.inf, dtype),
        jnp.zeros((), int),
    )
    last = loops.fori_loop(0, CORRECTIONS, corrected, settled(first, jnp.ones((n, classes))))
    curvature = expected(last, last.mean)[1]
    blocks, amplified = jax.lax.map(partial(block, last, rows.design.matrix), curvature.T)
    mean = einsum("pq,qc,kc->pk", axes, last.mean, helmert(classes).astype(dtype))
    return ByClassFit(
        ByClass(mean.ravel(), blocks),
        last.variance,
        last.unsettled <= tolerance(last.rounds),
        amplified.max(),
    )


def probabilities(
    mean: Float[Array, " classes"], variance: Float[Array, " classes"], points: int
) -> Float[Array, "classes points"]:
    """The softmax of independent Gaussian logits, on Sobol points in float32."""
    normals = jnp.asarray(sobol_normals(len(mean), points)[0].T, jnp.float32)
    std = jnp.sqrt(jnp.maximum(variance, 0))
    return jax.nn.softmax(jnp.float32(mean)[:, None] + jnp.float32(std)[:, None] * normals, 0)


def _expectations(
    logits: Float[Array, "n classes"], variances: Float[Array, "n classes"]
) -> tuple[Array, Array]:
    """The means of each class's probability p, and of p (1 − p)."""

    def row(each: tuple[Array, Array]) -> tuple[Array, Array]:
        probs = probabilities(*each, FIT_POINTS)
        return probs.mean(1).astype(logits.dtype), (probs * (1 - probs)).mean(1).astype(
            logits.dtype
        )

    most = block_size.entries(1) // (4 * FIT_POINTS * logits.shape[1])
    return in_slices(jax.vmap(row), (logits, variances), most)
