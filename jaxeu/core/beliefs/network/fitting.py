"""The covariance over a trained network's weights, by the method that its size calls for.

Few weights get a full covariance, and few rows are fitted in function space. Both are exact.
``sketched_fit`` takes over when the weights and the rows are both many.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxeu.core.base import block_size
from jaxeu.core.base.buckets import bucket
from jaxeu.core.base.numerics import einsum
from jaxeu.core.base.pytree import replaced
from jaxeu.core.beliefs.glm.design import DENSE_WEIGHTS
from jaxeu.core.beliefs.glm.fitting import (
    check_fit,
    check_rounding,
    dense_rows,
    encoded,
    padded_rows,
    warn_if_narrow,
)
from jaxeu.core.beliefs.glm.function_space import whitened
from jaxeu.core.beliefs.glm.gaussians import AnyGaussian, Downdated, Gaussian
from jaxeu.core.beliefs.glm.posterior import Posterior
from jaxeu.core.beliefs.glm.precision import Prior
from jaxeu.core.beliefs.glm.variational import Fit, Rows, Trained, fit
from jaxeu.core.beliefs.network.basis import NetworkBasis
from jaxeu.core.beliefs.network.last_layer import LastLayerBasis
from jaxeu.core.beliefs.network.sketched_fit import sketched_fit
from jaxeu.core.beliefs.network.tangent import TangentBasis, tangent_basis

EXACT = 2048  # weights, or rows × outputs; a round of the fit then takes about a second
EXACT_NORMAL = 4096  # normal labels need no round over the rows' variances
JACOBIAN_ENTRIES = 2**27  # 1 GB


def fitted_network(prior: Posterior, x: Any, y: Any, counts: Any, trained: Trained) -> Posterior:
    """The mean stays at the trained weights."""
    basis = prior.basis
    if isinstance(basis, LastLayerBasis) and basis.weights(x) > DENSE_WEIGHTS:
        basis = tangent_basis(basis, {basis.head.kernel, basis.head.bias} - {None})
        prior = replaced(prior, basis=basis)
    assert isinstance(basis, NetworkBasis)
    weights, outputs = basis.weights(x), bucket(len(y)) * basis.outputs
    exact = EXACT_NORMAL if prior.likelihood.name == "normal" else EXACT
    few_weights = weights <= min(exact, 2 * outputs) and outputs * weights <= JACOBIAN_ENTRIES
    gaussian: AnyGaussian
    if few_weights or isinstance(basis, LastLayerBasis):
        rows = dense_rows(basis, x, y, counts)[1]
        start = basis.trained()
        law = Prior(prior.variance, typical=(start * start).mean())
        found = fit(rows, prior.likelihood, law, start, trained)
        gaussian, amplified = Gaussian(found.mean, found.covariance), found.amplified
    elif outputs <= exact:
        needed = 3 * outputs * weights + 6 * outputs**2
        block_size.check_fits(needed, f"the Jacobian of {len(y):,} rows", "use fewer")
        x, y, counts = padded_rows(x, y, counts, bucket(len(y)))
        rows = encoded(basis, x, y, counts)[1]
        found, gaussian, amplified = _in_function_space(prior, x, rows, trained)
    else:
        return sketched_fit(prior, x, y, trained)
    gaussian = check_rounding(check_fit(gaussian, found, prior.likelihood), amplified)
    if prior.variance is not None:
        warn_if_narrow(found, counts)
    variance = found.prior_variance if prior.variance is None else prior.variance
    return Posterior(basis, found.likelihood, variance, gaussian)


@partial(jax.jit, static_argnames="trained")
def _in_function_space(
    prior: Posterior, x: Array, rows: Rows, trained: Trained
) -> tuple[Fit, Downdated, Array]:
    basis, jacobian = prior.basis, rows.design
    assert isinstance(basis, TangentBasis)
    kernel = einsum("akw,blw->akbl", jacobian.matrix, jacobian.matrix)
    outputs = jacobian.mean(basis.trained())
    local, inverse = whitened(outputs, kernel)
    # The trained weights' coordinates in the span of the rows' gradients. The evidence needs their
    # whole length, so one more weight, which no output depends on, holds the rest of it.
    within = einsum("ij,j->i", inverse, basis.moved(basis.own_weights, x).ravel())
    within *= jnp.sqrt(jnp.minimum(basis.squared_length() / (within * within).sum(), 1))
    rest = jnp.sqrt(jnp.maximum(basis.squared_length() - (within * within).sum(), 0))
    padding = [(0, 0)] * (local.matrix.ndim - 1) + [(0, 1)]
    local = replaced(
        local, offset=outputs - local.times(within), matrix=jnp.pad(local.matrix, padding)
    )
    start = jnp.append(within, rest)
    law = Prior(prior.variance, typical=basis.squared_length() / basis.size)
    found = fit(rows._replace(design=local), prior.likelihood, law, start, trained)
    gaussian = basis.prior(found.prior_variance, rows.counts.sum() - found.freedom)
    found = found._replace(mean=within)  # the rest says nothing of whether a prior is too narrow
    return found, *gaussian.observed(jacobian, gaussian.variance * kernel, found.curvature)
