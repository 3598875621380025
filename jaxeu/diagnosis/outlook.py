"""The epistemic term and the 95% band at each target, at several amounts of data, in NumPy.

``study`` fills these from the fitted belief's predictions, now and in its futures, and ``verdict``
reads them. The belief's components are equally weighted, and its latent is the function.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeu.core.base.cholesky import check_conditioning
from jaxeu.core.beliefs.gp.mixture import GPMixture
from jaxeu.core.measures.decomposition import split_normal
from jaxeu.core.measures.mixture import normal_quantile

TAIL, BAND_STDS = 0.025, 1.959963984540054
FUTURES = 24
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
    """Each mixture's disagreement, and the ends of its band."""
    levels = np.array([[TAIL], [1 - TAIL]])
    ends = normal_quantile(mean[:, None], std[:, None], weights[:, None], levels, levels[::-1])
    return jnp.vstack([split_normal(mean, std, weights, None).epistemic, ends])


def moments(
    belief: GPMixture, noise: np.ndarray, x: np.ndarray
) -> Float[np.ndarray, "2 components q"]:
    """The function's mean and variance."""
    law = belief.predict(x).components
    return np.array([law.mean, np.maximum(np.square(law.std) - noise[:, None], 0)])


def after_labels(
    key: Array,
    belief: GPMixture,
    noise: np.ndarray,
    x: np.ndarray,
    targets: np.ndarray,
    sizes: np.ndarray,
) -> Outlook:
    """What to expect after labels at the first ``sizes`` of ``x``."""
    found = check_conditioning(
        *belief.__lookahead__(targets).moments_after(key, x, targets, sizes, FUTURES)
    )
    mean, variance, weights = map(np.asarray, found)
    return Outlook.of(mean, variance, noise, weights[..., None])


def left_out(
    mean: np.ndarray, variance: np.ndarray, noise: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each label's mean and variance given all the other rows, from the function's given all."""
    one_less_leverage = np.maximum(1 - variance / noise, 1e-12)
    return y - (y - mean) / one_less_leverage, noise / one_less_leverage
