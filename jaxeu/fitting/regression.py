"""One Gaussian process at the posterior mode of its hyperparameters, with a noise for each row.

``noise`` and ``outliers`` compare such regressions by their evidence, and ``normal_gp`` draws its
components about the winner.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float

from jaxeu.core.base.buckets import bucket, in_blocks, resized
from jaxeu.core.base.compilation import jit
from jaxeu.core.base.numerics import einsum
from jaxeu.core.base.pytree import replaced
from jaxeu.fitting.hyperparameters import ENDLESS, Hyperprior, LaplaceFit, Posterior, solve
from jaxeu.fitting.inputs import Inputs, Layout, local_noise
from jaxeu.fitting.table_kernel import TableKernel, kernel_of, log_hyperparameters

LEAST_NOISE, USUAL_NOISE = 1e-6, 0.03  # of the response's variance


def noise_of(logs: Any) -> Any:
    """The last term bounds the Gram matrix's condition number, for data with no noise."""
    return np.e ** logs[-1] + LEAST_NOISE + 1e-8 * np.e ** logs[-2]


@cache
def _builder(layout: Layout) -> Callable[..., tuple[TableKernel, Array]]:
    """Cached, since a new function would be compiled anew."""

    def build(family: Array, inputs: Inputs, logs: Array) -> tuple[TableKernel, Array]:
        return kernel_of(layout, family, logs[:-1]), local_noise(noise_of(logs), inputs)

    return build


def _shared_out(layout: Layout, lengthscale: float) -> np.ndarray:
    """The curved part and any trend have equal shares of the labels' variance."""
    share = 0.5 if layout.trend else 1
    return log_hyperparameters(layout, lengthscale, share, share)


def hyperprior(layout: Layout, usual_noise: float = USUAL_NOISE) -> Hyperprior:
    """Over the kernel's log hyperparameters, and then the log of the noise variance."""
    kernel = _shared_out(layout, 1.5)
    return Hyperprior(np.r_[kernel, np.log(usual_noise)], np.r_[np.full(len(kernel), 1.5), 2.5])


class Labels(NamedTuple):
    """Rows to regress, and what standardises their labels."""

    layout: Layout
    inputs: Inputs
    y: Float[np.ndarray, " n"]
    centre: float
    unit: float
    usual_noise: float = USUAL_NOISE  # the prior's median, over the unit's square

    def take(self, rows: np.ndarray) -> "Labels":
        return self._replace(inputs=self.inputs[rows], y=self.y[rows])

    def with_noise(self, **fields: np.ndarray) -> "Labels":
        """With another ``noise_factor`` or ``added_noise``."""
        return self._replace(inputs=replaced(self.inputs, **fields))

    def posterior(self, family: int = 0) -> Posterior:
        """Its last rows are padding, whose noise is so large that they count for nothing."""
        size = bucket(len(self.y))
        padding = size - len(self.y)
        added = np.r_[self.inputs.added_noise / self.unit**2, np.full(padding, ENDLESS)]
        inputs = jax.device_put(
            replaced(resized(self.inputs, size), added_noise=added, excess=None)
        )
        y = jax.device_put(resized((self.y - self.centre) / self.unit, size, zeros=True))
        build = Partial(_builder(self.layout), float(family), inputs)
        return Posterior([(build, y)], hyperprior(self.layout, self.usual_noise), inputs, padding)


class Smoother(NamedTuple):
    """A regression's posterior mean, as a function of the inputs."""

    kernel: TableKernel
    inputs: Inputs
    alpha: Float[Any, " n"]
    centre: Any

    @jit
    def __call__(self, points: Inputs) -> Float[Array, " q"]:
        def one(point: Inputs) -> Array:
            return einsum("n,n->", jax.vmap(self.kernel, (0, None))(self.inputs, point), self.alpha)

        return self.centre + jax.lax.map(one, points, batch_size=64)


class Regression(NamedTuple):
    """In the labels' units, but for ``mode``."""

    labels: Labels
    mode: LaplaceFit
    alpha: Float[np.ndarray, " n"]
    precision: Float[np.ndarray, " n"]  # of each label given the others

    @classmethod
    def of(cls, labels: Labels, start: np.ndarray | None = None) -> "Regression":
        """With no ``start``, it climbs from the prior's mean and from the best of a grid, since
        fine structure can pass for noise."""
        posterior = labels.posterior()
        if start is None:
            grid = [
                np.r_[_shared_out(labels.layout, lengthscale), np.log(noise)]
                for lengthscale in (0.01, 0.03, 0.1, 0.3, 1)
                for noise in (0.01, 0.2)
            ]
            starts = [posterior.prior.mean, max(grid, key=posterior.log_density)]
        else:
            starts = [start]
        mode = max(map(posterior.find_mode, starts), key=lambda each: each.log_density)
        ((family, standard),) = posterior.sets
        solved = solve(family, mode.logs, posterior.x, standard)
        alpha, precision = resized((solved.alpha, solved.precision), len(labels.y))
        return cls(labels, mode, alpha / labels.unit, precision / labels.unit**2)

    @property
    def evidence(self) -> float:
        """The log density of the labels and the hyperparameters, less a constant."""
        return self.mode.log_density - len(self.alpha) * np.log(self.labels.unit)

    @property
    def kernel(self) -> TableKernel:
        return kernel_of(self.labels.layout, 0.0, self.mode.logs[:-1]).times(self.labels.unit**2)

    @property
    def noise(self) -> float:
        return noise_of(self.mode.logs) * self.labels.unit**2

    @property
    def fitted(self) -> Float[np.ndarray, " n"]:
        return self.labels.y - local_noise(self.noise, self.labels.inputs) * self.alpha

    @property
    def smoother(self) -> Smoother:
        size = bucket(len(self.alpha))
        inputs, alpha = resized(self.labels.inputs, size), resized(self.alpha, size, zeros=True)
        return Smoother(self.kernel, inputs, alpha, self.labels.centre)

    def predict(self, points: Inputs) -> Float[np.ndarray, " q"]:
        return in_blocks(self.smoother.__call__, points)
