"""A table's rows as its kernels see them: standardised, with named fields for all else."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxeu.core.base import checks
from jaxeu.core.base.pytree import Pytree, Records

FARTHEST = 1e9  # standard deviations; the square of a greater distance could overflow float32


class Layout(NamedTuple):
    """Which of a table's inputs are categories, whether its rows come in groups, and whether its
    kernel has a linear trend."""

    categorical: tuple[bool, ...]
    grouped: bool = False
    trend: bool = True


class Inputs(Records):
    x: Float[Any, "n d"]  # standardised numbers, and the codes of categories
    group: Float[Any, " n"]  # a label
    # A row's noise variance is the fitted one times ``noise_factor``, plus ``added_noise``.
    noise_factor: Float[Any, " n"]
    added_noise: Float[Any, " n"]
    distance: Float[Any, " n"]  # beyond the data, in standard deviations
    # How far each of ``x`` lies outside its range in the data; None if all are known to be inside.
    excess: Float[Any, "n d"] | None

    def __init__(self, x: Any, group: Any = None, excess: Any = None) -> None:
        """Rows on the support, with even noise."""
        zeros = 0 * x[:, 0]
        self._set(x=x, group=zeros if group is None else group, excess=excess)
        self._set(noise_factor=zeros + 1, added_noise=zeros, distance=zeros)


def local_noise(fitted: Any, inputs: Inputs) -> Any:
    return fitted * inputs.noise_factor + inputs.added_noise


class Standardiser(Pytree):
    """From a caller's array, in its own units, to ``Inputs``."""

    _static = ("layout", "group_column")
    layout: Layout
    group_column: int | None
    centre: Float[Any, " d"]
    scale: Float[Any, " d"]
    ends: Float[Any, "2 d"]  # of the data's standardised range

    def __init__(
        self, layout: Layout, centre: Any, scale: Any, ends: Any, group_column: int | None
    ) -> None:
        self._set(layout=layout, centre=centre, scale=scale, ends=ends, group_column=group_column)

    @classmethod
    def of(
        cls, x: np.ndarray, targets: np.ndarray, categorical: list[int], group_column: int | None
    ) -> "Standardiser":
        """A column that is constant in ``x`` shows no scale. It takes one from the ``targets`` if
        they vary it, and is otherwise a category, so that any other value is a new one."""
        columns = [each for each in range(x.shape[1]) if each != group_column]
        x, targets = x[:, columns], targets[:, columns]
        scale = np.where(np.ptp(x, axis=0) > 0, x.std(0), abs(targets - x[0]).max(0))
        labels = np.isin(columns, categorical) | (scale == 0)
        layout = Layout(tuple(labels.tolist()), group_column is not None)
        centre, scale = np.where(labels, 0, x.mean(0)), np.where(labels, 1, scale)
        ends = (np.array([x.min(0), x.max(0)]) - centre) / scale
        return cls(layout, centre, scale, ends, group_column)

    @classmethod
    def identity(cls, layout: Layout) -> "Standardiser":
        """For inputs that are standardised already, with any group in their last column."""
        width = len(layout.categorical)
        ends, group_column = (
            np.outer([-FARTHEST, FARTHEST], np.ones(width)),
            width if layout.grouped else None,
        )
        return cls(layout, np.zeros(width), np.ones(width), ends, group_column)

    @property
    def width(self) -> int:
        """Of the caller's array."""
        return len(self.layout.categorical) + self.layout.grouped

    def __call__(self, x: Float[Any, "n width"]) -> Inputs:
        xp: Any = jnp if checks.is_tracing() or checks.is_traced(x) else np
        group = None
        if self.group_column is not None:
            x, group = xp.delete(x, self.group_column, 1), x[:, self.group_column]
        standard = xp.clip((x - self.centre) / self.scale, -FARTHEST, FARTHEST)
        categories = np.array(self.layout.categorical)
        excess = xp.where(categories, 0, standard - xp.clip(standard, *self.ends))
        return Inputs(
            xp.where(categories, x, standard).astype(x.dtype), group, excess.astype(x.dtype)
        )
