"""Two bases on a user's features: one that centres them and adds an intercept, and one that keeps
only the span of the rows, for data with fewer rows than features.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base.batching import without_batched_lapack
from jaxeu.core.base.numerics import einsum
from jaxeu.core.base.pytree import replaced
from jaxeu.core.beliefs.glm.design import Basis, Design, Features, widest
from jaxeu.core.beliefs.glm.gaussians import Gaussian


class Centred(Basis):
    """The features are ``(x − centre) / scale``, and then a 1 for the intercept."""

    centre: Float[Array, " p"]
    scale: Float[Array, " p"]
    offset: Float[Array, ""]  # the prior mean of the outputs at the centre

    def __init__(self, outputs: int, centre: Array, scale: Array, offset: Array) -> None:
        self._set(outputs=outputs, width=len(centre), centre=centre, scale=scale, offset=offset)

    @property
    def description(self) -> str:
        return f"linear in {self.width} features, with an intercept"

    def entries(self, x: Array) -> int:
        return x.shape[1] + 1

    def adapted(self, x: Array, counts: Array) -> Basis:
        return self

    def design(self, x: Array) -> Design:
        features = ((x.astype(widest()) - self.centre) / self.scale).astype(widest())
        offset = jnp.full((len(x), self.outputs), self.offset, widest())
        return Features(offset, jnp.pad(features, ((0, 0), (0, 1)), constant_values=1))

    def change(self, steps: Array) -> Design:
        features = jnp.pad(steps / self.scale, ((0, 0), (0, 1)))
        return super().design(features)


class RowSpace(Basis):
    """Another basis's features, along orthonormal axes that span the rows. The labels say nothing
    of the other directions, so those keep the prior's variance, as the residual."""

    finite = False
    inner: Basis
    axes: Float[Array, "p rank"]
    variance: Float[Array, ""]

    def __init__(self, inner: Basis, features: Float[Array, "n p"]) -> None:
        """The intercept, if there is one, stays the last feature."""
        if isinstance(inner, Centred):
            axes = jnp.pad(_orthonormal(features[:, :-1].T), (0, 1)).at[-1, -1].set(1)
        else:
            axes = _orthonormal(features.T)
        self._set(outputs=inner.outputs, width=inner.width, inner=inner, axes=axes)
        self._set(variance=jnp.zeros((), axes.dtype))

    def entries(self, x: Array) -> int:
        return self.axes.shape[1]

    def design(self, x: Array) -> Design:
        return self.projected(self.inner.design(x))

    def change(self, steps: Array) -> Design:
        return self.projected(self.inner.change(steps))

    def projected(self, design: Design) -> Design:
        along, outside = self._split(design.matrix)
        return replaced(design, matrix=along, residual=self.variance * (outside**2).sum(1))

    def residual(self, a: Array, b: Array) -> Array:
        ours, theirs = (self._split(self.inner.design(x).matrix)[1] for x in (a, b))
        return self.variance * einsum("ap,bp->ab", ours, theirs)

    def _split(self, features: Array) -> tuple[Array, Array]:
        along = einsum("np,pr->nr", features, self.axes)
        return along, features - einsum("nr,pr->np", along, self.axes)

    def expanded(self, gaussian: Gaussian) -> Gaussian:
        """The same belief, over the inner basis's weights."""
        (p, rank), k, dtype = self.axes.shape, self.outputs, self.axes.dtype
        learned = gaussian.covariance - self.variance * jnp.eye(rank * k, dtype=dtype)
        learned = einsum(
            "pr,rksl,qs->pkql", self.axes, learned.reshape(rank, k, rank, k), self.axes
        )
        return Gaussian(
            einsum("pr,rk->pk", self.axes, gaussian.mean.reshape(rank, k)).ravel(),
            learned.reshape(p * k, -1) + self.variance * jnp.eye(p * k, dtype=dtype),
        )


_orthonormal = without_batched_lapack(lambda columns: jnp.linalg.qr(columns)[0])
