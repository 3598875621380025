"""Later rows, conditioned exactly on top of a low-rank fit.

Inducing inputs that were chosen for the first rows say nothing of a row far from them, and that is
where ``choose`` sends a user next. ``fit_gp`` therefore wraps its low-rank solver in this one.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base.numerics import einsum
from jaxeu.core.beliefs.gp.exact import Exact
from jaxeu.core.beliefs.gp.kernel_stack import KernelStack
from jaxeu.core.beliefs.gp.low_rank import LowRank
from jaxeu.core.beliefs.gp.prior import Prior
from jaxeu.core.beliefs.gp.solver import Rows, Whitened


class Remainder(NamedTuple):
    """The kernels, less what the first rows explain."""

    kernels: KernelStack
    first: LowRank

    def cross(self, a: Array, b: Array) -> Float[Array, "components a b"]:
        explained = (self.first.cross(self.kernels, x) for x in (a, b))
        return self.kernels.cross(a, b) - einsum("mna,mnb->mab", *explained)


class Extended(NamedTuple):
    first: LowRank
    later: Exact | None = None  # of the remainder, with labels less the first rows' prediction

    @classmethod
    def after(cls, prior: Prior, earlier: "Extended", rows: Rows) -> tuple["Extended", Array]:
        first = earlier.first
        mean = einsum("mnq,mn->mq", first.cross(prior.kernels, rows.x), first.whitened.residual)
        rows = rows._replace(y=jnp.where(rows.counts != 0, rows.y - mean, 0))
        later, amplified = Exact.of(Remainder(prior.kernels, first), earlier.later, rows)
        return cls(first, later), amplified

    @property
    def rank(self) -> int:
        return self.first.rank + (0 if self.later is None else self.later.rank)

    @property
    def whitened(self) -> Whitened:
        if self.later is None:
            return self.first.whitened
        return jax.tree.map(lambda *a: jnp.hstack(a), self.first.whitened, self.later.whitened)

    @property
    def log_evidence(self) -> Float[Array, " components"]:
        return self.first.log_evidence + (0 if self.later is None else self.later.log_evidence)

    def cross(self, kernels: KernelStack, x: Array) -> Float[Array, "components rank q"]:
        cross = self.first.cross(kernels, x)
        if self.later is None:
            return cross
        return jnp.concatenate([cross, self.later.cross(Remainder(kernels, self.first), x)], 1)

    def unexplained(self, kernels: KernelStack, x: Array) -> Float[Array, "components q"]:
        return self.first.unexplained(kernels, x)
