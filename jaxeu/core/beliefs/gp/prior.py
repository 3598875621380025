"""What a GP mixture assumes before any data: its kernels, mean, noise and weights.

``posterior`` reads it. It also refuses inputs that float32 would move by enough for its kernels to
tell.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeu.core.base import checks, precision
from jaxeu.core.base.compilation import jit
from jaxeu.core.base.numerics import full_precision, log_or
from jaxeu.core.beliefs.gp.kernel_stack import KernelStack

# Rounding an input by this share of a lengthscale moves a term by up to about 0.01 nat.
MOST_ROUNDING = 2e-3
STRETCH = 64  # a rounding error times this is a step that float32 can take
CHECKED_ROWS = 1024


class Places(NamedTuple):
    """Inputs as the kernels see them, with the prior mean at each."""

    x: Any  # an array [q, d], or the ``Records`` that ``Prior.features`` makes of one
    mean: Float[Array, " q"] | None  # None for zero


class Prior(NamedTuple):
    kernels: KernelStack
    noise: Any  # variance: one, or one a component
    weights: Any
    mean: Any = None  # a number, or a function of one input
    inducing: Any = None  # inputs, which choose the low-rank solver
    features: Any = None  # a function from the caller's inputs [n, d] to the kernels' ``Records``
    local_noise: Any = None  # a function from ``noises`` and the kernels' inputs to ``noise_at``

    def noises(self, dtype: Any) -> Float[Array, " components"]:
        return jnp.broadcast_to(jnp.asarray(self.noise, dtype), len(self.kernels))

    def noise_at(self, x: Any) -> Float[Array, "components #q"]:
        """The noise variance of a label at inputs that the kernels see."""
        usual = self.noises(x.dtype)[:, None]
        return usual if self.local_noise is None else self.local_noise(usual, x)

    def reweighed(self, log_evidence: Float[Array, "#components sizes"]) -> Array:
        """Bayes' rule over the components."""
        log_prior = log_or(jnp.asarray(self.weights, log_evidence.dtype), -math.inf)
        return jax.nn.softmax(log_prior[:, None] + log_evidence, axis=0)

    def locate(self, x: Float[Array, "q d"]) -> Places:
        return Places(x if self.features is None else self.features(x), self._mean_at(x))

    def _mean_at(self, x: Array) -> Array | None:
        if self.mean is None:
            return None
        if not callable(self.mean):
            return jnp.full(len(x), self.mean, x.dtype)
        with full_precision():
            means = jax.vmap(lambda one: jnp.asarray(self.mean(one), x.dtype))(x)
        if means.size != len(x):
            raise ValueError(f"mean must return one number, but returned shape {means.shape[1:]}")
        return means.reshape(len(x))

    def check_rounding(self, given: Float[Any, "n d"], cast: Any, name: str) -> Any:
        """``cast``, unless rounding ``given`` to it moved an input so far that the kernels see it.

        The kernels are asked only if the rounding is large, outright or beside the inputs' gaps.
        """
        if (lost := precision.rounding(given, cast.dtype)) is None:
            return cast
        gaps = [np.diff(np.unique(column[:CHECKED_ROWS])) for column in given.T]
        usual = np.array([min(1, np.median(each)) if each.size else 1 for each in gaps])
        lost = np.where(abs(lost).max(0) > MOST_ROUNDING / 2 * usual, lost, 0)
        if not lost.any():
            return cast
        rows = np.argsort(-(abs(lost) / usual).max(1))[:CHECKED_ROWS]
        share = _decorrelation(self, cast[rows], (given + STRETCH * lost)[rows].astype(cast.dtype))
        message = (
            f"float32 is too coarse for {name}: it moves inputs by up to {abs(lost).max():.3g}, "
            f"which these kernels can tell; {precision.CURE}"
        )
        return checks.require(cast, share < (STRETCH * MOST_ROUNDING) ** 2, message, shown=0)


@jit
def _decorrelation(prior: Prior, a: Array, b: Array) -> Array:
    """The greatest variance of f(a) − f(b), as a share of a label's."""
    a, b = prior.locate(a).x, prior.locate(b).x
    shared = jax.vmap(lambda u, v: prior.kernels.cross(u[None], v[None])[:, 0, 0], out_axes=1)(a, b)
    at_a, at_b = prior.kernels.diagonal(a), prior.kernels.diagonal(b)
    return ((at_a + at_b - 2 * shared) / (at_a + prior.noise_at(a))).max()
