"""A Gaussian process as the basis of a ``GLM``, for labels that are not normal.

The weights are the whitened values at inducing inputs (Titsias, 2009). What those leave of the
kernel is the residual, so the prior is exact, and so is the posterior if every row is inducing.
"""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base import checks, loops, precision
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.cholesky import whiten
from jaxeu.core.base.numerics import einsum
from jaxeu.core.base.pytree import replaced
from jaxeu.core.beliefs.glm.design import Basis, Design, Features, widest
from jaxeu.core.beliefs.gp.kernel_stack import KernelStack, points

MOST_INDUCING, MOST_WEIGHTS = 768, 2304
JITTER = 1e-6  # of the variance; it only moves that much from the weights to the residual
BLOCK = 2**22


class KernelBasis(Basis):
    finite = False
    width: int
    kernel: KernelStack  # of one kernel
    locate: Any  # a function from the caller's inputs [n, width] to the kernel's
    offset: Any  # the prior mean of each output
    inducing: Any  # as the kernel sees them; None before any data
    inverse: Float[Array, "m m"] | None  # of the Cholesky factor of their Gram matrix

    def __init__(self, outputs: int, kernel: Any, locate: Any, width: int, offset: float) -> None:
        self._set(outputs=outputs, width=width, kernel=KernelStack([kernel]))
        self._set(locate=locate, offset=offset, inducing=None, inverse=None)

    @property
    def description(self) -> str:
        return f"a Gaussian process on {self.width} inputs"

    def entries(self, x: Array) -> int:
        if self.inducing is not None:
            return len(self.inducing)
        return min(len(x), most_inducing(self.outputs))

    def inputs(self, value: Any, name: str, like: Any = None) -> Any:
        rows = points(value, name, None, self.width)
        precision.check_columns(rows, name, widest())
        return checks.finite(rows, name, widest())

    def _standard(self, x: Array) -> Any:
        return self.locate(jnp.asarray(x, widest()))

    def adapted(self, x: Array, counts: Array) -> Basis:
        inducing = self._standard(x)
        if (count := most_inducing(self.outputs)) < len(x):
            inducing = inducing[self._pivots(inducing, counts, count)]
        gram = self.kernel.cross(inducing, inducing)[0]
        identity = jnp.eye(len(gram), dtype=gram.dtype)
        jitter = max(JITTER, 1000 * float(jnp.finfo(gram.dtype).eps)) * gram[0, 0]
        return replaced(
            self, inducing=inducing, inverse=whiten(gram + jitter * identity, identity)[1]
        )

    def _pivots(self, x: Array, counts: Array, count: int) -> Array:
        """Each is the row that the earlier ones explain least: a pivoted Cholesky factor's."""
        variances = self.kernel.diagonal(x)[0]

        def pick(state: tuple[Array, Array], step: Array) -> tuple[tuple[Array, Array], Array]:
            factor, left = state
            pivot = (left * counts).argmax()
            row = self.kernel.cross(x[pivot, None], x)[0, 0] - einsum(
                "m,mn->n", factor[:, pivot], factor
            )
            row /= jnp.sqrt(abs(left[pivot]) + JITTER * variances[0])
            return (factor.at[step].set(row), left - row * row), pivot

        start = jnp.zeros((count, len(x)), x.dtype), variances
        return loops.scan(pick, start, jnp.arange(count))[1]

    def _features(self, standard: Array) -> Float[Array, "n m"]:
        inducing = self.inducing

        def block(some: Array) -> Array:
            return einsum("nj,mj->nm", self.kernel.cross(some, inducing)[0], self.inverse)

        return in_slices(block, standard, BLOCK // (len(inducing) * self.width))

    def design(self, x: Array) -> Design:
        features = self._features(standard := self._standard(x))
        residual = jnp.maximum(self.kernel.diagonal(standard)[0] - (features**2).sum(1), 0)
        return Features(jnp.full((len(x), self.outputs), self.offset, widest()), features, residual)

    def residual(self, a: Array, b: Array) -> Array:
        a, b = self._standard(a), self._standard(b)
        prior = in_slices(
            lambda some: self.kernel.cross(some, b)[0], a, BLOCK // (len(b) * self.width)
        )
        return prior - einsum("am,bm->ab", self._features(a), self._features(b))


def most_inducing(outputs: int) -> int:
    return min(MOST_INDUCING, MOST_WEIGHTS // outputs)
