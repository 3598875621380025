"""What a GP's solver does: it turns rows of data into whitened coordinates.

With c(x) the whitened covariances between the function at x and the data, and r the whitened
labels, the posterior mean is c(x) · r and the posterior covariance is k(x, x') − c(x) · c(x').
``exact``, ``low_rank`` and ``extended`` are the solvers, and ``posterior`` works with any.
"""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base.buckets import resized
from jaxeu.core.beliefs.gp.kernel_stack import KernelStack


def with_masked_rows(tree: Any, count: int, axis: int = 0) -> Any:
    """Masked rows are zeros, and come first, so that the last rows of a factor are real ones."""
    return resized(tree, count, axis, zeros=True, front=True)


class Rows(NamedTuple):
    x: Any  # as the kernels see them
    y: Float[Array, "*components n"]  # less the prior mean
    counts: Float[Array, " n"]  # 1, or 0 if masked; a float, so that ``grad`` accepts a belief
    noise: Float[Array, "components n"]  # variance

    def resized(self, count: int) -> "Rows":
        others = with_masked_rows((self.y, self.counts, self.noise), count, axis=-1)
        return Rows(with_masked_rows(self.x, count), *others)


class Whitened(NamedTuple):
    """The labels in each component's coordinates. A first axis of length 1 serves them all."""

    residual: Float[Array, "#components rank"]
    log_evidence: Float[Array, "#components rank"]  # terms of log p(y), less a shared constant

    @classmethod
    def of(cls, factor: Float[Array, "#components n n"], residual: Array) -> "Whitened":
        """From a Cholesky factor L and L⁻¹ y. Row i depends on no later row, so sums over a
        prefix condition on that prefix."""
        log_evidence = log_densities(factor, residual)
        # Only differences between components matter, and smaller sums round less.
        return cls(residual, log_evidence - jax.lax.stop_gradient(log_evidence.max(0)))


def log_densities(factor: Array, residual: Array) -> Array:
    """log p(y_i | earlier rows) + ½ log 2π."""
    return -jnp.log(jnp.diagonal(factor, axis1=-2, axis2=-1)) - residual * residual / 2


class Solver(Protocol):
    @property
    def rank(self) -> int: ...

    @property
    def whitened(self) -> Whitened: ...

    @property
    def log_evidence(self) -> Float[Array, " components"]: ...

    def cross(self, kernels: KernelStack, x: Array) -> Float[Array, "components rank q"]:
        """c(x)."""

    def unexplained(self, kernels: KernelStack, x: Array) -> Float[Array, "components q"]:
        """The function's variance that this solver keeps, however many rows it is given."""
