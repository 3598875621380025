"""The GP mixture that is fitted to a table.

An input is its standardised columns, and then its excess distance from the support.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array

from jaxeu.core.beliefs.gp.kernels import Scaled
from jaxeu.core.beliefs.gp.low_rank import LowRankMixture
from jaxeu.core.beliefs.gp.mixture import GPMixture
from jaxeu.fitting.hyperparameters import Family, Prior, posterior_draws
from jaxeu.fitting.support import Support
from jaxeu.fitting.table_kernel import PROFILES, TableKernel

COMPONENTS = 12
SLOPES = 0.0, 1.0, 3.0  # of the amplitude, against the excess distance
MOST_EXCESS = 3.0  # ten times the fitted amplitude already says that nothing is known
LEAST_NOISE = 1e-6  # of the response's variance
FIT_ROWS = 768
EXACT_ROWS = 1536
RANK = 1024


@cache
def _builder(categorical: tuple[bool, ...]) -> Callable[[Array, Array], tuple[TableKernel, Array]]:
    """Cached, since a new function would be compiled anew."""

    def build(family: Array, settings: Array) -> tuple[TableKernel, Array]:
        values = np.e**settings
        # The last term bounds the Gram matrix's condition number, for data with no noise.
        noise = values[-1] + LEAST_NOISE + 1e-8 * values[-2]
        return TableKernel(categorical, family, values[:-2], values[-2]), noise

    return build


def families(categorical: tuple[bool, ...]) -> list[Family]:
    """Their settings are the logs of the lengthscales, the variance and the noise variance."""
    return [Partial(_builder(categorical), float(index)) for index in range(len(PROFILES))]


def prior(width: int) -> Prior:
    # Distances grow as the root of the width, so the lengthscales expected do too.
    mean = np.log([1.5 * width**0.5] * width + [1, 0.03])
    return Prior(mean, np.array([1.5] * width + [1.5, 2.5]))


def _amplitude(slope: Array, x: Array) -> Array:
    return 1 + slope * jnp.minimum(x[-1], MOST_EXCESS)


class Fit(NamedTuple):
    model: GPMixture  # the components, with no data
    belief: GPMixture


def fit(
    rng: np.random.Generator, x: np.ndarray, y: np.ndarray, support: Support, targets: np.ndarray
) -> Fit:
    """Components drawn from the posterior, which agree on the support and part beyond it."""
    width = len(support.categorical)
    starts = [
        np.log([length * width**0.5] * width + [1, noise])
        for length in (0.01, 0.03, 0.1, 0.3, 1)
        for noise in (0.01, 0.2)
    ]
    rows = np.arange(len(y))
    if len(y) > FIT_ROWS:  # close pairs tell fine structure from noise, as a sparse sample cannot
        rows = rng.permutation(rows)
        half = rows[: FIT_ROWS // 2]
        rows = _first(FIT_ROWS, half, support.nearest(x[half, :-1], apart=True)[1], rows)
    draws = posterior_draws(
        rng, families(support.categorical), prior(width), starts, x[rows], y[rows], COMPONENTS
    )
    kernels = [
        Scaled(kernel, Partial(_amplitude, SLOPES[index % len(SLOPES)]))
        for index, (kernel, _) in enumerate(draws)
    ]
    noise = np.array([noise for _, noise in draws])
    model = GPMixture(kernels, noise, latent="function")
    if len(y) <= EXACT_ROWS:
        return Fit(model, model.condition(x, y)._keeping_prior())
    near = support.nearest(rng.permutation(targets)[: RANK // 2, :-1])[1]
    inducing = x[_first(RANK, near, rng.permutation(len(y)))]
    return Fit(model, LowRankMixture(kernels, noise, x, y, inducing))


def _first(count: int, *indices: np.ndarray) -> np.ndarray:
    """The first ``count`` different ones."""
    return np.array(list(dict.fromkeys(np.concatenate(indices)))[:count])
