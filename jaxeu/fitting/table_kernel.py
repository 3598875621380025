"""The kernel that is fitted to tables, on rows of numbers and category codes.

It is the sum of a radial kernel with a lengthscale for each column (ARD), and a linear trend that
carries the data's slopes beyond their range.
"""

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
    """``family`` indexes ``PROFILES``. As a number, it lets one compiled program serve any mixture
    of families. A stack of these kernels shares the gaps, and weighs them in one matrix product.

    With ``trend_variance``, each numeric column has a slope and each category a level. With
    ``group_variances``, each group adds a level and a function of its own: a random intercept, and
    random slopes.
    """

    _static = ("categorical",)
    categorical: tuple[bool, ...]
    family: Any
    lengthscale: Any
    variance: Any
    trend_variance: Any
    group_variances: Any

    def __init__(
        self,
        categorical: tuple[bool, ...],
        family: Any,
        lengthscale: Any,
        variance: Any,
        trend_variance: Any = None,
        group_variances: Any = None,
    ) -> None:
        self._set(categorical=categorical, family=family, lengthscale=lengthscale)
        self._set(variance=variance, trend_variance=trend_variance, group_variances=group_variances)

    def __call__(self, a: Inputs, b: Inputs) -> Scalar:
        correlation = self.correlation(a, b)
        covariance = self.variance * correlation
        if self.trend_variance is not None:
            categorical = np.array(self.categorical)
            products = jnp.where(categorical, a.x == b.x, self._damped(a) * self._damped(b))
            covariance += self.trend_variance * products.mean()
        if self.group_variances is not None:
            own = self.group_variances[0] + self.group_variances[1] * correlation
            covariance += jnp.where(a.group == b.group, own, 0)
        return covariance

    def correlation(self, a: Inputs, b: Inputs) -> Scalar:
        """Of the radial part."""
        gaps = squared_gap(np.array(self.categorical), a.x, b.x)
        square = einsum("d,d->", gaps, self.lengthscale**-2)
        each = (jnp.where(self.family == i, of(square), 0) for i, of in enumerate(PROFILES))
        return reduce(jnp.add, each)

    @property
    def reach(self) -> Array:
        """How far beyond the data the trend stays straight. The straighter the data are, the
        farther: a radial part that is small, or whose lengthscales are long, bends them little."""
        bending = self.variance / (1 + jnp.sum(self.lengthscale**-2) ** -2)
        return jnp.sqrt(1 + self.trend_variance / bending)

    def _damped(self, inputs: Inputs) -> Array:
        """Past its reach a trend levels off to a logarithm, much as a damped trend does in
        forecasting (Gardner and McKenzie, 1985)."""
        if inputs.excess is None:
            return inputs.x
        reach = self.reach
        return inputs.x - inputs.excess + reach * jnp.arcsinh(inputs.excess / reach)

    def times(self, factor: float) -> "TableKernel":
        names = "variance", "trend_variance", "group_variances"
        variances = {name: getattr(self, name) for name in names}
        return replaced(self, **jax.tree.map(lambda each: factor * each, variances))


def log_hyperparameters(
    layout: Layout, lengthscale: float, variance: float, trend_variance: float
) -> np.ndarray:
    """The logs of a kernel's lengthscales, any trend and group variances, and its variance.

    Distances grow as the root of the number of columns, so the lengthscales do too.
    """
    width = len(layout.categorical)
    trend = [trend_variance] if layout.trend else []
    groups = [GROUP_SHARE, GROUP_SHARE] if layout.grouped else []
    return np.log([*[lengthscale * width**0.5] * width, *trend, *groups, variance])


def kernel_of(layout: Layout, family: Any, logs: Any) -> TableKernel:
    """From ``log_hyperparameters``."""
    values, width = np.e**logs, len(layout.categorical)
    trend = values[width] if layout.trend else None
    groups = values[-3:-1] if layout.grouped else None
    return TableKernel(layout.categorical, family, values[:width], values[-1], trend, groups)
