"""One Gaussian process at the mode of its settings, whose rows each have their own noise.

``noise`` and ``outliers`` try such regressions and compare their evidence, and ``gp`` draws its
components about the winner. To the kernels, a row is its standardised inputs and then four more
numbers: ``GROUP``, ``FACTOR``, ``ADDED`` and ``EXCESS``.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float

from jaxeu.core.base.buckets import bucket, resized
from jaxeu.core.base.numerics import einsum
from jaxeu.fitting.hyperparameters import ENDLESS, Hyperprior, LaplaceFit, Posterior, solve
from jaxeu.fitting.layout import Layout
from jaxeu.fitting.support import BLOCK, in_blocks
from jaxeu.fitting.table_kernel import TableKernel, kernel_of

GROUP = -4  # its number
FACTOR, ADDED = -3, -2  # a row's noise variance is the fitted one × the first + the second
EXCESS = -1  # the distance from the support
LEAST_NOISE, USUAL_NOISE = 1e-6, 0.03  # of the response's variance


def local_noise(fitted: Any, x: Any) -> Any:
    return fitted * x[:, FACTOR] + x[:, ADDED]


def with_column(x: np.ndarray, column: int, values: Any) -> np.ndarray:
    changed = x.copy()
    changed[:, column] = values
    return changed


def noise_of(settings: Any) -> Any:
    """The last term bounds the Gram matrix's condition number, for data with no noise."""
    return np.e ** settings[-1] + LEAST_NOISE + 1e-8 * np.e ** settings[-2]


@cache
def _builder(layout: Layout) -> Callable[..., tuple[TableKernel, Array]]:
    """Cached, since a new function would be compiled anew."""

    def build(family: Array, x: Array, settings: Array) -> tuple[TableKernel, Array]:
        return kernel_of(layout, family, settings[:-1]), local_noise(noise_of(settings), x)

    return build


def hyperprior(layout: Layout, usual_noise: float = USUAL_NOISE) -> Hyperprior:
    """Over the kernel's settings, and then the log of the noise variance."""
    kernel = layout.settings(1.5, 1)
    return Hyperprior(np.r_[kernel, np.log(usual_noise)], np.r_[np.full(len(kernel), 1.5), 2.5])


class Labels(NamedTuple):
    """Rows to regress, and what standardises their labels."""

    layout: Layout
    x: Float[np.ndarray, "n d"]
    y: Float[np.ndarray, " n"]
    centre: float
    unit: float
    usual_noise: float = USUAL_NOISE  # before the data, over the unit's square

    def posterior(self, family: int = 0) -> Posterior:
        """Its first rows are padding, whose noise is so large that they count for nothing."""
        size, added = bucket(len(self.y)), self.x[:, ADDED] / self.unit**2
        padding = size - len(self.y)
        x = with_column(resized(self.x, size), ADDED, np.r_[np.full(padding, ENDLESS), added])
        x, labels = jax.device_put((x, resized((self.y - self.centre) / self.unit, size)))
        build = Partial(_builder(self.layout), float(family), x)
        return Posterior([(build, labels)], hyperprior(self.layout, self.usual_noise), x, padding)


class Smoother(NamedTuple):
    """A regression's posterior mean, as a function of the inputs and the group."""

    kernel: TableKernel
    x: Float[Any, "n d"]
    alpha: Float[Any, " n"]
    centre: Any

    @jax.jit
    def __call__(self, points: Float[Array, "q d"]) -> Float[Array, " q"]:
        def one(point: Array) -> Array:
            return einsum("n,n->", jax.vmap(self.kernel, (0, None))(self.x, point), self.alpha)

        return self.centre + jax.lax.map(one, points, batch_size=BLOCK)

    def at(self, points: np.ndarray) -> np.ndarray:
        """On the host."""
        return in_blocks(self.__call__, points[:, : self.x.shape[1]])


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
                np.r_[labels.layout.settings(length, 1), np.log(noise)]
                for length in (0.01, 0.03, 0.1, 0.3, 1)
                for noise in (0.01, 0.2)
            ]
            starts = [posterior.prior.mean, max(grid, key=posterior.log_density)]
        else:
            starts = [start]
        mode = max(map(posterior.find_mode, starts), key=lambda each: each.log_density)
        ((family, standard),) = posterior.sets
        solved = jax.device_get(solve(family, mode.settings, posterior.x, standard))
        alpha, precision = (each[posterior.padding :] for each in (solved.alpha, solved.precision))
        return cls(labels, mode, alpha / labels.unit, precision / labels.unit**2)

    @property
    def evidence(self) -> float:
        """The log density of the labels and the settings, less a constant."""
        return self.mode.log_density - len(self.alpha) * np.log(self.labels.unit)

    @property
    def noise(self) -> float:
        return noise_of(self.mode.settings) * self.labels.unit**2

    @property
    def fitted(self) -> Float[np.ndarray, " n"]:
        return self.labels.y - local_noise(self.noise, self.labels.x) * self.alpha

    @property
    def smoother(self) -> Smoother:
        layout, x, _, centre, unit, _ = self.labels
        kernel = kernel_of(layout, 0.0, self.mode.settings[:-1]).times(unit**2)
        x, alpha = (resized(each, bucket(len(x))) for each in (x[:, : GROUP + 1], self.alpha))
        return Smoother(kernel, x, alpha, centre)
