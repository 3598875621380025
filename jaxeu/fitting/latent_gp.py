"""Fits the kernel of a Gaussian process whose labels are yes or no, classes, or counts.

A variational fit turns each row into a Gaussian pseudo-label with its own variance, and the kernel
then climbs the evidence of those. The two steps alternate, as in Adam et al. (2021).
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array
from scipy.linalg import helmert

from jaxeu.core.base.compilation import jit
from jaxeu.core.base.pytree import Pytree, replaced, unchecked
from jaxeu.core.beliefs.glm.fitting import fit_rows
from jaxeu.core.beliefs.glm.kernel_basis import KernelBasis, most_inducing
from jaxeu.core.beliefs.glm.likelihoods.names import likelihood_of
from jaxeu.core.beliefs.glm.model import GLM, glm_of
from jaxeu.core.beliefs.glm.posterior import Posterior
from jaxeu.fitting import hyperparameters
from jaxeu.fitting.inputs import Inputs, Layout, Standardiser
from jaxeu.fitting.table_kernel import TableKernel, kernel_of, log_hyperparameters

MAX_ALTERNATIONS, SETTLED = 12, 0.1  # the second is a change in a log hyperparameter
LEVEL_VARIANCE = 4.0  # of a constant that is added to each output
LEAST_CURVATURE = 1e-6
# The prior's medians for the variances of the curved part and of the trend. A logit ranges further
# than a log rate.
CLASS_VARIANCES, COUNT_VARIANCES = (3.0, 9.0), (0.1, 0.3)


class LogRateKernel(TableKernel):
    @property
    def reach(self) -> Array:
        """A straight trend in a log rate would take counts to millions within a few standard
        deviations. With this reach, a typical slope makes them grow only as the distance does."""
        return self.trend_variance**-0.5


class LatentKernel(Pytree):
    """The table's kernel with a Matérn 5/2 profile, and a constant. By its trend and that constant,
    it holds the plain generalised linear model."""

    _static = ("layout", "log_rate")
    layout: Layout
    log_rate: bool
    logs: Any

    def __init__(self, layout: Layout, log_rate: bool, logs: Any) -> None:
        self._set(layout=layout, log_rate=log_rate, logs=logs)

    def __call__(self, a: Inputs, b: Inputs) -> Array:
        kernel = kernel_of(self.layout, 0.0, self.logs)
        if self.log_rate:
            kernel = unchecked(LogRateKernel, **vars(kernel))
        return kernel(a, b) + LEVEL_VARIANCE


def _family(like: LatentKernel, variances: Array, logs: Array) -> tuple[LatentKernel, Array]:
    return replaced(like, logs=logs), variances


def fit_latent(
    rng: np.random.Generator,
    standardise: Standardiser,
    x: np.ndarray,
    y: np.ndarray,
    name: str,
    classes: int | None = None,
) -> GLM:
    """The model, yet to be conditioned, whose kernel is at the mode of its posterior."""
    layout = standardise.layout
    counted = name == "categorical" and classes is None
    classes = max(2, int(y.max()) + 1) if counted else classes
    likelihood = likelihood_of(name, classes, None)
    y = np.asarray(likelihood.labels(y, np.float64))
    if counted and y.min() > 0:
        raise ValueError(f"y's least class is {y.min():g}; number the classes from 0")
    offset = float(np.log(y.mean())) if name == "poisson" else 0.0

    def prior(logs: np.ndarray) -> Posterior:
        kernel = LatentKernel(layout, name == "poisson", logs)
        basis = KernelBasis(likelihood.outputs, kernel, standardise, standardise.width, offset)
        return Posterior(basis, likelihood, 1.0)

    some = rng.permutation(len(y))[: max(256, most_inducing(likelihood.outputs))]
    rows, standard = (
        (x[some], y[some], np.ones(len(some))),
        jax.device_put(replaced(standardise(x[some]), excess=None)),
    )
    usual = COUNT_VARIANCES if name == "poisson" else CLASS_VARIANCES
    logs = log_hyperparameters(layout, 1.5, *usual)
    hyperprior = hyperparameters.Hyperprior(logs, np.full(len(logs), 1.5))
    to_labels = helmert(classes) if classes else np.ones((1, 1))
    for _ in range(MAX_ALTERNATIONS):
        basis, found = fit_rows(prior(logs), *rows)
        outputs, gradient, curvature = (
            np.asarray(each)[: len(some)]
            for each in (_outputs(basis, rows[0], found.mean), found.gradient, found.curvature)
        )
        # Each class is taken alone here, with its own curvature.
        variances = 1 / (
            np.einsum("kc,nkl,lc->cn", to_labels, curvature, to_labels) + LEAST_CURVATURE
        )
        labels = ((outputs - offset) @ to_labels).T + (gradient @ to_labels).T * variances
        sets = [
            (Partial(_family, LatentKernel(layout, name == "poisson", None), v), jnp.asarray(z))
            for v, z in zip(variances, labels, strict=True)
        ]
        last = logs
        logs = hyperparameters.Posterior(sets, hyperprior, standard).find_mode(last).logs
        if abs(logs - last).max() < SETTLED:
            break
    return glm_of(prior(logs))


@jit
def _outputs(basis: Any, x: Array, weights: Array) -> Array:
    return basis.design(x).mean(weights)
