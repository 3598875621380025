"""The kernel that is fitted to tables: radial, with a lengthscale for each column (ARD), on rows
of numbers and category codes."""

from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxeu.core.base.numerics import einsum
from jaxeu.core.base.pytree import Pytree
from jaxeu.core.beliefs.gp.kernels import Input, Scalar, matern32, matern52, squared_exponential

PROFILES = matern52, matern32, squared_exponential


def squared_gap(categorical: Any, a: Array, b: Array) -> Array:
    """Two categories are as far apart as two typical values of a standardised number."""
    square = (a - b) ** 2
    return jnp.where(categorical, 2 * jnp.sign(square), square) if np.any(categorical) else square


class TableKernel(Pytree):
    """A radial kernel on an input's first columns, with a lengthscale for each.

    ``family`` indexes ``PROFILES``. As a number, it lets one compiled program serve any mixture
    of families. A stack of these kernels shares the gaps, and weighs them in one matrix product.
    """

    _static = ("categorical",)
    categorical: tuple[bool, ...]
    family: Any
    lengthscale: Any
    variance: Any

    def __init__(
        self, categorical: tuple[bool, ...], family: Any, lengthscale: Any, variance: Any
    ) -> None:
        self._set(
            categorical=categorical, family=family, lengthscale=lengthscale, variance=variance
        )

    def __call__(self, a: Input, b: Input) -> Scalar:
        width = len(self.categorical)
        gaps = squared_gap(np.array(self.categorical), a[:width], b[:width])
        square = einsum("d,d->", gaps, self.lengthscale**-2)
        each = (jnp.where(self.family == i, of(square), 0) for i, of in enumerate(PROFILES))
        return self.variance * reduce(jnp.add, each)
