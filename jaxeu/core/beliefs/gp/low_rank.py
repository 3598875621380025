"""A GP mixture conditioned through a few inducing inputs, in time linear in the rows.

This is FITC (Snelson and Ghahramani, 2006). A row counts through the part of the function that
the inducing values explain, and the rest of its variance joins its noise.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeu.core.base.cholesky import whiten
from jaxeu.core.base.numerics import einsum
from jaxeu.core.beliefs.gp.kernel_stack import KernelStack
from jaxeu.core.beliefs.gp.kernels import Covariance
from jaxeu.core.beliefs.gp.mixture import GPMixture, Whitened, _Data

# An inducing value is the function plus this share of the noise variance. That keeps their Gram
# matrix invertible, and adds at most half of it, in nats, to an epistemic term.
BLUR = 0.01
BLOCK = 512  # rows at once


class LowRankMixture(GPMixture):
    """Equally weighted components, with ``latent="function"``. It takes no further data."""

    _basis: Float[Array, "components rank rank"]  # whitens the inducing values

    def __init__(
        self,
        kernels: Sequence[Covariance],
        noise_variance: Float[np.ndarray, " components"],
        x: Float[np.ndarray, "n d"],
        y: Float[np.ndarray, " n"],
        inducing: Float[np.ndarray, "rank d"],
    ) -> None:
        super().__init__(kernels, noise_variance, latent="function")
        blocks = [
            jnp.asarray(np.insert(a, [len(a)] * (-len(a) % BLOCK), 0, 0)).reshape(
                -1, BLOCK, *a.shape[1:]
            )
            for a in (x, y, np.ones_like(y))
        ]
        z = jnp.asarray(inducing)
        each = [
            _compress(KernelStack([kernel]), noise, z, *blocks)
            for kernel, noise in zip(kernels, noise_variance, strict=True)
        ]
        basis, inverse, residual = map(jnp.stack, zip(*each, strict=True))
        whitened = Whitened(residual, jnp.zeros_like(residual))
        data = _Data(z, jnp.zeros_like(z[:, 0]), jnp.ones_like(z[:, 0]), inverse, whitened)
        self._set(_data=data, _basis=basis)

    def condition(self, *_: Any, **__: Any) -> GPMixture:
        raise ValueError("a low-rank belief takes no further data; build it again with all rows")

    @jax.jit
    def unexplained(self, x: Array) -> Float[Array, "components q"]:
        """The function's variance that no number of rows would remove under the approximation."""

        def block(x: Array) -> Array:
            assert self._data is not None
            features = einsum("mij,mjq->miq", self._basis, self._kernels.cross(self._data.x, x))
            return jnp.maximum(self._kernels.diagonal(x) - (features * features).sum(1), 0)

        return self._in_blocks(block, x, 1)


@jax.jit
def _compress(
    kernel: KernelStack, noise: Array, z: Array, x: Array, y: Array, counts: Array
) -> tuple[Array, Array, Array]:
    """The basis; and a matrix and vector that stand where an exact GP has L⁻¹ and L⁻¹ y."""
    identity = jnp.eye(len(z), dtype=z.dtype)
    _, basis = whiten(kernel.cross(z, z)[0] + BLUR * noise * identity, identity)

    def add(sums: tuple[Array, Array], block: tuple[Array, ...]) -> tuple[Any, None]:
        x, y, counts = block
        features = einsum("ij,jn->in", basis, kernel.cross(z, x)[0])
        rest = jnp.maximum(kernel.diagonal(x)[0] - (features * features).sum(0), 0)
        weighed = features * (counts / (noise + rest))
        added = einsum("in,jn->ij", weighed, features), einsum("in,n->i", weighed, y)
        return jax.tree.map(jnp.add, sums, added), None

    (information, pull), _ = jax.lax.scan(add, (0 * identity, 0 * identity[0]), (x, y, counts))
    # Along an eigenvector of strength s, the rows remove s / (1 + s) of the prior variance.
    strengths, directions = jnp.linalg.eigh(information)
    strengths = jnp.maximum(strengths, jnp.finfo(z.dtype).eps)
    inverse = jnp.sqrt(strengths / (1 + strengths))[:, None] * einsum(
        "ji,jk->ik", directions, basis
    )
    residual = einsum("ji,j->i", directions, pull) / jnp.sqrt(strengths * (1 + strengths))
    return basis, inverse, residual
