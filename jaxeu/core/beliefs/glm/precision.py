"""The linear algebra of one round of the fit: from the rows' curvatures to a step and variances.

A full round inverts the precision. Where that would be slow, a factored round turns the features to
their principal axes, keeps only each axis's k × k block, and finds its step by conjugate gradients.
The fit always ends with one full round, so the belief's own covariance is never factored.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base import block_size
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.cholesky import eigh, whiten
from jaxeu.core.base.numerics import einsum
from jaxeu.core.base.pytree import replaced
from jaxeu.core.beliefs.glm.design import Design

ROWS_BLOCK = 2**22  # numbers of a design that go into one product
CG_STEPS, CG_TOLERANCE = 30, 0.1


class Prior(NamedTuple):
    """Independent weights about zero; or, with a ``precision``, any Gaussian."""

    variance: Any  # None, if the evidence is to choose it
    mean: Float[Array, " weights"] | None = None
    precision: Float[Array, "weights weights"] | None = None

    def gradient(self, weights: Array) -> Array:
        if self.precision is None or self.mean is None:
            return -weights / self.variance
        return einsum("vw,w->v", self.precision, self.mean - weights)


class Round(NamedTuple):
    step: Float[Array, " weights"]
    determined: Array  # how many weights the rows fix; it means nothing for a general prior
    marginal: Callable[[], Float[Array, "n k k"]]
    covariance: Any = None
    amplified: Any = None


def inverted(matrix: Array) -> tuple[Array, Array]:
    """The inverse, and how many times it magnifies rounding errors."""
    root = whiten(matrix, jnp.eye(len(matrix), dtype=matrix.dtype))[1]
    inverse = einsum("ki,kj->ij", root, root)
    amplified = (jnp.diagonal(matrix) * jnp.diagonal(inverse)).max()
    return inverse, jnp.where(jnp.isnan(amplified), jnp.inf, amplified)


def marginals(design: Design, covariance: Array) -> Float[Array, "n k k"]:
    most = max(block_size.entries(1), ROWS_BLOCK) // (design.offset.shape[1] * len(covariance))
    return in_slices(lambda some: some.marginal(covariance), design, most)


def _summed(function: Callable[[Design, Array], Array], design: Design, curvature: Array) -> Array:
    """Over blocks of rows. The last overlaps the one before, and leaves out what they share."""
    n = len(curvature)
    blocks = min(n, -(-design.matrix.size // max(block_size.entries(1), ROWS_BLOCK)))
    if blocks <= 1:
        return function(design, curvature)
    size = -(-n // blocks)

    def block(index: Any) -> Array:
        start = jnp.minimum(index * size, n - size)
        some, own = jax.tree.map(
            lambda a: jax.lax.dynamic_slice_in_dim(a, start, size), (design, curvature)
        )
        return function(some, own * (start + jnp.arange(size) >= index * size)[:, None, None])

    zero = jnp.zeros_like(jax.eval_shape(block, 0))
    return jax.lax.fori_loop(0, blocks, lambda index, total: total + block(index), zero)


def full_round(design: Design, curvature: Array, prior: Prior, slope: Array) -> Round:
    own = prior.precision
    if own is None:
        own = jnp.eye(len(slope), dtype=slope.dtype) / prior.variance
    covariance, amplified = inverted(_summed(type(design).gram, design, curvature) + own)
    return Round(
        einsum("vw,w->v", covariance, slope),
        (1 - jnp.diagonal(covariance) / prior.variance).sum(),
        lambda: marginals(design, covariance),
        covariance,
        amplified,
    )


def rotated(design: Design) -> tuple[Design, Callable[[Array], Array], Callable[[Array], Array]]:
    """The design on the features' principal axes; and the weights' maps to them, and back."""
    features = design.matrix
    ones = jnp.ones((len(features), 1, 1), features.dtype)
    gram = _summed(
        lambda some, w: einsum("np,nq->pq", some.matrix * w[:, 0], some.matrix), design, ones
    )
    axes = eigh(gram)[1]

    def by(matrix: Array) -> Callable[[Array], Array]:
        return lambda weights: einsum("pq,qk->pk", matrix, weights.reshape(len(axes), -1)).ravel()

    return replaced(design, matrix=einsum("np,pq->nq", features, axes)), by(axes.T), by(axes)


def factored_round(design: Design, curvature: Array, prior: Prior, slope: Array) -> Round:
    k = curvature.shape[1]
    blocks = _summed(lambda some, w: einsum("nkl,np->pkl", w, some.matrix**2), design, curvature)
    covariance = jax.vmap(inverted)(blocks + jnp.eye(k, dtype=slope.dtype) / prior.variance)[0]

    def precision_times(weights: Array) -> Array:
        outputs = (curvature * design.times(weights)[:, None]).sum(2)
        return design.transposed(outputs) + weights / prior.variance

    def roughly_solved(weights: Array) -> Array:
        return einsum("pkl,pl->pk", covariance, weights.reshape(-1, k)).ravel()

    def marginal(some: Design) -> Array:
        return einsum("np,pkl->nkl", some.matrix**2, covariance) + some.unexplained

    step, _ = jax.scipy.sparse.linalg.cg(
        precision_times, slope, tol=CG_TOLERANCE, maxiter=CG_STEPS, M=roughly_solved
    )
    determined = (1 - jnp.diagonal(covariance, axis1=1, axis2=2) / prior.variance).sum()
    most = ROWS_BLOCK // len(covariance)
    return Round(step, determined, lambda: in_slices(marginal, design, most))
