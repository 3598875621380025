"""GP regression through inducing inputs, in time linear in the rows.

This is FITC (Snelson and Ghahramani, 2006). A row counts through the part of the function that
the inducing values explain, and the rest of its variance joins its noise. The rows are not kept:
they add up to a diagonal information matrix, in a basis that each batch of them turns.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base import loops
from jaxeu.core.base.buckets import resized
from jaxeu.core.base.cholesky import amplification, eigh, whiten
from jaxeu.core.base.numerics import einsum
from jaxeu.core.beliefs.gp.exact import check_rows
from jaxeu.core.beliefs.gp.kernel_stack import KernelStack
from jaxeu.core.beliefs.gp.prior import Prior
from jaxeu.core.beliefs.gp.solver import Rows, Whitened

# An inducing value is the function plus this share of the noise variance. That keeps their Gram
# matrix invertible, and adds at most half of it, in nats, to an epistemic term.
BLUR = 0.01
BLOCK = 512  # rows at once


class Summary(NamedTuple):
    """Of the rows, for one component or with a first axis for all."""

    basis: Float[Array, "*components rank rank"]  # makes the inducing values independent, N(0, 1)
    information: Float[Array, "*components rank"]  # the precision that the rows add to each
    weighted_labels: Float[Array, "*components rank"]  # its posterior mean times its precision
    log_noise_density: Float[Array, " *components"]  # log p(y), were every inducing value zero


class LowRank(NamedTuple):
    inducing: Any  # as the kernels see them
    summary: Summary

    @classmethod
    def after(cls, prior: Prior, earlier: "LowRank | None", rows: Rows) -> tuple["LowRank", Array]:
        """The rows added to any earlier ones, and how far that amplifies rounding errors."""
        inducing = prior.locate(jnp.asarray(prior.inducing, rows.y.dtype)).x
        check_rows(len(prior.kernels), len(inducing), "inducing inputs")
        each = prior.noises(rows.y.dtype), rows.noise, None if earlier is None else earlier.summary
        summary, amplified = prior.kernels.in_turn(partial(_summarise, inducing, rows), each)
        return cls(inducing, summary), amplified.max()

    @property
    def rank(self) -> int:
        return len(self.inducing)

    @property
    def log_evidence(self) -> Float[Array, " components"]:
        _, information, labels, log_density = self.summary
        return log_density + (labels**2 / (1 + information) - jnp.log1p(information)).sum(1) / 2

    @property
    def whitened(self) -> Whitened:
        _, information, labels, _ = self.summary
        relative = self.log_evidence - jax.lax.stop_gradient(self.log_evidence.max())
        shares = jnp.broadcast_to(relative[:, None] / labels.shape[1], labels.shape)
        return Whitened(labels / jnp.sqrt(information * (1 + information)), shares)

    def cross(self, kernels: KernelStack, x: Array) -> Float[Array, "components rank q"]:
        # Along a direction of information s, the rows remove s / (1 + s) of the prior variance.
        information = self.summary.information[..., None]
        return jnp.sqrt(information / (1 + information)) * self._features(kernels, x)

    def unexplained(self, kernels: KernelStack, x: Array) -> Float[Array, "components q"]:
        return jnp.maximum(kernels.diagonal(x) - (self._features(kernels, x) ** 2).sum(1), 0)

    def _features(self, kernels: KernelStack, x: Array) -> Float[Array, "components rank q"]:
        return einsum("mij,mjq->miq", self.summary.basis, kernels.cross(self.inducing, x))


def _summarise(inducing: Array, rows: Rows, kernel: KernelStack, own: Any) -> tuple[Summary, Array]:
    usual_noise, noise, earlier = own
    amplified, dtype = jnp.ones_like(usual_noise), usual_noise.dtype
    if earlier is None:
        identity, zeros = jnp.eye(len(inducing), dtype=dtype), jnp.zeros(len(inducing), dtype)
        gram = kernel.cross(inducing, inducing)[0] + BLUR * usual_noise * identity
        earlier = Summary(whiten(gram, identity)[1], zeros, zeros, zeros.sum())
        amplified = amplification(gram, earlier.basis)

    def add(sums: tuple[Array, ...], block: tuple[Array, ...]) -> tuple[Any, None]:
        x, y, counts, noise = block
        features = einsum("ij,jn->in", earlier.basis, kernel.cross(inducing, x)[0])
        variance = noise + jnp.maximum(kernel.diagonal(x)[0] - (features * features).sum(0), 0)
        features, variance = (
            jnp.where(counts != 0, features, 0),
            jnp.where(counts != 0, variance, 1),
        )
        weighted = features * (counts / variance)
        density = -(counts * (jnp.log(2 * math.pi * variance) + y * y / variance)).sum() / 2
        added = einsum("in,jn->ij", weighted, features), einsum("in,n->i", weighted, y), density
        return jax.tree.map(jnp.add, sums, added), None

    start = jnp.diag(earlier.information), earlier.weighted_labels, earlier.log_noise_density
    blocks = jax.tree.map(_in_blocks, (rows.x, rows.y, rows.counts, noise))
    (matrix, labels, density), _ = loops.scan(add, start, blocks)
    information, directions = eigh(matrix)
    information = jnp.maximum(information, jnp.finfo(dtype).eps)
    basis, labels = (einsum("ji,j...->i...", directions, a) for a in (earlier.basis, labels))
    # An eigenvalue is rounded by ε times the largest, and is then compared with 1.
    return Summary(basis, information, labels, density), jnp.maximum(amplified, information.max())


def _in_blocks(rows: Array) -> Array:
    padded = resized(rows, len(rows) + -len(rows) % BLOCK, zeros=True)
    return padded.reshape(-1, BLOCK, *rows.shape[1:])
