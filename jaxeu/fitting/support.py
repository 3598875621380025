"""The support of a table's inputs, by nearest neighbours, and how far an input lies beyond it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxeu.core.base.buckets import bucket, in_blocks, resized
from jaxeu.core.base.compilation import jit
from jaxeu.core.base.numerics import einsum, root
from jaxeu.core.base.pytree import Pytree
from jaxeu.fitting.inputs import Inputs, Standardiser
from jaxeu.fitting.table_kernel import squared_gap
from jaxeu.tables.ties import TIED, linear_ties

SPACING_ROWS = 4096  # whose distances to their neighbours are measured


class Nearest(NamedTuple):
    distance: Float[Any, " q"]
    row: Int[Any, " q"]


class Support(Pytree):
    """An input is off the support if it is farther from every row than any row is from the nearest
    different one: its conformal p-value, with that distance as the score, is then the least
    possible. A bounding box or a convex hull would flag ordinary points, and miss holes.

    Few rows in many columns lie so far apart that this misses plain extrapolation in one column.
    So an input is also off if it lies farther outside the rows' ranges than any row lies outside
    those of the others. It is off, too, if it has a category that the rows lack, or breaks a
    linear tie that they keep, such as a sum of 1.
    """

    standardise: Standardiser
    columns: Float[Any, "d padded"]
    groups: Float[Any, " padded"]
    radius: Any
    centre: Any  # of each numeric column, as are ``low`` and ``high``
    low: Any
    high: Any
    ties: Any
    slack: Any  # how far from the rows' centre an input may lie along each tie

    def __init__(self, rng: np.random.Generator, standardise: Standardiser, x: np.ndarray) -> None:
        """``x`` is in the caller's units, as are the arguments of ``nearest`` and ``distance``."""
        inputs = standardise(x)
        numbers = inputs.x[:, ~np.array(standardise.layout.categorical)]
        ends = np.sort(numbers, 0)[[0, 1, -2, -1]]
        gaps = np.diff(ends, axis=0)[[0, 2]]
        # One column's outlier may double another's reach from its median, but no more.
        reach = abs(ends[[0, -1]] - np.median(numbers, 0))
        below, above = np.maximum(gaps, np.minimum(gaps.max(initial=0), reach))
        centre, ties = numbers.mean(0), linear_ties(numbers)
        slack = np.maximum(3 * abs((numbers - centre) @ ties.T).max(0), 2 * TIED)
        padded = resized(inputs, bucket(len(x)))
        self._set(standardise=standardise, columns=jax.device_put(padded.x.T), groups=padded.group)
        self._set(centre=centre, low=ends[0] - below, high=ends[-1] + above)
        self._set(ties=ties, slack=slack, radius=np.float64(0))
        # A new row of grouped data is in a new group, so its neighbours are in other ones.
        sample = rng.permutation(x)[:SPACING_ROWS]
        spacing = self.nearest(sample, different=True, other_group=standardise.layout.grouped)
        self._set(radius=spacing.distance[np.isfinite(spacing.distance)].max(initial=0))

    def nearest(self, x: np.ndarray, different: bool = False, other_group: bool = False) -> Nearest:
        """The row nearest to each input; if asked, among those that differ from it, or among those
        in other groups."""
        inputs = self.standardise(x)
        return in_blocks(lambda block: self._nearest(block, different, other_group), inputs)

    def distance(self, x: np.ndarray) -> Float[np.ndarray, " q"]:
        """Beyond the support, in standard deviations; at least 1 for a new category."""
        return in_blocks(self.beyond, self.standardise(x))

    @jit
    def beyond(self, inputs: Inputs) -> Float[Array, " q"]:
        """``distance``, for standardised inputs. It can be traced."""
        categorical = np.array(self.standardise.layout.categorical)
        numbers = inputs.x[:, ~categorical]
        outside = jnp.maximum(self.low - numbers, numbers - self.high).max(1, initial=0)
        apart = self._nearest(inputs, False, False).distance - self.radius
        known = self.columns[categorical]
        novel = jax.lax.map(lambda x: (x[:, None] != known).all(1).any(), inputs.x[:, categorical])
        away = einsum("qd,td->qt", numbers - self.centre, self.ties)
        broken = jnp.minimum((abs(away) / self.slack - 1).max(1, initial=0), 1)
        distance = jnp.maximum(jnp.maximum(apart, outside), jnp.maximum(novel, broken))
        return jnp.where(distance > 1e-9, distance, 0)

    @jit
    def _nearest(self, inputs: Inputs, different: Array, other_group: Array) -> Nearest:
        def one(point: Inputs) -> Nearest:
            each = zip(self.standardise.layout.categorical, self.columns, point.x, strict=True)
            squares: Any = sum(squared_gap(*column) for column in each)
            passed = (different & (squares == 0)) | (other_group & (self.groups == point.group))
            squares = jnp.where(passed, jnp.inf, squares)
            return Nearest(root(squares.min()), squares.argmin())

        return jax.lax.map(one, inputs)
