"""The Cholesky factor that every Gaussian calculation rests on, and the guard on its accuracy.

To *whiten* is to multiply by L⁻¹, where L Lᵀ is a Gram matrix. Compiled code returns, beside its
result, how far it *amplified* rounding errors, and the public call passes both to
``check_conditioning``.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeu.core.base import checks
from jaxeu.core.base.batching import without_batched_lapack
from jaxeu.core.base.native.calls import call
from jaxeu.core.base.numerics import einsum

# The most that a magnified rounding error may be. At the limit, errors of about 0.01 nat, and
# of 0.01 predictive std in a mean, were measured.
ROUNDING_SHARE = 1e-3
MOST_ROWS, MOST_COLUMNS = 512, 1024  # for the native kernel


def whiten_one(gram: Array, columns: Array) -> tuple[Array, Array]:
    factor = jax.lax.linalg.cholesky(gram, symmetrize_input=False)
    if not columns.size:
        return factor, columns
    return factor, jax.lax.linalg.triangular_solve(factor, columns, left_side=True, lower=True)


def suits_lanes(columns: Float[Array, "batch n k"]) -> bool:
    """Whether a matrix in each vector lane beats a LAPACK call for each. Those calls also wake
    OpenBLAS's threads, which spin, and on a busy machine take far longer than the work."""
    batch, n, k = columns.shape
    brief = n * n * (n + 3 * k) < 2**24  # so that empty lanes cost under a millisecond
    return 0 < n <= MOST_ROWS and k <= MOST_COLUMNS and (batch > 2 or brief)


def whiten_natively(grams: Array, columns: Array) -> tuple[Array, Array]:
    factors, solved = call("whiten", [grams.shape, columns.shape], grams, columns, any_batch=True)
    return factors, solved


_whiten = without_batched_lapack(
    whiten_one, lambda _, columns: whiten_natively if suits_lanes(columns) else None
)


@jax.custom_jvp
def whiten(
    gram: Float[Array, "n n"], columns: Float[Array, "n k"]
) -> tuple[Float[Array, "n n"], Float[Array, "n k"]]:
    """The lower Cholesky factor L of ``gram``, and L⁻¹ ``columns``."""
    return _whiten(gram, columns)


@whiten.defjvp
def _whiten_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Any, Any]:
    (gram, columns), (d_gram, d_columns) = primals, tangents
    identity = jnp.eye(len(gram), dtype=gram.dtype)
    factor, solved = whiten(gram, jnp.concatenate([identity, columns], axis=1))
    inverse, whitened = jnp.split(solved, [len(gram)], axis=1)
    inner = einsum("ij,jk,lk->il", inverse, d_gram, inverse)
    relative = jnp.tril(inner) - inner * identity / 2  # L⁻¹ dL
    d_whitened = einsum("ij,jk->ik", inverse, d_columns) - einsum("ij,jk->ik", relative, whitened)
    return (factor, whitened), (einsum("ij,jk->ik", factor, relative), d_whitened)


eigh = without_batched_lapack(lambda matrix: tuple(jnp.linalg.eigh(matrix)))


def amplification(gram: Float[Array, "*batch n n"], inverse: Float[Array, "*batch n n"]) -> Array:
    """How many times conditioning on these rows magnifies a rounding error; ``inverse`` is L⁻¹.

    A label's variance given the others is its prior variance less nearly all of itself, so it
    carries their ratio times the error. The errors of correlated rows also add up.
    """
    variances = jnp.diagonal(gram, axis1=-2, axis2=-1)
    return _crowded(gram, variances * jnp.sum(inverse * inverse, axis=-2))


def worst_amplification(factor: Array, gram: Array, ratios: Float[Array, "*batch n"]) -> Array:
    """A bound on ``amplification`` that needs no inverse, from each variance over the noise."""
    return _crowded(gram, checks.tainted(ratios, jnp.diagonal(factor, axis1=-2, axis2=-1)))


def _crowded(gram: Array, ratios: Array) -> Array:
    scales = jax.lax.rsqrt(jnp.diagonal(gram, axis1=-2, axis2=-1))
    each = ratios * crowding(scales * jnp.sum(jnp.abs(gram) * scales[..., None], axis=-2))
    return jnp.where(jnp.isnan(each), jnp.inf, each).max(initial=1)


def crowding(neighbours: Array | int) -> Array:
    return jnp.maximum(1, neighbours / 10)


def check_conditioning(result: Any, amplified: Any) -> Any:
    """``result``, unless rounding may have swamped it: a factor can succeed and be wrong."""
    dtype = amplified.dtype
    limit = ROUNDING_SHARE / float(jnp.finfo(dtype).eps)
    cure = "use float64, or raise" if dtype == jnp.float32 else "raise"
    message = (
        f"the Gram matrix is too ill-conditioned for {dtype}, or not positive definite: it "
        f"magnifies rounding errors {{}} times, and the limit is {limit:.2g}; {cure} noise_variance"
    )
    if checks.is_traced(amplified):  # as under an eager grad
        one = amplified * 0 + 1
    else:  # NumPy compiles nothing for a new shape
        one, amplified = np.ones(amplified.shape, dtype), np.asarray(amplified)
    factor = checks.require(one, amplified <= limit, message, shown=amplified)
    return jax.tree.map(lambda leaf: leaf * factor, result) if checks.is_traced(factor) else result
