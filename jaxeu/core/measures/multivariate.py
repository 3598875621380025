"""Multivariate normal distributions, with densities and entropies from the Cholesky factor."""

import math
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeu.core.base import block_size, checks, precision
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.cholesky import ROUNDING_SHARE, amplification, whiten
from jaxeu.core.base.numerics import einsum
from jaxeu.core.base.precision import in_beliefs_precision
from jaxeu.core.base.pytree import Pytree, unchecked
from jaxeu.core.measures.laws import Normal, common_shape, normal_entropy

ASYMMETRY = 0.009  # in correlation; a product taken in bfloat16 can leave this much


class MultivariateNormal(Pytree):
    """A batch of multivariate normal (Gaussian) distributions over vectors of length d.

    ``decompose`` and the other measures treat the whole vector as one label. Summing them over
    ``marginals`` instead would count a disagreement once for each coordinate that shows it. The
    mutual information of a mixture has no closed form, and is computed by quasi-Monte Carlo.

    Args:
        mean: the mean vectors, ``[*batch, d]``.
        covariance: symmetric positive definite matrices, ``[*batch, d, d]``. The batch axes of the
            two arguments broadcast against each other.

    Raises:
        ValueError: if the shapes disagree, a value is not finite, or a covariance is not symmetric
            or is too close to singular for its precision. Under ``jit``, an invalid value gives NaN
            instead.

    >>> from jaxeu import decompose
    >>> members = MultivariateNormal([[0.0, 0.0], [9.0, 9.0]], [[1.0, 0.5], [0.5, 1.0]])
    >>> print(f"{decompose(members).epistemic:.3f}")
    0.693
    """

    mean: Float[Array, "*batch d"]
    covariance: Float[Array, "*batch d d"]

    def __init__(self, mean: Numbers, covariance: Numbers) -> None:
        dtype = checks.float_dtype(mean, covariance)
        centres = checks.finite(mean, "mean", dtype)
        matrices = checks.finite(covariance, "covariance", dtype)
        d = centres.shape[-1] if centres.ndim else 0
        if not d or matrices.shape[-2:] != (d, d):
            raise ValueError(
                "mean and covariance need shapes [..., d] and [..., d, d], but have "
                f"{centres.shape} and {matrices.shape}; put variances on a diagonal"
            )
        batch = common_shape(mean=centres.shape[:-1], covariance=matrices.shape[:-2])
        block_size.check_fits(
            4 * math.prod(batch) * d * d, "the covariances", "give fewer at a time"
        )
        stds = checks.positive(matrices.diagonal(0, -2, -1), "covariance's diagonal", dtype) ** 0.5
        if precision.rounding(given := checks.array(mean, "mean"), dtype) is not None:
            for axis in range(d):
                precision.check_gaps(given[..., axis], "the means", dtype, stds[..., axis])
        matrices = _checked(matrices, stds)
        if precision.needs_float64(given, stds, dtype) and not checks.is_traced(matrices):
            self._set(
                mean=np.broadcast_to(given, (*batch, d)).astype(np.float64),
                covariance=np.broadcast_to(matrices, (*batch, d, d)).astype(np.float64),
            )
            return
        if checks.is_traced(centres):  # or a NaN mean would still have an entropy
            matrices = checks.tainted(matrices, centres[..., None])
        self._set(
            mean=jnp.broadcast_to(centres, (*batch, d)),
            covariance=jnp.broadcast_to(matrices, (*batch, d, d)),
        )

    @property
    def keeps_float64(self) -> bool:
        """Internal: see ``precision.in_beliefs_precision``."""
        return precision.is_numpy_float64(self.mean)

    @property
    @in_beliefs_precision
    def marginals(self) -> Normal:
        """The marginal distribution of each coordinate, with batch shape ``[*batch, d]``."""
        return unchecked(Normal, mean=self.mean, std=jnp.sqrt(self.covariance.diagonal(0, -2, -1)))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the batch, which excludes the axis of coordinates."""
        return self.mean.shape[:-1]

    @in_beliefs_precision
    def log_prob(self, outcome: Numbers) -> Float[Array, " *batch"]:
        """The log density at vectors ``[..., d]``, which broadcast against the batch."""
        dtype = checks.float_dtype(self.mean, outcome)
        points = checks.finite(outcome, "outcome", dtype)
        common_shape(law=self.batch_shape, outcome=outcome_batch(self, points.shape))
        gap = points - self.mean
        if (lost := precision.rounding(outcome, dtype)) is not None:
            gap += lost.astype(dtype)
        factor, inverse = factors(self.covariance)
        scores = einsum("...ij,...j->...i", inverse, gap)
        return -(normal_entropy(factor.diagonal(0, -2, -1)) + (scores**2 - 1) / 2).sum(-1)

    def support(self) -> NoReturn:
        """Raises ``ValueError``, since vectors cannot be listed as a one-dimensional support."""
        raise ValueError(
            "a MultivariateNormal's outcome is a vector, and this call needs one number; "
            "give a Normal, such as its .marginals"
        )


def outcome_batch(law: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The part of an outcome's ``shape`` that must broadcast against the batch of ``law``."""
    if not isinstance(law, MultivariateNormal):
        return shape
    if shape[-1:] != law.mean.shape[-1:]:
        raise ValueError(
            f"outcome has shape {shape}; give vectors of {law.mean.shape[-1]} on its last axis"
        )
    return shape[:-1]


@jax.jit
def factors(covariance: Float[Array, "*batch d d"]) -> tuple[Array, Array]:
    """The lower Cholesky factors, and their inverses."""
    identity = jnp.eye(covariance.shape[-1], dtype=covariance.dtype)
    factor, inverse = jax.vmap(whiten, (0, None))(covariance.reshape(-1, *identity.shape), identity)
    return factor.reshape(covariance.shape), inverse.reshape(covariance.shape)


def multivariate_entropy(law: MultivariateNormal) -> Float[Array, " *batch"]:
    return normal_entropy(factors(law.covariance)[0].diagonal(0, -2, -1)).sum(-1)


@jax.jit
def _amplifications(matrices: Float[Array, "*batch d d"]) -> Float[Array, "*batch 1 1"]:
    flat = matrices.reshape(-1, *matrices.shape[-2:])
    return jax.vmap(amplification)(flat, factors(flat)[1]).reshape(*matrices.shape[:-2], 1, 1)


def _checked(matrices: Any, stds: Any) -> Any:
    """The matrices, checked to be symmetric and far enough from singular for their precision."""
    gap = (matrices - matrices.mT) / stds[..., None] / stds[..., None, :]
    message = (
        "covariance must be symmetric, but two mirrored correlations differ by {}; "
        "if it is a Cholesky factor L, give L @ L.mT"
    )
    gap = abs(gap).max((-2, -1), keepdims=True)
    matrices = checks.require((matrices + matrices.mT) / 2, gap <= ASYMMETRY, message, gap)
    dtype = matrices.dtype
    limit, amplified = ROUNDING_SHARE / float(jnp.finfo(dtype).eps), _amplifications(matrices)
    message = (
        f"a covariance is not positive definite, or too nearly singular for {dtype}: it magnifies "
        f"rounding errors {{}} times, and the limit is {limit:.2g}; "
        f"{'use float64, or ' * (dtype == jnp.float32)}add the labels' noise to its diagonal"
    )
    return checks.require(matrices, amplified <= limit, message, amplified)
