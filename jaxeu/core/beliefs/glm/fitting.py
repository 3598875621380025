"""From a user's rows to a checked fit. ``GLM.condition``, ``linearise`` and ``fit_gp`` call it."""

import warnings
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxeu.core.base import block_size, checks
from jaxeu.core.base.buckets import bucket, resized
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.compilation import jit
from jaxeu.core.beliefs.glm.design import Basis, widest
from jaxeu.core.beliefs.glm.gaussians import Gaussian
from jaxeu.core.beliefs.glm.likelihoods.protocol import Likelihood
from jaxeu.core.beliefs.glm.posterior import Posterior
from jaxeu.core.beliefs.glm.precision import Prior, inverted
from jaxeu.core.beliefs.glm.variational import MAX_ROUNDS, Fit, Rows, fit

ROUNDING_SHARE = 0.01  # the most that a magnified rounding error may be
NARROW = 20  # by chance, even one weight passes this only once in 100,000 fits
PADDED_ROWS = 4096  # fewer are padded to one of a few sizes, which then compile once

Tree = TypeVar("Tree")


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


def padded_rows(x: Any, y: Any, counts: Any, size: int | None = None) -> tuple[Any, Any, Any]:
    """With rows at the end that do not count, up to ``size``; by default one of a few sizes."""
    if size is None:
        size = len(y) if len(y) >= PADDED_ROWS else bucket(len(y), steps=4)
    if size == len(y):
        return x, y, counts
    return resized(x, size), resized(y, size), resized(counts, size, zeros=True)


@jit
def encoded(basis: Basis, x: Array, y: Array, counts: Array) -> tuple[Basis, Rows]:
    basis = basis.adapted(x, counts)
    return basis, Rows(basis.design(x), y.astype(widest()), counts.astype(widest()))


def check_room(rows: int, entries: int, outputs: int, weights: int) -> None:
    """For a fit with a full covariance, whose design has so many ``entries`` a row."""
    needed = rows * (2 * entries + 6 * outputs**2) + 5 * weights**2
    block_size.check_fits(needed, f"a fit of {weights:,} weights to {rows:,} rows", "use fewer")


def fit_rows(prior: Posterior, x: Any, y: Any, counts: Any) -> tuple[Basis, Fit]:
    """Unchecked. The rows' own results have padding at their end."""
    basis, rows = dense_rows(prior.basis, x, y, counts)
    start, law = jnp.zeros(rows.design.weights, widest()), Prior(prior.variance)
    if prior.gaussian is not None:
        before = prior.weights(x)
        assert isinstance(before, Gaussian)
        start, law = before.mean, Prior(1.0, before.mean, inverted(before.covariance)[0])
    return basis, fit(rows, prior.likelihood, law, start)


def dense_rows(basis: Basis, x: Any, y: Any, counts: Any) -> tuple[Basis, Rows]:
    """Padded and encoded, for a fit with a full covariance."""
    x, y, counts = padded_rows(x, y, counts)
    check_room(len(y), basis.entries(x), basis.outputs, basis.weights(x))
    return encoded(basis, x, y, counts)


def fitted(prior: Posterior, x: Any, y: Any, counts: Any) -> Posterior:
    """With a full covariance, for a ``prior`` that leaves no variance to the evidence."""
    basis, found = fit_rows(prior, x, y, counts)
    gaussian = check_fit(Gaussian(found.mean, found.covariance), found, prior.likelihood)
    return Posterior(basis, found.likelihood, prior.variance, gaussian)


def check_fit(gaussian: Tree, found: Fit, likelihood: Likelihood) -> Tree:
    """``gaussian``, which comes of the fit. ``likelihood`` is the one that the fit was given."""
    if likelihood.noise is None:
        message = (
            "the weights can match every label, so the data do not show the noise; "
            "give noise_variance, or more rows"
        )
        gaussian = required(gaussian, (found.freedom >= 1) & found.converged, message)
    return check_rounding(check_converged(gaussian, found.converged), found.amplified)


def check_converged(result: Tree, converged: Array) -> Tree:
    message = (
        f"the fit did not converge in {MAX_ROUNDS} rounds, as happens when the prior is far too "
        "wide for the features; leave prior_variance to the evidence, or lower it"
    )
    return required(result, converged, message)


def required(result: Tree, ok: Array, message: str, shown: Any = 0) -> Tree:
    """``checks.require``, for all the arrays of a result."""
    one = checks.require(np.ones((), np.float32), ok, message, shown=shown)
    return jax.tree.map(lambda leaf: leaf * one, result) if checks.is_traced(one) else result


def warn_if_narrow(found: Fit, counts: Array) -> None:
    """The prior expects the mean's squared length to be its variance × the determined weights."""
    if checks.is_traced(found.mean):
        return
    determined = counts.sum() - found.freedom
    if (found.mean**2).sum() > NARROW * found.prior_variance * determined > 0:
        warnings.warn(
            f"prior_variance={found.prior_variance:g} is far too narrow for these data, so the "
            "belief takes signal for noise, and is too sure; leave it out, and the evidence will "
            "choose it",
            stacklevel=5,
        )


def check_rounding(result: Tree, amplified: Array) -> Tree:
    dtype = amplified.dtype
    limit = ROUNDING_SHARE / float(jnp.finfo(dtype).eps)
    cure = "turn on jax_enable_x64, " if dtype == jnp.float32 else ""
    message = (
        f"the weights' covariance is too ill-conditioned for {dtype}: it magnifies rounding errors "
        f"{{}} times; {cure}standardise the features, or lower prior_variance"
    )
    return required(result, amplified <= limit, message, shown=amplified)
