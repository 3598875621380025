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

from jaxeu.core.base import block_size, loops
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
    intercepts: Float[Array, " k"] | None = None  # the last feature's own variances
    typical: Any = None  # a guess at the variance, from the data's scale or the trained weights

    def shared(self, weights: Array) -> Array:
        """Those of the weights that have the common variance."""
        return weights if self.intercepts is None else weights[: -len(self.intercepts)]

    def variances(self, like: Float[Array, " weights"]) -> Float[Array, " weights"]:
        shared = jnp.full_like(self.shared(like), self.variance)
        return shared if self.intercepts is None else jnp.concatenate([shared, self.intercepts])

    def gradient(self, weights: Array) -> Array:
        if self.precision is None or self.mean is None:
            return -weights / self.variances(weights)
        return einsum("vw,w->v", self.precision, self.mean - weights)


class Round(NamedTuple):
    step: Float[Array, " weights"]
    # The share of each weight's prior variance that the rows remove. Their sum is MacKay's number
    # of well-determined weights. They mean nothing for a general prior.
    determined: Float[Array, " weights"]
    marginal: Callable[[], Float[Array, "n k k"]]
    covariance: Any = None
    amplified: Any = None
    log_determinant: Any = None  # of the precision


def inverted(matrix: Array) -> tuple[Array, Array]:
    """The inverse, and how many times it magnifies rounding errors."""
    return _inverted(matrix)[:2]


def _inverted(matrix: Array) -> tuple[Array, Array, Array]:
    factor, root = whiten(matrix, jnp.eye(len(matrix), dtype=matrix.dtype))
    inverse = einsum("ki,kj->ij", root, root)
    amplified = (jnp.diagonal(matrix) * jnp.diagonal(inverse)).max()
    log_determinant = 2 * jnp.log(jnp.diagonal(factor)).sum()
    return inverse, jnp.where(jnp.isnan(amplified), jnp.inf, amplified), log_determinant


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
    return loops.fori_loop(0, blocks, lambda index, total: total + block(index), zero)


def full_round(design: Design, curvature: Array, prior: Prior, slope: Array) -> Round:
    variances = prior.variances(slope)
    own = jnp.diag(1 / variances) if prior.precision is None else prior.precision
    covariance, amplified, log_determinant = _inverted(
        _summed(type(design).gram, design, curvature) + own
    )
    return Round(
        einsum("vw,w->v", covariance, slope),
        1 - jnp.diagonal(covariance) / variances,
        lambda: marginals(design, covariance),
        covariance,
        amplified,
        log_determinant,
    )


def principal_axes(design: Design, prior: Prior) -> Float[Array, "p p"]:
    """Of the features. An intercept has a prior of its own, so it stays as the last."""
    ones = jnp.ones((len(design.matrix), 1, 1), design.matrix.dtype)
    gram = _summed(
        lambda some, w: einsum("np,nq->pq", some.matrix * w[:, 0], some.matrix), design, ones
    )
    if prior.intercepts is None:
        return eigh(gram)[1]
    return jnp.pad(eigh(gram[:-1, :-1])[1], (0, 1)).at[-1, -1].set(1)


def rotated(
    design: Design, prior: Prior
) -> tuple[Design, Callable[[Array], Array], Callable[[Array], Array]]:
    """The design on the features' principal axes; and the weights' maps to them, and back."""
    features, axes = design.matrix, principal_axes(design, prior)

    def by(matrix: Array) -> Callable[[Array], Array]:
        return lambda weights: einsum("pq,qk->pk", matrix, weights.reshape(len(axes), -1)).ravel()

    return replaced(design, matrix=einsum("np,pq->nq", features, axes)), by(axes.T), by(axes)


def factored_round(design: Design, curvature: Array, prior: Prior, slope: Array) -> Round:
    k, variances = curvature.shape[1], prior.variances(slope)
    blocks = _summed(lambda some, w: einsum("nkl,np->pkl", w, some.matrix**2), design, curvature)
    covariance = jax.vmap(inverted)(blocks + jax.vmap(jnp.diag)(1 / variances.reshape(-1, k)))[0]

    def precision_times(weights: Array) -> Array:
        outputs = (curvature * design.times(weights)[:, None]).sum(2)
        return design.transposed(outputs) + weights / variances

    def roughly_solved(weights: Array) -> Array:
        return einsum("pkl,pl->pk", covariance, weights.reshape(-1, k)).ravel()

    def marginal(some: Design) -> Array:
        return einsum("np,pkl->nkl", some.matrix**2, covariance) + some.unexplained

    step, _ = jax.scipy.sparse.linalg.cg(
        precision_times, slope, tol=CG_TOLERANCE, maxiter=CG_STEPS, M=roughly_solved
    )
    determined = 1 - jnp.diagonal(covariance, axis1=1, axis2=2).ravel() / variances
    most = ROWS_BLOCK // len(covariance)
    return Round(step, determined, lambda: in_slices(marginal, design, most))
