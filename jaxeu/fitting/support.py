"""The support of a table's inputs, by nearest neighbours, and how far an input lies beyond it.

The fitted GP's components part beyond the support, and ``diagnose`` judges targets there apart.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxeu.core.base.buckets import bucket
from jaxeu.core.base.numerics import einsum, root
from jaxeu.core.base.pytree import Pytree
from jaxeu.fitting.layout import TIED
from jaxeu.fitting.table_kernel import squared_gap

BLOCK = 64  # inputs at once; a fixed shape compiles once
SPACING_ROWS, GROUP_ROWS = 4096, 256
LEAST_SLACK = 0.1  # standard deviations; rounding a recipe costs less


class Support(Pytree):
    """An input is off the support if it is farther from every row than any row is from the
    nearest different one. A bare bounding box or a hull would flag ordinary points, and miss holes.

    Few rows in many columns lie so far apart that this misses plain extrapolation in one column.
    So an input is also off if it lies farther outside the rows' ranges than any row lies outside
    those of the others. It is off, too, if it has a category that the rows lack (theirs are
    numbered first), or breaks a linear tie that they keep, such as a sum of 1.
    """

    _static = ("categorical",)
    categorical: tuple[bool, ...]
    columns: Any  # with the last row repeated, up to a round number
    centre: Any
    radius: Any
    low: Any  # of each numeric column, as is ``high``
    high: Any
    ties: Any  # directions in which the rows hardly vary, each as a row, and then rows of zeros
    slack: Any  # how far from the rows' centre an input may lie along each

    def __init__(
        self,
        rng: np.random.Generator,
        x: np.ndarray,
        categorical: tuple[bool, ...],
        groups: np.ndarray | None = None,
    ) -> None:
        """With ``groups``, a row's neighbour is in another group, as a new group's would be."""
        numbers = x[:, ~np.array(categorical)]
        ends = np.sort(numbers, 0)[[0, 1, -2, -1]]
        gaps = np.diff(ends, axis=0)[[0, 2]]
        # One column's outlier may double another's reach from its median, but no more.
        reach = abs(ends[[0, -1]] - np.median(numbers, 0))
        below, above = np.maximum(gaps, np.minimum(gaps.max(initial=0), reach))
        columns = jax.device_put(x.take(np.arange(bucket(len(x))), 0, mode="clip").T)
        self._set(categorical=categorical, columns=columns, radius=np.float64(0))
        self._set(centre=numbers.mean(0), low=ends[0] - below, high=ends[-1] + above)
        self._set(**_ties(numbers))
        self._set(radius=self.nearest(rng.permutation(x)[:SPACING_ROWS], apart=True)[0].max())
        if groups is not None:
            some = rng.permutation(len(x))[:GROUP_ROWS]
            pairs: Any = ((x, x[i]) for i in some)
            squares = (
                np.asarray(squared_gap(np.array(categorical), *both)).sum(1) for both in pairs
            )
            nearest = max(s[groups != groups[i]].min() for s, i in zip(squares, some, strict=True))
            self._set(radius=max(self.radius, nearest**0.5))

    def nearest(
        self, points: Float[np.ndarray, "q d"], apart: bool = False
    ) -> tuple[Float[np.ndarray, " q"], Int[np.ndarray, " q"]]:
        """The distance to the nearest row, and its index; ``apart`` passes over equal rows."""
        distance, index = in_blocks(lambda block: self._nearest(block, apart), points).T
        return distance, index.astype(int)

    def excess(self, points: np.ndarray) -> Float[np.ndarray, " q"]:
        """``beyond``, on the host."""
        return in_blocks(self.beyond, points)

    @jax.jit
    def beyond(self, points: Float[Array, "q d"]) -> Float[Array, " q"]:
        """The distance from the support, in standard deviations; at least 1 for a new category."""
        categorical = np.array(self.categorical)
        numbers = points[:, ~categorical]
        outside = jnp.maximum(self.low - numbers, numbers - self.high).max(1, initial=0)
        distance = jnp.maximum(self._nearest(points, False)[:, 0] - self.radius, outside)
        novel = (points > self.columns.max(1))[:, categorical].any(1)
        away = einsum("qd,td->qt", numbers - self.centre, self.ties)
        broken = jnp.minimum((abs(away) / self.slack - 1).max(1, initial=0), 1)
        distance = jnp.maximum(distance, jnp.maximum(novel, broken))
        return jnp.where(distance > 1e-9, distance, 0)

    @jax.jit
    def _nearest(self, points: Array, apart: Array) -> Float[Array, "q 2"]:
        def one(point: Array) -> Array:
            each = zip(self.categorical, self.columns, point, strict=True)
            squares: Any = sum(squared_gap(*column) for column in each)
            squares = jnp.where(apart & (squares == 0), jnp.inf, squares)
            return jnp.stack([root(squares.min()), squares.argmin()])

        return jax.lax.map(one, points)


def _ties(numbers: np.ndarray) -> dict[str, np.ndarray]:
    """Principal axes of nearly no variance. Fewer than two rows a column have some by chance."""
    centred = numbers - numbers.mean(0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    ties = axes.T * ((variances < TIED**2) & (len(centred) > 2 * len(axes)))[:, None]
    return {"ties": ties, "slack": np.maximum(3 * abs(centred @ ties.T).max(0), LEAST_SLACK)}


def in_blocks(function: Callable[[Any], Any], points: np.ndarray) -> np.ndarray:
    starts = range(0, len(points), BLOCK)
    blocks = (points.take(range(start, start + BLOCK), 0, mode="clip") for start in starts)
    return np.concatenate([function(block) for block in blocks])[: len(points)]
