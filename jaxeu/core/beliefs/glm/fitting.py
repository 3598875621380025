"""From a user's rows to a checked fit. ``GLM.condition``, ``linearise`` and ``fit_gp`` call it."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxeu.core.base import block_size, checks
from jaxeu.core.base.checks import Numbers
from jaxeu.core.beliefs.glm.design import Basis, widest
from jaxeu.core.beliefs.glm.likelihoods.protocol import Likelihood
from jaxeu.core.beliefs.glm.posterior import Gaussian, Posterior
from jaxeu.core.beliefs.glm.precision import Prior, inverted
from jaxeu.core.beliefs.glm.variational import MAX_ROUNDS, Fit, Rows, fit

ROUNDING_SHARE = 0.01  # the most that a magnified rounding error may be
NARROW = 20  # by chance, even one weight passes this only once in 100,000 fits
PADDED_ROWS = 4096  # fewer are padded to one of a few sizes, which then compile once


def checked_rows(
    basis: Basis, likelihood: Likelihood, x: Numbers, y: Numbers, mask: Numbers | None = None
) -> tuple[Any, Any, Any]:
    """Inputs, labels, and 1 for each row that counts."""
    inputs, labels = checks.array(x, "x"), checks.array(y, "y")
    rows = len(inputs) if inputs.ndim else 1
    if labels.shape not in ((rows,), (rows, 1)):
        hint = "; give each class as a number" if labels.ndim == 2 else ""
        raise ValueError(
            f"x has {rows} rows, so y needs shape ({rows},), but has shape {labels.shape}{hint}"
        )
    keep, labels = checks.mask(mask, rows, widest()), labels.reshape(-1)
    if mask is not None:
        inputs, labels = checks.masked(inputs, keep), checks.masked(labels, keep)
    return basis.inputs(inputs, "x"), likelihood.labels(labels, widest()), keep


@jax.jit
def _encoded(basis: Basis, x: Array, y: Array, counts: Array) -> tuple[Basis, Rows]:
    basis = basis.adapted(x, counts)
    return basis, Rows(basis.design(x), y.astype(widest()), counts.astype(widest()))


def fit_rows(
    prior: Posterior, x: Any, y: Any, counts: Any, trained: Array | None = None
) -> tuple[Basis, Fit]:
    """Unchecked. The rows' own results have padding at their end."""
    if len(y) < PADDED_ROWS:
        unit = max(32, 2 ** (len(y).bit_length() - 2))
        pad: Any = jnp.pad if any(map(checks.is_traced, (x, y, counts))) else np.pad
        extra = (0, -len(y) % unit)
        x = pad(x, [extra] + [(0, 0)] * (x.ndim - 1), "edge")
        y, counts = pad(y, extra, "edge"), pad(counts, extra)
    entries, size = prior.basis.entries(x), prior.basis.weights(x)
    needed = len(y) * (2 * entries + 6 * prior.basis.outputs**2) + 5 * size**2
    block_size.check_fits(needed, f"a fit of {size:,} weights to {len(y):,} rows", "use fewer")
    basis, rows = _encoded(prior.basis, x, y, counts)
    start, law = jnp.zeros(rows.design.weights, widest()), Prior(prior.variance)
    if prior.gaussian is not None:
        start, covariance = prior.weights(x)
        law = Prior(1.0, start, inverted(covariance)[0])
    if trained is not None:
        start = trained.astype(widest())
    return basis, fit(rows, prior.likelihood, law, start, trained=trained is not None)


def fitted(
    prior: Posterior, x: Any, y: Any, counts: Any, trained: Array | None = None
) -> Posterior:
    """The mean stays at the ``trained`` weights, if there are any."""
    basis, found = fit_rows(prior, x, y, counts, trained)
    one = jnp.ones((), found.mean.dtype)
    if prior.likelihood.noise is None:
        message = (
            "the weights can match every label, so the data do not show the noise; "
            "give noise_variance, or more rows"
        )
        one = checks.require(one, (found.freedom >= 1) & found.converged, message, shown=0)
    message = (
        f"the fit did not converge in {MAX_ROUNDS} rounds, as happens when the prior is far too "
        'wide for the features; standardise them, or give prior_variance="evidence"'
    )
    one = checks.require(one, found.converged, message, shown=0)
    mean, covariance = check_rounding((found.mean, found.covariance), found.amplified)
    if prior.variance is not None and prior.gaussian is None and not checks.is_traced(mean):
        _warn_if_narrow(found, counts.sum() - found.freedom)
    variance = found.prior_variance if prior.variance is None else prior.variance
    if checks.is_traced(one):
        mean, covariance = mean * one, covariance * one
    return Posterior(basis, found.likelihood, variance, Gaussian(mean, covariance))


def _warn_if_narrow(found: Fit, determined: Array) -> None:
    """The prior expects the mean's squared length to be its variance × the determined weights."""
    if (found.mean**2).sum() > NARROW * found.prior_variance * determined > 0:
        warnings.warn(
            f"prior_variance={found.prior_variance:g} is far too narrow for these data, so the "
            'belief takes signal for noise, and is too sure; give prior_variance="evidence", or '
            "standardise the features and labels",
            stacklevel=5,
        )


def check_rounding(result: Any, amplified: Array) -> Any:
    dtype = amplified.dtype
    limit = ROUNDING_SHARE / float(jnp.finfo(dtype).eps)
    cure = "turn on jax_enable_x64, " if dtype == jnp.float32 else ""
    message = (
        f"the weights' covariance is too ill-conditioned for {dtype}: it magnifies rounding errors "
        f"{{}} times; {cure}standardise the features, or lower prior_variance"
    )
    factor = checks.require(amplified * 0 + 1, amplified <= limit, message, shown=amplified)
    return jax.tree.map(lambda leaf: leaf * factor, result) if checks.is_traced(factor) else result
