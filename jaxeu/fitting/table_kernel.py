"""The kernel that is fitted to tables: radial, with a lengthscale for each column (ARD), on rows
of numbers and category codes."""

from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxeu.core.base.numerics import einsum
from jaxeu.core.base.pytree import Pytree, replaced
from jaxeu.core.beliefs.gp.kernels import Scalar, matern32, matern52, squared_exponential
from jaxeu.fitting.inputs import Inputs, Layout

PROFILES = matern52, matern32, squared_exponential
GROUP_SHARE = 0.1  # the prior's median for each group variance, over the labels' variance


def squared_gap(categorical: Any, a: Array, b: Array) -> Array:
    """Two categories are as far apart as two typical values of a standardised number."""
    square = (a - b) ** 2
    return jnp.where(categorical, 2 * jnp.sign(square), square) if np.any(categorical) else square


class TableKernel(Pytree):
    """A radial kernel, with a lengthscale for each column.

    ``family`` indexes ``PROFILES``. As a number, it lets one compiled program serve any mixture
    of families. A stack of these kernels shares the gaps, and weighs them in one matrix product.

    With ``group_variances``, each group adds a level and a function of its own: a random
    intercept, and random slopes.
    """

    _static = ("categorical",)
    categorical: tuple[bool, ...]
    family: Any
    lengthscale: Any
    variance: Any
    group_variances: Any

    def __init__(
        self,
        categorical: tuple[bool, ...],
        family: Any,
        lengthscale: Any,
        variance: Any,
        group_variances: Any = None,
    ) -> None:
        self._set(categorical=categorical, family=family, lengthscale=lengthscale)
        self._set(variance=variance, group_variances=group_variances)

    def __call__(self, a: Inputs, b: Inputs) -> Scalar:
        gaps = squared_gap(np.array(self.categorical), a.x, b.x)
        square = einsum("d,d->", gaps, self.lengthscale**-2)
        each = (jnp.where(self.family == i, of(square), 0) for i, of in enumerate(PROFILES))
        correlation = reduce(jnp.add, each)
        if self.group_variances is None:
            return self.variance * correlation
        own = self.group_variances[0] + self.group_variances[1] * correlation
        return self.variance * correlation + jnp.where(a.group == b.group, own, 0)

    def times(self, factor: float) -> "TableKernel":
        variances = self.variance, self.group_variances
        variance, group_variances = jax.tree.map(lambda each: factor * each, variances)
        return replaced(self, variance=variance, group_variances=group_variances)


def log_hyperparameters(layout: Layout, lengthscale: float, variance: float) -> np.ndarray:
    """The logs of a kernel's lengthscales, any group variances, and its variance.

    Distances grow as the root of the number of columns, so the lengthscales do too.
    """
    width = len(layout.categorical)
    groups = [GROUP_SHARE] * 2 * layout.grouped
    return np.log([lengthscale * width**0.5] * width + groups + [variance])


def kernel_of(layout: Layout, family: Any, logs: Any) -> TableKernel:
    """From ``log_hyperparameters``."""
    values, width = np.e**logs, len(layout.categorical)
    groups = values[width : width + 2] if layout.grouped else None
    return TableKernel(layout.categorical, family, values[:width], values[-1], groups)
