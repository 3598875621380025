"""The Gaussian process for normal labels: a mixture of draws from the posterior over kernels.

One fit to a small table is unstable, so the components differ in the kernel's family, its
hyperparameters and the noise. They agree on the support of the data, and part beyond it.
"""

from itertools import cycle
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float

from jaxeu.core.base.pytree import replaced
from jaxeu.core.beliefs.gp.extended import Extended
from jaxeu.core.beliefs.gp.low_rank import LowRank
from jaxeu.core.beliefs.gp.mixture import (
    GPMixture,
    as_draws,
    posterior_of,
    with_posterior,
    with_prior,
)
from jaxeu.fitting.hyperparameters import posterior_draws
from jaxeu.fitting.inputs import Inputs, local_noise
from jaxeu.fitting.noise import Noise, NoiseFit, fit_noise
from jaxeu.fitting.regression import Labels, noise_of
from jaxeu.fitting.support import Support
from jaxeu.fitting.table_kernel import PROFILES, TableKernel, kernel_of

COMPONENTS = 12
SLOPES = 0.0, 1.0, 3.0  # of the amplitude, against the distance beyond the support
MOST_DISTANCE = 3.0  # ten times the fitted amplitude already says that nothing is known
FIT_ROWS = 768  # that inform the hyperparameters
EXACT_ROWS, RANK = 1536, 1024  # more rows are conditioned on through so many inducing inputs


class Widening(NamedTuple):
    """A kernel whose amplitude grows with the distance beyond the support."""

    kernel: TableKernel
    slope: float

    def __call__(self, a: Inputs, b: Inputs) -> Array:
        at_a, at_b = (1 + self.slope * jnp.minimum(x.distance, MOST_DISTANCE) for x in (a, b))
        return at_a * at_b * self.kernel(a, b)


class NormalModel(NamedTuple):
    """The fitted hyperparameters, which any of the rows can then condition."""

    kernels: list[Widening]
    variances: Float[np.ndarray, " components"]  # of the noise; ``local_noise`` gives a row's
    mean: float
    inducing: np.ndarray
    support: Support
    noise: Noise

    def condition(
        self, x: np.ndarray, y: np.ndarray, noise: np.ndarray, mask: np.ndarray | None = None
    ) -> GPMixture:
        """On rows of the data, whose own ``noise`` is ``[components, rows]``."""
        inducing = self.inducing if len(y) > EXACT_ROWS else None
        model = GPMixture(
            self.kernels, self.variances, latent="function", mean=self.mean, inducing=inducing
        )
        # These rows are on the support, so need no search for their neighbours.
        model = with_prior(
            model, features=self.support.standardise, local_noise=Partial(local_noise)
        )
        belief = as_draws(model.condition(x, y, mask, noise_variance=noise))
        belief = with_prior(belief, features=Partial(_located, self.support, self.noise))
        posterior = posterior_of(belief)
        if isinstance(posterior.solver, LowRank):
            belief = with_posterior(belief, replaced(posterior, solver=Extended(posterior.solver)))
        return belief


def fit_normal(
    rng: np.random.Generator,
    support: Support,
    x: np.ndarray,
    y: np.ndarray,
    targets: np.ndarray,
    errors: np.ndarray | None,
) -> tuple[NormalModel, NoiseFit]:
    """A low rank is spent first on the rows near the ``targets``."""
    layout, tried = support.standardise.layout, np.arange(len(y))
    if len(y) > FIT_ROWS:  # close pairs tell fine structure from noise, as a sparse sample cannot
        tried = rng.permutation(tried)
        half = tried[: FIT_ROWS // 2]
        tried = _first(FIT_ROWS, half, support.nearest(x[half], different=True).row, tried)
    given = Labels(layout, support.standardise(x), y, y[tried].mean(), y[tried].std() or y.std())
    rows = fit_noise(given, tried, errors)

    labels = rows.regression.labels
    posteriors = [labels.posterior(family) for family in range(len(PROFILES))]
    draws = posterior_draws(rng, posteriors, rows.regression.mode, COMPONENTS)
    kernels = [
        Widening(kernel_of(layout, float(family), logs[:-1]).times(labels.unit**2), slope)
        for (family, logs), slope in zip(draws, cycle(SLOPES))
    ]
    variances = np.array([noise_of(logs) for _, logs in draws]) * labels.unit**2
    inducing = x[:0]
    if len(y) > EXACT_ROWS:
        near = support.nearest(rng.permutation(targets)[: RANK // 2]).row
        inducing = x[_first(RANK, near, rng.permutation(len(y)))]
    return NormalModel(kernels, variances, labels.centre, inducing, support, rows.noise), rows


def _located(support: Support, noise: Noise, x: Array) -> Inputs:
    inputs = support.standardise(x)
    inputs = replaced(noise.at(inputs), distance=support.beyond(inputs))
    return jax.tree.map(lambda field: field.astype(x.dtype), inputs)


def _first(count: int, *indices: np.ndarray) -> np.ndarray:
    """The first ``count`` different ones."""
    return np.array(list(dict.fromkeys(np.concatenate(indices)))[:count])
