"""Exact GP regression by Cholesky factors (Rasmussen and Williams, 2006, algorithm 2.1).

It is the default solver, and is cubic in the rows.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base.cholesky import amplification, whiten
from jaxeu.core.base.numerics import einsum
from jaxeu.core.beliefs.gp.kernel_stack import KernelStack
from jaxeu.core.beliefs.gp.prior import Prior
from jaxeu.core.beliefs.gp.solver import Rows, Whitened, log_densities, with_masked_rows

MAX_GRAM_ENTRIES = 2**27  # components × rows²: 1 GiB a copy in float64


def check_rows(components: int, rows: int, what: str = "rows") -> None:
    if rows > (most := math.isqrt(MAX_GRAM_ENTRIES // components)):
        raise ValueError(
            f"{rows} {what} are more than an exact GP of {components} components "
            f"takes; use at most {most} {what}, or fewer components"
        )


def _joined(old: Any, new: Any, axis: int) -> Any:
    return jax.tree.map(lambda *both: jnp.concatenate(both, axis), old, new)


class Exact(NamedTuple):
    rows: Rows
    inverse: Float[Array, "components n n"]  # L⁻¹, with which every question is a matrix product
    whitened: Whitened
    log_evidence: Float[Array, " components"]

    @classmethod
    def after(cls, prior: Prior, earlier: "Exact | None", rows: Rows) -> tuple["Exact", Array]:
        return cls.of(prior.kernels, earlier, rows)

    @classmethod
    def of(cls, kernels: Any, earlier: "Exact | None", rows: Rows) -> tuple["Exact", Array]:
        """All the rows factorised afresh, and how far they amplify rounding errors."""
        if earlier is not None:
            pairs = zip(earlier.rows, rows, (0, -1, 0, 1), strict=True)
            rows = Rows(*(_joined(old, new, axis) for old, new, axis in pairs))
        x, y, counts, noise = rows
        check_rows(len(noise), len(x))
        identity = jnp.eye(len(x), dtype=y.dtype)
        gram = kernels.cross(x, x) + noise[..., None] * identity
        gram = jnp.where(counts[:, None] * counts != 0, gram, identity)
        factor, inverse = jax.vmap(whiten, (0, None))(gram, identity)
        # A traced mask that is neither true nor false is NaN, and must reach the result.
        residual = einsum("mij,j->mi" if y.ndim == 1 else "mij,mj->mi", inverse, y * counts)
        evidence = log_densities(factor, residual).sum(1) - counts.sum() * math.log(2 * math.pi) / 2
        solved = cls(rows, inverse, Whitened.of(factor, residual), evidence)
        return solved, amplification(gram, inverse)

    @property
    def rank(self) -> int:
        return len(self.rows.x)

    def resized(self, rank: int) -> "Exact":
        """On the host, with masked rows put first, or with such rows cut."""
        whitened = with_masked_rows(self.whitened, rank, axis=1)
        inverse = with_masked_rows(with_masked_rows(self.inverse, rank, axis=1), rank, axis=2)
        return Exact(self.rows.resized(rank), inverse, whitened, self.log_evidence)

    def cross(self, kernels: Any, x: Array) -> Float[Array, "components n q"]:
        covariances = jnp.where(self.rows.counts[:, None] != 0, kernels.cross(self.rows.x, x), 0)
        return einsum("mij,mjq->miq", self.inverse, covariances)

    def unexplained(self, kernels: KernelStack, x: Array) -> Float[Array, "components q"]:
        return jnp.zeros((len(kernels), len(x)), x.dtype)
