"""The Cholesky factor that every Gaussian calculation rests on, and the guard on its accuracy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeu.core import checks
from jaxeu.core.batching import without_batched_lapack
from jaxeu.core.kernel_stack import KernelStack
from jaxeu.core.numerics import einsum

# The most that a magnified rounding error may be. At the limit, errors of about 0.01 nat, and
# of 0.01 predictive std in a mean, were measured.
ROUNDING_SHARE = 1e-3


def _whiten_one(gram: Array, columns: Array) -> tuple[Array, Array]:
    factor = jax.lax.linalg.cholesky(gram, symmetrize_input=False)
    if not columns.size:
        return factor, columns
    return factor, jax.lax.linalg.triangular_solve(factor, columns, left_side=True, lower=True)


def _whiten_many(grams: Array, columns: Array) -> tuple[Array, Array] | None:
    return _side_by_side(lambda rows, rest: jnp.moveaxis(grams, 0, -1)[rows, rest], columns, 8)


def _side_by_side(
    band: Callable[[slice, slice], Array], columns: Float[Array, "batch n k"], height: int
) -> tuple[Array, Array] | None:
    """Many small matrices at once, by elimination on [gram | columns], which leaves [Lᵀ | solved].

    ``band`` gives part of the Gram matrices, with the batch on the last axis. Each vector lane then
    takes one matrix, in half the time of a LAPACK call for each. A panel of ``height`` rows is
    eliminated between passes over the earlier ones; lower panels take longer to compile.
    """
    batch, n, _ = columns.shape
    if batch < 32 or not 0 < n <= 48:
        return None
    columns = jnp.moveaxis(columns, 0, -1)
    done: dict[int, Array] = {}
    for top in range(0, n, height):
        own = slice(top, top + height)
        panel = jnp.concatenate([band(own, slice(top, n)), columns[own]], 1)
        for earlier, rows in done.items():
            for row in rows[:, top - earlier :]:
                panel -= row[: len(panel), None] * row
        blank = jnp.zeros_like(panel)
        done[top] = jax.lax.fori_loop(0, len(panel), partial(_eliminate, panel), blank)
    whole = [jnp.pad(rows, ((0, 0), (top, 0), (0, 0))) for top, rows in done.items()]
    upper = jnp.concatenate([rows[:, :n] for rows in whole])
    solved = jnp.concatenate([rows[:, n - top :] for top, rows in done.items()])
    return jnp.tril(upper.transpose(2, 1, 0)), jnp.moveaxis(solved, -1, 0)


def _eliminate(panel: Array, j: Array, rows: Array) -> Array:
    """Fill in row ``j``. Rows from ``j`` on are still zero, so they subtract nothing."""
    at_j = partial(
        jax.lax.dynamic_index_in_dim, index=j, keepdims=False, allow_negative_indices=False
    )
    row, multipliers = at_j(panel), at_j(rows, axis=1)
    for k in range(len(panel) - 1):
        row -= multipliers[k] * rows[k]
    row *= jax.lax.rsqrt(at_j(row))
    return jax.lax.dynamic_update_index_in_dim(rows, row, j, 0, allow_negative_indices=False)


_whiten = without_batched_lapack(_whiten_one, _whiten_many)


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


def _gram(kernel: KernelStack, noise: Array, x: Array) -> Array:
    return kernel.cross(x, x)[0] + noise * jnp.eye(len(x), dtype=x.dtype)


def _whiten_inputs_one(kernel: KernelStack, noise: Array, x: Array, columns: Array) -> Any:
    return _whiten_one(_gram(kernel, noise, x), columns)


def _whiten_inputs_many(
    kernels: KernelStack, noises: Array, x: Float[Array, "batch n d"], columns: Array
) -> tuple[Array, Array] | None:
    entries = jax.vmap(lambda kernel, a, b: kernel.cross(a[None], b[None])[0, 0, 0])
    entries = jax.vmap(jax.vmap(entries, (None, None, 0)), (None, 0, None))
    x = x.swapaxes(0, 1)

    def band(rows: slice, rest: slice) -> Array:
        diagonal = np.eye(len(x), dtype=x.dtype)[rows, rest, None]
        return entries(kernels, x[rows], x[rest]) + noises * diagonal

    return _side_by_side(band, columns, 4)


_whiten_inputs = without_batched_lapack(_whiten_inputs_one, _whiten_inputs_many)


@jax.custom_jvp
def whiten_inputs(
    kernel: KernelStack, noise: Array, x: Float[Array, "n d"], columns: Float[Array, "n k"]
) -> tuple[Float[Array, "n n"], Float[Array, "n k"]]:
    """``whiten`` for one kernel's noisy Gram matrix. A batch makes only the half that it needs."""
    return _whiten_inputs(kernel, noise, x, columns)


whiten_inputs.defjvp(partial(jax.jvp, lambda *a: whiten(_gram(*a[:3]), a[3])))


def amplification(gram: Float[Array, "*batch n n"], inverse: Float[Array, "*batch n n"]) -> Array:
    """How many times conditioning on these rows magnifies a rounding error; ``inverse`` is L⁻¹.

    A label's variance given the others is its prior variance less nearly all of itself, so it
    carries their ratio times the error. The errors of correlated rows also add up.
    """
    variances = jnp.diagonal(gram, axis1=-2, axis2=-1)
    return _crowded(gram, variances * jnp.sum(inverse * inverse, axis=-2))


def worst_amplification(factor: Array, gram: Array, ratios: Float[Array, "*batch n"]) -> Array:
    """A bound on ``amplification`` that needs no inverse, from each variance over the noise."""
    return _crowded(gram, ratios + 0 * jnp.diagonal(factor, axis1=-2, axis2=-1))


def _crowded(gram: Array, ratios: Array) -> Array:
    scales = jax.lax.rsqrt(jnp.diagonal(gram, axis1=-2, axis2=-1))
    each = ratios * crowding(scales * jnp.sum(jnp.abs(gram) * scales[..., None], axis=-2))
    return jnp.where(jnp.isnan(each), jnp.inf, each).max(initial=1)


def crowding(neighbours: Array | int) -> Array:
    return jnp.maximum(1, neighbours / 10)


def trusted(result: Any, amplified: Array) -> Any:
    """``result``, unless rounding may have swamped it: a factor can succeed and be wrong."""
    dtype = amplified.dtype
    limit = ROUNDING_SHARE / float(jnp.finfo(dtype).eps)
    cure = "use float64, or raise" if dtype == jnp.float32 else "raise"
    message = (
        f"the Gram matrix is too ill-conditioned for {dtype}, or not positive definite: it "
        f"magnifies rounding errors {{}} times, and the limit is {limit:.2g}; {cure} noise_variance"
    )
    one = amplified * 0 + 1  # traced whenever the estimate is, as under an eager grad
    factor = checks.require(one, amplified <= limit, message, shown=amplified)
    return jax.tree.map(lambda leaf: leaf * factor, result) if checks.is_traced(factor) else result
