"""Distances between inputs, and how far an input lies beyond the rows."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxeu.fitting.table_kernel import squared_gap

BLOCK = 64  # inputs at once; a fixed shape compiles once
SPACING_ROWS = 4096


@partial(jax.jit, static_argnums=0)
def _nearest(categorical: tuple[bool, ...], columns: Array, points: Array, apart: Array) -> Array:
    def one(point: Array) -> Array:
        squares = sum(squared_gap(*each) for each in zip(categorical, columns, point, strict=True))
        squares = jnp.where(apart & (squares == 0), jnp.inf, squares)
        return jnp.stack([jnp.sqrt(squares.min()), squares.argmin()])

    return jax.lax.map(one, points)


class Support:
    """An input is off the support if it is farther from every row than any row is from the
    nearest different one. A bare bounding box or a hull would flag ordinary points, and miss holes.

    Few rows in many columns lie so far apart that this misses plain extrapolation in one column.
    So an input is also off if it lies farther outside the rows' ranges than any row lies outside
    those of the others.
    """

    def __init__(
        self, rng: np.random.Generator, x: np.ndarray, categorical: tuple[bool, ...]
    ) -> None:
        self.columns, self.categorical = jnp.asarray(x.T), categorical
        self.radius = self.nearest(rng.permutation(x)[:SPACING_ROWS], apart=True)[0].max()
        self.numeric = ~np.array(categorical)
        ends = np.sort(x[:, self.numeric], 0)[[0, 1, -2, -1]]
        gaps = np.diff(ends, axis=0)[[0, 2]]
        # One column's outlier may double another's reach from its median, but no more.
        reach = abs(ends[[0, -1]] - np.median(x[:, self.numeric], 0))
        below, above = np.maximum(gaps, np.minimum(gaps.max(initial=0), reach))
        self.low, self.high = ends[0] - below, ends[-1] + above

    def nearest(
        self, points: Float[np.ndarray, "q d"], apart: bool = False
    ) -> tuple[Float[np.ndarray, " q"], Int[np.ndarray, " q"]]:
        """The distance to the nearest row, and its index; ``apart`` passes over equal rows."""
        blocks = (
            points.take(range(start, start + BLOCK), 0, mode="clip")
            for start in range(0, len(points), BLOCK)
        )
        found = [_nearest(self.categorical, self.columns, block, apart) for block in blocks]
        distance, index = np.vstack(found)[: len(points)].T
        return distance, index.astype(int)

    def excess(self, points: np.ndarray, novel: Bool[np.ndarray, " q"]) -> Float[np.ndarray, " q"]:
        """In standard deviations; at least 1 where a value is ``novel``, as a new category is."""
        numbers = points[:, self.numeric]
        outside = np.maximum(self.low - numbers, numbers - self.high).max(1, initial=0)
        beyond = np.maximum(self.nearest(points)[0] - self.radius, outside)
        return np.maximum(np.where(beyond > 1e-9, beyond, 0), novel)
