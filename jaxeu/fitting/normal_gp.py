"""The Gaussian process for normal labels: a mixture of draws from the posterior over kernels.

One fit to a small table is unstable, so the components differ in the kernel's family, its
hyperparameters and the noise. Each also has a discrepancy beyond the data, which the edge
check scales.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float
from scipy.special import ndtri

from jaxeu.core.base.buckets import in_blocks
from jaxeu.core.base.compilation import jit
from jaxeu.core.base.numerics import root
from jaxeu.core.base.pytree import Pytree, replaced
from jaxeu.core.beliefs.gp.extended import Extended
from jaxeu.core.beliefs.gp.low_rank import LowRank
from jaxeu.core.beliefs.gp.mixture import (
    GPMixture,
    as_draws,
    posterior_of,
    with_posterior,
    with_prior,
)
from jaxeu.fitting.censoring import Sites, fit_sites
from jaxeu.fitting.edge_check import edge_ratio
from jaxeu.fitting.hyperparameters import posterior_draws
from jaxeu.fitting.inputs import Inputs, local_noise
from jaxeu.fitting.noise import Noise, NoiseFit, fit_noise
from jaxeu.fitting.regression import Labels, noise_of
from jaxeu.fitting.support import Support
from jaxeu.fitting.table_kernel import PROFILES, TableKernel, kernel_of

COMPONENTS = 12
# The variance that is added beyond the data, over the kernel's own, if the edge check finds nothing
# amiss. It is log-normal over the components, so that their mixture has heavy tails. The median and
# the spread gave the best log score on the settling half of the backtest under shift.
DISCREPANCY = 0.03 * np.exp(2 * ndtri((np.arange(COMPONENTS) + 0.5) / COMPONENTS))
FIT_ROWS = 768  # that inform the hyperparameters
EXACT_ROWS, RANK = 1536, 1024  # more rows are conditioned on through so many inducing inputs


class WithDiscrepancy(Pytree):
    """A kernel, plus an independent process that is zero among the data and grows beyond them.

    That model discrepancy (Kennedy and O'Hagan, 2001) adds variance and leaves the mean alone. Only
    measurements beyond the data can remove it.
    """

    kernel: TableKernel
    variance: Any

    def __init__(self, kernel: TableKernel, variance: float) -> None:
        self._set(kernel=kernel, variance=variance)

    def __call__(self, a: Inputs, b: Inputs) -> Array:
        discrepancy = self.variance * _amplitude(a) * _amplitude(b) * self.kernel.correlation(a, b)
        return self.kernel(a, b) + discrepancy


def _amplitude(inputs: Inputs) -> Array:
    return jnp.arcsinh(inputs.distance)


class NormalModel(NamedTuple):
    """The fitted hyperparameters, which any of the rows can then condition."""

    kernels: list[WithDiscrepancy]
    variances: Float[np.ndarray, " components"]  # of the noise; ``local_noise`` gives a row's
    mean: float
    inducing: np.ndarray
    support: Support
    noise: Noise
    edge_ratio: float

    def discrepancy(self, x: np.ndarray) -> Float[np.ndarray, "components q"]:
        """The variance that is added at these inputs."""
        amplitudes = in_blocks(partial(_amplitudes, self.support), x)
        return np.outer([kernel.variance for kernel in self.kernels], amplitudes**2)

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
    sides: np.ndarray,
) -> tuple[NormalModel, NoiseFit, Sites]:
    """A low rank is spent first on the rows near the ``targets``. A label is censored where
    ``sides`` is not 0."""
    layout, tried = support.standardise.layout, np.arange(len(y))
    if len(y) > FIT_ROWS:  # close pairs tell fine structure from noise, as a sparse sample cannot
        tried = rng.permutation(tried)
        half = tried[: FIT_ROWS // 2]
        tried = _first(FIT_ROWS, half, support.nearest(x[half], different=True).row, tried)
    given = Labels(layout, support.standardise(x), y, y[tried].mean(), y[tried].std() or y.std())
    if errors is not None:
        given = given.with_noise(added_noise=errors**2)
    sites = fit_sites(rng, given, tried, sides)
    given = given.with_noise(added_noise=given.inputs.added_noise + sites.variances)
    rows = fit_noise(given._replace(y=sites.labels), tried, errors)

    labels = rows.regression.labels
    outliers, censored = rows.outliers[tried], sides[tried] != 0
    edge = edge_ratio(rows.regression, outliers, censored, support.standardise(targets))
    posteriors = [labels.posterior(family) for family in range(len(PROFILES))]
    draws = posterior_draws(rng, posteriors, rows.regression.mode, COMPONENTS)
    plain = [
        kernel_of(layout, float(family), logs[:-1]).times(labels.unit**2) for family, logs in draws
    ]
    kernels = [
        WithDiscrepancy(kernel, edge * share * kernel.variance)
        for kernel, share in zip(plain, rng.permutation(DISCREPANCY), strict=True)
    ]
    variances = np.array([noise_of(logs) for _, logs in draws]) * labels.unit**2
    inducing = x[:0]
    if len(y) > EXACT_ROWS:
        near = support.nearest(rng.permutation(targets)[: RANK // 2]).row
        inducing = x[_first(RANK, near, rng.permutation(len(y)))]
    model = NormalModel(kernels, variances, labels.centre, inducing, support, rows.noise, edge)
    return model, rows, sites


def _located(support: Support, noise: Noise, x: Array) -> Inputs:
    inputs = support.standardise(x)
    assert inputs.excess is not None
    # The support reaches a little past the data's range, but the model is untested there too.
    distance = jnp.maximum(support.beyond(inputs), root(jnp.square(inputs.excess).sum(1)))
    inputs = replaced(noise.at(inputs), distance=distance)
    return jax.tree.map(lambda field: field.astype(x.dtype), inputs)


@jit
def _amplitudes(support: Support, x: Array) -> Array:
    return _amplitude(_located(support, Noise(), x))


def _first(count: int, *indices: np.ndarray) -> np.ndarray:
    """The first ``count`` different ones."""
    return np.array(list(dict.fromkeys(np.concatenate(indices)))[:count])
