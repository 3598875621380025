"""Whitens columns by a kernel's Gram matrix, which a batch builds only as it is eliminated.

This is most of the work in a context of Figure 1. ``gp_problems`` calls it under ``vmap``.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeu.core.base.batching import without_batched_lapack
from jaxeu.core.base.cholesky import suits_lanes, whiten, whiten_natively, whiten_one
from jaxeu.core.base.native.calls import call
from jaxeu.core.base.small_factors import Band, by_tiles
from jaxeu.core.beliefs.gp.kernel_stack import KernelStack
from jaxeu.core.beliefs.gp.kernels import SquaredExponential


def _gram(kernel: KernelStack, noise: Array, x: Array) -> Array:
    return kernel.cross(x, x)[0] + noise * jnp.eye(len(x), dtype=x.dtype)


def _whiten_inputs_one(kernel: KernelStack, noise: Array, x: Array, columns: Array) -> Array:
    return whiten_one(_gram(kernel, noise, x), columns)[1]


def _band(kernels: KernelStack, noises: Array, x: Float[Array, "batch n d"]) -> Band:
    entries = jax.vmap(lambda kernel, a, b: kernel.cross(a[None], b[None])[0, 0, 0])
    entries = jax.vmap(jax.vmap(entries, (None, None, 0)), (None, 0, None))
    x = x.swapaxes(0, 1)

    def band(rows: slice, across: slice) -> Array:
        diagonal = np.eye(len(x), dtype=x.dtype)[rows, across, None]
        return entries(kernels, x[rows], x[across]) + noises * diagonal

    return band


def _natively(kernels: KernelStack, noises: Array, x: Array, columns: Array) -> Array:
    (kernel,) = kernels.families
    if type(kernel) is not SquaredExponential or not columns.size:
        return whiten_natively(jax.vmap(_gram)(kernels, noises, x), columns)[1]
    scaled = x / kernel.lengthscale.reshape(len(x), 1, -1).astype(x.dtype)
    variances = jnp.stack([kernel.variance.reshape(-1), noises], -1)
    rows = columns.mT  # as the caller makes them and reads them, so that XLA moves nothing
    return call("whiten_inputs", [rows.shape], scaled, variances, rows, any_batch=True)[0].mT


def _inputs_by_tiles(kernels: KernelStack, noises: Array, x: Array, columns: Array) -> Any:
    return by_tiles(_band(kernels, noises, x), columns)


_whiten_inputs = without_batched_lapack(
    _whiten_inputs_one, lambda *a: _natively if suits_lanes(a[-1]) else None, _inputs_by_tiles
)


@jax.custom_jvp
def whiten_inputs(
    kernel: KernelStack, noise: Array, x: Float[Array, "n d"], columns: Float[Array, "n k"]
) -> Float[Array, "n k"]:
    """L⁻¹ ``columns``, for one kernel's noisy Gram matrix. A batch makes only half of that."""
    return _whiten_inputs(kernel, noise, x, columns)


whiten_inputs.defjvp(partial(jax.jvp, lambda *a: whiten(_gram(*a[:3]), a[3])[1]))
