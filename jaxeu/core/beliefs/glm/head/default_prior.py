"""The prior of a head whose user states none. It needs no centring or scaling of the data.

The features are centred, and an intercept has a weakly informative prior about the labels' mean, as
in Gelman et al. (2008). The other weights share one variance, which the evidence chooses. Where the
columns differ in scale, the evidence also says whether to standardise them.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxeu.core.base.compilation import jit
from jaxeu.core.base.numerics import einsum
from jaxeu.core.beliefs.glm.design import widest
from jaxeu.core.beliefs.glm.head.bases import Centred
from jaxeu.core.beliefs.glm.likelihoods.protocol import Likelihood

WEAK_STD = 2.5  # Gelman et al.'s, for a logit or a log rate, or in a normal label's own stds
UNEVEN = 10  # columns whose standard deviations lie within this factor are left as they are
LEAST_ROWS = 5  # with fewer, columns of one scale often look uneven by chance
STRONG_EVIDENCE = 3.0  # the log Bayes factor that Kass and Raftery (1995) call strong


class DefaultPrior(NamedTuple):
    as_given: Centred
    standardised: Centred
    # The log Bayes factor that the second needs; infinite if it is not worth a fit.
    margin: Float[Array, ""]
    labels_vary: Bool[Array, ""]
    intercepts: Float[Array, " k"]  # their prior variances
    typical: Float[Array, ""]  # the weights' variance at which the outputs are of a usual size
    typical_standardised: Float[Array, ""]


@jit
def default_prior(likelihood: Likelihood, x: Array, y: Array, counts: Array) -> DefaultPrior:
    outputs = likelihood.outputs
    x, y, counts = (each.astype(widest()) for each in (x, y, counts))
    rows = jnp.maximum(counts.sum(), 1)
    centre, variances = _moments(x, counts)
    varies = variances > 0
    stds = jnp.sqrt(jnp.where(varies, variances, jnp.nan))
    # A column that is constant in the data has no scale, so it borrows one of the smaller ones.
    usual = jnp.nan_to_num(jnp.nanquantile(stds, 0.25, method="lower"), nan=1)
    scale = jnp.where(varies, stds, usual)

    (level,), (spread,) = _moments(y[:, None], counts)
    # ``size`` is a guess at the variance of the outputs over the rows.
    offset, unit, size = (
        jnp.zeros_like(level),
        jnp.ones_like(level),
        jnp.asarray(WEAK_STD**2, x.dtype),
    )
    if likelihood.name == "normal":
        unit = spread if likelihood.noise is None else jnp.maximum(spread, likelihood.noise)
        unit = jnp.where(unit > 0, unit, 1).astype(x.dtype)
        offset, size = level, unit
    elif likelihood.name == "poisson":
        offset, size = jnp.log(level + 0.5 / rows), unit
    # If all the rows are alike, their length is the only sign of the features' scale.
    squared_length = jnp.where(varies.any(), variances.sum(), (centre**2).sum())
    # Columns in different units are standardised unless the evidence is strongly against it. A few
    # faint columns among even ones, as embeddings have, need strong evidence for it.
    margin = jnp.where(scale.max() > UNEVEN * scale.min(), STRONG_EVIDENCE, jnp.inf)
    margin = jnp.where(scale.max() > UNEVEN * usual, -STRONG_EVIDENCE, margin)
    return DefaultPrior(
        Centred(outputs, centre, jnp.ones_like(scale), offset),
        Centred(outputs, centre, scale, offset),
        jnp.where(rows < LEAST_ROWS, jnp.inf, margin),
        spread > 0,
        jnp.full(outputs, WEAK_STD**2 * unit),
        size / jnp.where(squared_length > 0, squared_length, 1),
        size / jnp.maximum(varies.sum(dtype=x.dtype), 1),
    )


def _moments(columns: Float[Array, "n p"], counts: Array) -> tuple[Array, Array]:
    """Means and variances. A column that is constant but for rounding has a variance of 0."""
    shares, origin = counts / jnp.maximum(counts.sum(), 1), columns[counts.argmax()]
    mean = origin + einsum("n,np->p", shares, columns - origin)
    variance = einsum("n,np->p", shares, (columns - mean) ** 2)
    rounding = 64 * jnp.finfo(columns.dtype).eps * mean
    return mean, jnp.where(variance > rounding**2, variance, 0)
