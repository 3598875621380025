"""The epistemic term and the 95% band of a GP mixture, at several amounts of data.

For ``latent="function"`` and equally weighted components. Results are NumPy arrays.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Array, Float

from jaxeu.core.base.numerics import einsum
from jaxeu.core.beliefs.gp.futures import NewLabels
from jaxeu.core.beliefs.gp.mixture import GPMixture
from jaxeu.core.measures.decomposition import split_normal

TAIL, BAND_STDS = 0.025, 1.959963984540054
FUTURES = 24  # the components take turns to make the labels
BLOCK = 512  # mixtures at once; a fixed shape compiles once


class Outlook(NamedTuple):
    # The components' disagreement, plus each one's own doubt about the function.
    terms: Float[np.ndarray, "components sizes targets"]
    low: Float[np.ndarray, "sizes targets"]
    high: Float[np.ndarray, "sizes targets"]

    @property
    def epistemic(self) -> Float[np.ndarray, "sizes targets"]:
        return self.terms.mean(0)

    @property
    def half_width(self) -> Float[np.ndarray, "sizes targets"]:
        return (self.high - self.low) / 2

    @classmethod
    def of(
        cls,
        mean: Float[np.ndarray, "components futures sizes targets"],
        variance: Float[np.ndarray, "components sizes targets"],
        noise: Float[np.ndarray, " components"],
        weights: Float[np.ndarray, "components futures sizes 1"] | None = None,
    ) -> "Outlook":
        """The mean over futures. A component's own doubt depends on no label, so is exact."""
        std = np.sqrt(variance + noise[:, None, None])[:, None]
        members = np.broadcast_arrays(mean, std, 1 / len(noise) if weights is None else weights)
        flat = np.reshape(members, (3, len(noise), -1))
        count = flat.shape[-1]
        blocks = [
            _summarise(*flat.take(range(start, start + BLOCK), -1, mode="clip"))
            for start in range(0, count, BLOCK)
        ]
        between, low, high = np.hstack(blocks)[:, :count].reshape(3, *mean.shape[1:]).mean(1)
        return cls(between + np.log1p(variance / noise[:, None, None]) / 2, low, high)


@jax.jit
def _summarise(mean: Array, std: Array, weights: Array) -> Array:
    """Each mixture's disagreement, and the ends of its band by bisection."""
    sides = np.array([-1.0, 1.0])[:, None]
    own_ends = mean[:, None] + sides * BAND_STDS * std[:, None]

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bracket[0] + bracket[1]) / 2
        below = (weights[:, None] * ndtr((middle - mean[:, None]) / std[:, None])).sum(0)
        short = below < 0.5 + sides * (0.5 - TAIL)
        return jnp.where(short, middle, bracket[0]), jnp.where(short, bracket[1], middle)

    left, right = jax.lax.fori_loop(0, 20, halve, (own_ends.min(0), own_ends.max(0)))
    return jnp.vstack([split_normal(mean, std, weights, None).epistemic, (left + right) / 2])


@jax.jit
def moments(belief: GPMixture, x: Array, sizes: Array) -> Float[Array, "2 components sizes q"]:
    """The function's mean and variance, given the first ``sizes`` of the belief's rows."""

    def block(x: Array) -> Array:
        return jnp.stack(belief._moments(x, *belief._whiten(x), sizes)[:2])

    return belief._in_blocks(block, x, len(sizes))


def noises(belief: GPMixture) -> Float[np.ndarray, " components"]:
    return np.broadcast_to(belief._noise, len(belief._kernels))


def after_labels(
    rng: np.random.Generator,
    belief: GPMixture,
    x: np.ndarray,
    targets: np.ndarray,
    sizes: np.ndarray,
) -> Outlook:
    """What to expect after labels at the first ``sizes`` of ``x``."""
    white = rng.standard_normal((FUTURES, len(x)))
    mean, variance, weights = map(np.asarray, _after_labels(white, belief, x, targets, sizes))
    return Outlook.of(mean, variance, noises(belief), weights[..., None])


@jax.jit
def _after_labels(
    white: Array, belief: GPMixture, x: Array, targets: Array, sizes: Array
) -> tuple[Array, Array, Array]:
    new = NewLabels.of(belief, x, jnp.arange(FUTURES) % len(belief._kernels), white)
    prefix = (jnp.arange(len(x)) < sizes[:, None]).astype(x.dtype)

    def block(targets: Array) -> tuple[Array, Array]:
        aims = belief._sites(targets)
        pull = new.explained(belief, aims)
        moved = einsum("mfsi,miq->mfsq", new.residual[:, :, None] * prefix, pull)
        variance = aims.variance[:, None] - einsum("si,miq->msq", prefix, pull * pull)
        return aims.mean[:, None, None] + moved, jnp.maximum(variance, 0)

    weights = jax.nn.softmax(einsum("mfi,si->mfs", new.log_evidence, prefix), 0)
    mean, variance = belief._in_blocks(block, targets, max(len(x), FUTURES * len(sizes)))
    return mean, variance, weights


def left_out(
    mean: np.ndarray, variance: np.ndarray, noise: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each label's mean and variance given all the other rows, from the function's given all."""
    rest = np.maximum(1 - variance / noise, 1e-12)
    return y - (y - mean) / rest, noise / rest
