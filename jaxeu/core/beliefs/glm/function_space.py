"""Fits in the space of the rows' outputs, for a model with more weights than those.

The outputs are whitened by the Cholesky factor of their prior covariance, which for a network is
its empirical tangent kernel. The whitened outputs then serve as the weights of an ordinary fit, and
that fit's curvatures update a ``Downdated`` covariance over the real weights.
"""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base import block_size
from jaxeu.core.base.cholesky import whiten
from jaxeu.core.base.compilation import jit
from jaxeu.core.base.numerics import einsum
from jaxeu.core.base.pytree import replaced
from jaxeu.core.beliefs.glm.design import DENSE_WEIGHTS, Design, Features, Jacobian
from jaxeu.core.beliefs.glm.fitting import check_fit, check_rounding, encoded, fitted, padded_rows
from jaxeu.core.beliefs.glm.gaussians import Downdated
from jaxeu.core.beliefs.glm.posterior import Posterior
from jaxeu.core.beliefs.glm.precision import Prior
from jaxeu.core.beliefs.glm.variational import Fit, Rows, fit

MOST_OUTPUTS = 8192  # rows × outputs; the time is their cube
JITTER = 1e-9  # of the outputs' mean variance, which lets repeated rows have a Cholesky factor


def whitened(
    offset: Float[Array, "n k"], gram: Float[Array, "n k n k"]
) -> tuple[Design, Float[Array, "outputs outputs"]]:
    """A design whose weights, under a unit prior, give outputs with the covariance ``gram``; and
    the inverse of its matrix."""
    matrix = gram.reshape(offset.size, -1)
    identity, info = jnp.eye(offset.size, dtype=matrix.dtype), jnp.finfo(matrix.dtype)
    jitter = max(JITTER, 100 * float(info.eps)) * jnp.diagonal(matrix).mean() + info.tiny
    factor, inverse = whiten(matrix + jitter * identity, identity)
    if offset.shape[1] == 1:
        return Features(offset, factor), inverse
    return Jacobian(offset, factor.reshape(*offset.shape, -1)), inverse


def conditioned(prior: Posterior, x: Any, y: Any, counts: Any) -> Posterior:
    """After further rows, for a ``prior`` whose Gaussian is ``Downdated``."""
    gaussian, outputs = prior.weights(x), len(y) * prior.basis.outputs
    assert isinstance(gaussian, Downdated)
    weights = len(gaussian.mean)
    if outputs >= weights and weights <= DENSE_WEIGHTS:
        return fitted(replaced(prior, gaussian=gaussian.dense()), x, y, counts)
    if outputs > MOST_OUTPUTS:
        raise ValueError(
            f"the new rows have {outputs:,} outputs in all, but condition takes {MOST_OUTPUTS:,} "
            "for a network of this size; train on them, and call linearise again"
        )
    needed = 3 * weights * (outputs + gaussian.factor.shape[1]) + 6 * outputs**2
    block_size.check_fits(needed, f"a fit to {len(y):,} new rows", "use fewer")
    _, rows = encoded(prior.basis, *padded_rows(x, y, counts))
    found, after, amplified = _conditioned(replaced(prior, gaussian=gaussian), rows)
    after = check_fit(after, found, prior.likelihood)
    return replaced(prior, gaussian=check_rounding(after, amplified))


@jit
def _conditioned(prior: Posterior, rows: Rows) -> tuple[Fit, Downdated, Array]:
    before, design = prior.gaussian, rows.design
    assert isinstance(before, Downdated)
    gram = before.covariance_with(design)(design)
    local, inverse = whitened(design.mean(before.mean), gram)
    start = jnp.zeros(local.weights, gram.dtype)
    found = fit(rows._replace(design=local), prior.likelihood, Prior(1.0), start)
    coefficients = einsum("ij,i->j", inverse, found.mean).reshape(design.offset.shape)
    moved = before.times(design.transposed(coefficients)[:, None])[:, 0]
    after, amplified = before.observed(design, gram, found.curvature)
    return found, after._replace(mean=before.mean + moved), amplified
