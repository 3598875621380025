"""The Gaussian with the moments of posterior draws, and the checks that it can stand for them.

Every projection of a Gaussian is a Gaussian. So the draws are judged by their least Gaussian
projection, which is sought by projection pursuit, and measured by its negentropy: its
Kullback-Leibler divergence from the normal distribution with the same mean and variance.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import special

from jaxeu.core.base import checks
from jaxeu.core.base.numerics import einsum
from jaxeu.core.beliefs.glm.gaussians import Gaussian
from jaxeu.core.beliefs.glm.precision import inverted

# Chance correlations among fewer draws make over about a tenth of an untouched term look reducible.
DRAWS_A_WEIGHT = 9
# In nats. A half-normal, which is how separable classes skew a weight, has 0.11 in these bins.
# Two equal modes reach the limit when they are five or six standard deviations apart.
MOST_NEGENTROPY = 0.3
BINS = 16
FALSE_ALARM = 1e-6  # for one projection of independent Gaussian draws, if the limit were zero
# A stuck chain is this share of the draws, and this many times as long as the usual run of repeats.
# A Metropolis chain's runs are roughly geometric, so one is that long with probability exp(-20).
STUCK_SHARE, STUCK_RUN = 0.05, 20
BLOCKS = 32  # of consecutive draws, so that each of up to 16 chains falls in both halves
STARTS, STEPS = 8, 15  # of the pursuit: directions of each kind, and fixed-point steps
ENOUGH_DRAWS = 10_000  # to measure a negentropy to 0.01; more are thinned

CHECK_THE_CHAINS = (
    "check the chains' R-hat and trace plots, and run any stuck chain again; if the posterior "
    "itself has several modes or a sharp spike, a GLM cannot stand for it"
)


def moments(draws: Float[Array, "draws weights"]) -> Gaussian:
    """Their mean and covariance. Traced draws are checked only for a singular covariance."""
    count, size = draws.shape
    known = not checks.is_traced(draws)
    if known:  # a Metropolis chain repeats a draw whenever it rejects
        repeats = np.unique(np.asarray(draws), axis=0, return_counts=True)[1]
        count = len(repeats)
        _check_not_stuck(repeats)
    if count < (least := DRAWS_A_WEIGHT * max(size, 3)):
        raise ValueError(
            f"{count:,} different draws are too few for {size:,} free weights, since chance "
            f"correlations would pass for knowledge; give {least:,} or more, or use condition"
        )
    centred = draws - draws.mean(0)
    covariance = einsum("dv,dw->vw", centred, centred) / (len(draws) - 1)
    message = (
        "the draws of some weight, or of a sum of weights, do not vary; leave that feature out"
    )
    amplified = inverted(covariance)[1] * jnp.finfo(draws.dtype).eps
    covariance = checks.require(covariance, amplified < 0.01, message, shown=0)
    if known and (found := negentropy(np.asarray(centred), count)) > MOST_NEGENTROPY:
        raise ValueError(
            f"the draws are far from one Gaussian: along one direction they differ from it by "
            f"{found:.2f} nats or more, and the limit is {MOST_NEGENTROPY}; {CHECK_THE_CHAINS}"
        )
    return Gaussian(draws.mean(0), covariance)


def _check_not_stuck(repeats: np.ndarray) -> None:
    """A repeated value near the mean shrinks the variance, and adds little negentropy."""
    most, total = repeats.max(), repeats.sum()
    usual = (total - most) / max(len(repeats) - 1, 1)
    if most > STUCK_SHARE * total and most > STUCK_RUN * usual:
        raise ValueError(
            f"the draws are far from one Gaussian: one value makes up {most:,} of the {total:,}; "
            f"{CHECK_THE_CHAINS}"
        )


def negentropy(centred: Float[np.ndarray, "draws weights"], different: int) -> float:
    """A lower confidence bound for the largest negentropy of a projection.

    ``different`` counts the distinct draws. A search among many weights finds odd directions even
    in Gaussian draws, so each half of the draws is measured along the directions of the other.
    """
    step = max(1, different // max(ENOUGH_DRAWS, 4 * DRAWS_A_WEIGHT * centred.shape[1]))
    draws = (centred[::step] / centred.std(0)).astype(np.float64)
    different = min(different, len(draws))
    bounds = [_binned_negentropy(draws, different)]
    odd = np.arange(len(draws)) * BLOCKS // len(draws) % 2 == 1
    if draws.shape[1] > 1:
        for searched in (odd, ~odd):
            projections = draws[~searched] @ _pursued(draws[searched])
            bounds.append(_binned_negentropy(projections, different / 2))
    return max(bounds)


def _binned_negentropy(projections: Float[np.ndarray, "draws directions"], count: float) -> float:
    """The largest among the columns, in bins that are equally likely under the Gaussian, less what
    ``count`` Gaussian draws could show by chance (the G-test's critical value)."""
    edges = special.ndtri(np.arange(1, BINS) / BINS)
    largest = 0.0
    for column in projections.T[np.ptp(projections, axis=0) > 0]:
        bins = np.searchsorted(column.mean() + column.std() * edges, column)
        shares = np.bincount(bins, minlength=BINS) / len(column)
        largest = max(largest, np.log(BINS) - special.entr(shares).sum())
    return float(largest - special.chdtri(BINS - 1, FALSE_ALARM) / (2 * count))


def _pursued(draws: Float[np.ndarray, "draws weights"]) -> Float[np.ndarray, "weights directions"]:
    """Directions in which the draws may be far from Gaussian.

    They come from one-unit FastICA (Hyvärinen, 1999), with a contrast for skew and one for the
    tails, and from two-means clustering along a line.
    """
    draws = draws - draws.mean(0)
    count, size = draws.shape
    covariance = draws.T @ draws / count
    ridge = np.sqrt(np.finfo(jnp.result_type(float)).eps)  # half of the draws may be singular
    precision = np.asarray(inverted(jnp.asarray(covariance + ridge * np.eye(size)))[0], np.float64)

    def standardised(directions: np.ndarray) -> np.ndarray:
        variances = ((covariance @ directions) * directions).sum(0)
        return directions / np.sqrt(np.maximum(variances, np.finfo(float).tiny))

    def regressed(targets: np.ndarray) -> np.ndarray:
        return precision @ (draws.T @ targets) / count

    # Distant modes stretch a principal axis, set blocks of draws apart, or hold outlying draws.
    axes = np.random.default_rng(0).normal(size=(size, STARTS))
    for _ in range(STEPS):
        axes = np.linalg.qr(covariance @ axes)[0]
    blocks = (np.arange(count) * (BLOCKS // 2) // count)[:, None] == np.arange(BLOCKS // 2)
    by_block = regressed(blocks)
    discriminants = by_block @ np.linalg.eigh(by_block.T @ covariance @ by_block)[1][:, -STARTS:]
    distances = ((draws @ precision) * draws).sum(1)
    starts = standardised(
        np.c_[
            axes,
            discriminants,
            regressed(distances[:, None]),
            precision @ draws[np.argsort(distances)[-STARTS:]].T,
        ]
    )

    skewed = tailed = split = starts
    for _ in range(STEPS):
        skewed = standardised(regressed((draws @ skewed) ** 2))
        squashed = np.tanh(draws @ tailed)
        tailed = standardised(regressed(squashed) - (1 - squashed**2).mean(0) * tailed)
        split = standardised(regressed(_two_means(draws @ split)))
    return np.c_[starts, skewed, tailed, split]


def _two_means(projections: Float[np.ndarray, "draws directions"]) -> np.ndarray:
    """Whether each centred value lies above the cut that leaves its column the least variance."""
    ordered, count = np.sort(projections, axis=0), len(projections)
    below = np.arange(1, count)[:, None]
    explained = ordered.cumsum(0)[:-1] ** 2 / (below * (count - below))
    return projections > np.take_along_axis(ordered, explained.argmax(0)[None], 0)
