"""How the outputs at some inputs depend on the weights: they are ``offset + J w``.

J is ``[inputs, k, weights]``, and is held only as its structure needs. A *basis* makes the design
for any inputs. The fit, the posterior and the futures work with all the kinds alike.
"""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxeu.core.base import checks, precision
from jaxeu.core.base.numerics import einsum
from jaxeu.core.base.pytree import Pytree

DENSE_WEIGHTS = 10_000  # the most with a full covariance, which then takes 800 MB


def widest() -> Any:
    """Float64 where JAX allows it. A posterior's precision is too ill-conditioned for less."""
    return jax.dtypes.canonicalize_dtype(float)


class Design(Pytree):
    offset: Float[Array, "n k"]
    matrix: Any
    residual: Float[Array, " n"]  # each output's variance that no weight stands for

    def __init__(self, offset: Array, matrix: Array, residual: Array | None = None) -> None:
        residual = jnp.zeros_like(offset[:, 0]) if residual is None else residual
        self._set(offset=offset, matrix=matrix, residual=residual)

    @property
    def weights(self) -> int:
        raise NotImplementedError

    def times(self, columns: Float[Array, "weights *rest"]) -> Float[Array, "n k *rest"]:
        raise NotImplementedError

    def beside(self, rows: Float[Array, "n j weights"]) -> Float[Array, "n j k"]:
        """Each input's own rows, times its own Jᵀ."""
        raise NotImplementedError

    def transposed(self, outputs: Float[Array, "n k"]) -> Float[Array, " weights"]:
        """Σ Jᵀ outputs."""
        raise NotImplementedError

    def gram(self, curvature: Float[Array, "n k k"]) -> Float[Array, "weights weights"]:
        """Σ Jᵀ curvature J."""
        raise NotImplementedError

    def mean(self, weights: Array) -> Float[Array, "n k"]:
        return self.offset + self.times(weights)

    def marginal(self, covariance: Array) -> Float[Array, "n k k"]:
        return self.beside(self.times(covariance)) + self.unexplained

    @property
    def unexplained(self) -> Float[Array, "n k k"]:
        return self.residual[:, None, None] * jnp.eye(self.offset.shape[1], dtype=self.offset.dtype)

    def take(self, which: Any) -> "Design":
        return jax.tree.map(lambda leaf: leaf[which], self)


class Features(Design):
    """Every output weighs the same features ``[n, p]``. The weights are ``[p, k]``, flattened."""

    @property
    def weights(self) -> int:
        return self.matrix.shape[1] * self.offset.shape[1]

    def times(self, columns: Array) -> Array:
        product = einsum("np,pc->nc", self.matrix, columns.reshape(self.matrix.shape[1], -1))
        return product.reshape(*self.offset.shape, *columns.shape[1:])

    def beside(self, rows: Array) -> Array:
        rows = rows.reshape(*rows.shape[:2], self.matrix.shape[1], -1)
        return einsum("njpk,np->njk", rows, self.matrix)

    def transposed(self, outputs: Array) -> Array:
        return einsum("nk,np->kp", outputs, self.matrix).T.ravel()

    def gram(self, curvature: Array) -> Array:
        k, columns = curvature.shape[1], self.matrix.T
        first, second = np.triu_indices(k)
        blocks = jax.lax.map(
            lambda each: einsum("pn,nq->pq", columns * each, self.matrix),
            curvature[:, first, second].T,
        )
        place = np.zeros((k, k), int)
        place[first, second] = place[second, first] = np.arange(len(first))
        return blocks[place].transpose(2, 0, 3, 1).reshape(self.weights, -1)


class Jacobian(Design):
    """J itself."""

    @property
    def weights(self) -> int:
        return self.matrix.shape[2]

    def times(self, columns: Array) -> Array:
        return einsum("nkw,w...->nk...", self.matrix, columns)

    def beside(self, rows: Array) -> Array:
        return einsum("njw,nkw->njk", rows, self.matrix)

    def transposed(self, outputs: Array) -> Array:
        return einsum("nk,nkw->w", outputs, self.matrix)

    def gram(self, curvature: Array) -> Array:
        weighted = einsum("nkl,nlw->nkw", curvature, self.matrix).reshape(-1, self.weights)
        return einsum("vr,rw->vw", weighted.T, self.matrix.reshape(-1, self.weights))


class Places(Design):
    """The weights are the outputs themselves, at a list of inputs that ``matrix`` indexes."""

    matrix: Int[Array, " n"]

    def times(self, columns: Array) -> Array:
        return columns.reshape(-1, self.offset.shape[1], *columns.shape[1:])[self.matrix]

    def beside(self, rows: Array) -> Array:
        rows = rows.reshape(*rows.shape[:2], -1, self.offset.shape[1])
        return rows[jnp.arange(len(rows)), :, self.matrix]


class Basis(Pytree):
    """This one takes the inputs as the features."""

    _static: ClassVar[tuple[str, ...]] = ("outputs", "width")
    outputs: int
    width: int | None  # of an input, once it is known
    finite = True  # whether the weights leave no residual

    def __init__(self, outputs: int, width: int | None = None) -> None:
        self._set(outputs=outputs, width=width)

    @property
    def description(self) -> str:
        return f"linear in {self.width} features, with no intercept"

    def entries(self, x: Array) -> int:
        """How many numbers the design holds for each of these inputs."""
        return x.shape[1]

    def weights(self, x: Array) -> int:
        return self.entries(x) * self.outputs

    def inputs(self, value: Any, name: str, like: Any = None) -> Any:
        """Checked inputs, one a row, shaped ``like`` others."""
        given, width = checks.array(value, name), self.width if like is None else like.shape[1]
        rows = given.reshape(-1, 1) if given.ndim < 2 and width == 1 else given
        if rows.ndim != 2 or not rows.shape[1] or width not in (None, rows.shape[1]):
            raise ValueError(
                f"{name} has shape {given.shape}, but the model takes features of shape "
                f"[n, {width or 'features'}]"
            )
        precision.check_columns(rows, name, widest())
        return checks.finite(rows, name, checks.float_dtype(rows))

    def adapted(self, x: Array, counts: Array) -> "Basis":
        """The basis with which to fit these rows."""
        return Basis(self.outputs, x.shape[1])

    def design(self, x: Array) -> Design:
        return Features(jnp.zeros((len(x), self.outputs), widest()), x.astype(widest()))

    def change(self, steps: Array) -> Design:
        """The design of the change in the outputs when an input moves by each of the steps."""
        return self.design(steps)

    def residual(self, a: Array, b: Array) -> Float[Array, "a b"]:
        """Each output's covariance that no weight stands for."""
        return jnp.zeros((len(a), len(b)), widest())
