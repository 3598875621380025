"""Fits a linear head on a user's features, in the cheapest form that its size allows."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxeu.core.base import block_size, checks
from jaxeu.core.base.compilation import jit
from jaxeu.core.base.pytree import replaced
from jaxeu.core.beliefs.glm.design import DENSE_WEIGHTS, Basis, widest
from jaxeu.core.beliefs.glm.fitting import (
    check_converged,
    check_fit,
    check_room,
    check_rounding,
    encoded,
    padded_rows,
    required,
    warn_if_narrow,
)
from jaxeu.core.beliefs.glm.gaussians import Gaussian
from jaxeu.core.beliefs.glm.head.bases import RowSpace
from jaxeu.core.beliefs.glm.head.by_class import fit_by_class
from jaxeu.core.beliefs.glm.head.default_prior import STRONG_EVIDENCE, WEAK_STD, default_prior
from jaxeu.core.beliefs.glm.likelihoods.protocol import Likelihood
from jaxeu.core.beliefs.glm.posterior import Posterior
from jaxeu.core.beliefs.glm.precision import Prior
from jaxeu.core.beliefs.glm.variational import Fit, Rows, fit

FEW_ROWS = 3  # for each weight; with 3 to 20, the test of overdispersion erred in 1.5% of fits


def fitted_head(prior: Posterior, x: Any, y: Any, counts: Any) -> Posterior:
    """``prior`` has seen no data. Its variance is None if the evidence is to choose it."""
    likelihood, given = prior.likelihood, padded_rows(x, y, counts)
    large = prior.basis.weights(x) > DENSE_WEIGHTS
    # The axes of the rows' span have no gradient.
    spanned = len(given[0]) < x.shape[1] and (large or not checks.is_traced(x))
    rank = len(given[0]) if spanned else x.shape[1]
    by_class = large and likelihood.outputs > 1
    if by_class:
        classes = likelihood.outputs + 1
        needed = 2 * classes * rank**2 + len(given[0]) * (3 * x.shape[1] + 12 * classes)
        what = f"a fit of {x.shape[1]:,} features × {classes} classes to {len(y):,} rows"
        block_size.check_fits(needed, what, "take fewer features, as by PCA")
    else:
        check_room(len(given[0]), x.shape[1], likelihood.outputs, rank * likelihood.outputs)

    def prepared(basis: Basis) -> tuple[Basis, Rows]:
        basis, rows = encoded(basis, *given)
        return _in_row_space(basis, rows) if spanned else (basis, rows)

    def dense_fit(basis: Basis, law: Prior) -> tuple[Basis, Fit]:
        basis, rows = prepared(basis)
        start = jnp.zeros(rows.design.weights, widest())
        found = fit(rows, likelihood, law, start)
        # The fit's own test of overdispersion holds the rates fixed, which many weights do not.
        if likelihood.name == "poisson" and likelihood.fits_dispersion and len(y) < FEW_ROWS * rank:
            plain = fit(rows, likelihood.with_dispersion(jnp.zeros((), start.dtype)), law, start)
            return _likelier((basis, plain), (basis, found), STRONG_EVIDENCE)
        return basis, found

    basis, law = prior.basis, Prior(prior.variance)
    if prior.variance is None:
        default = default_prior(likelihood, *given)
        basis = default.as_given
        if likelihood.noise is None:
            message = "the labels are all equal, so they show no noise; give noise_variance"
            basis = required(basis, default.labels_vary, message)
        law = Prior(None, intercepts=default.intercepts, typical=default.typical)
    if by_class:
        basis, rows = prepared(basis)
        gaussian, variance, converged, amplified = fit_by_class(rows, law)
        gaussian = check_rounding(check_converged(gaussian, converged), amplified)
        return _posterior(basis, likelihood, variance, gaussian, large)
    basis, found = dense_fit(basis, law)
    if prior.variance is None and (checks.is_traced(default.margin) or default.margin < jnp.inf):
        other = dense_fit(default.standardised, law._replace(typical=default.typical_standardised))
        basis, found = _likelier((basis, found), other, default.margin)
    gaussian = check_fit(Gaussian(found.mean, found.covariance), found, likelihood)
    if prior.variance is not None:
        warn_if_narrow(found, counts)
    variance = found.prior_variance if prior.variance is None else prior.variance
    return _posterior(basis, found.likelihood, variance, gaussian, large)


def refitted_head(prior: Posterior, x: Array, y: Array, counts: Array) -> Posterior:
    """A classifier with the default prior, at the basis and variance that an earlier fit chose.

    It has no gradient, and is unchecked.
    """
    likelihood, (basis, rows) = prior.likelihood, encoded(prior.basis, x, y, counts)
    if len(x) < x.shape[1]:
        basis, rows = _in_row_space(basis, rows)
    law = Prior(prior.variance, intercepts=jnp.full(basis.outputs, WEAK_STD**2, widest()))
    large = x.shape[1] * basis.outputs > DENSE_WEIGHTS
    if large and basis.outputs > 1:
        return _posterior(basis, likelihood, law.variance, fit_by_class(rows, law).gaussian, large)
    found = fit(rows, likelihood, law, jnp.zeros(rows.design.weights, widest()))
    gaussian = Gaussian(found.mean, found.covariance)
    return _posterior(basis, likelihood, law.variance, gaussian, large)


@jit
def _in_row_space(basis: Basis, rows: Rows) -> tuple[Basis, Rows]:
    span = RowSpace(basis, rows.design.matrix)
    return span, rows._replace(design=span.projected(rows.design))


@jit
def _likelier(
    simple: tuple[Basis, Fit], other: tuple[Basis, Fit], margin: Array | float
) -> tuple[Basis, Fit]:
    """The simple model's fit, unless the other's log evidence is higher by ``margin``."""
    ours, theirs = (jnp.where(each.converged, each.bound, -jnp.inf) for _, each in (simple, other))
    change = theirs - ours > margin
    return jax.tree.map(lambda a, b: jnp.where(change, b, a), simple, other)


def _posterior(
    basis: Basis, likelihood: Likelihood, variance: Any, gaussian: Any, large: bool
) -> Posterior:
    if isinstance(basis, RowSpace):
        span = replaced(basis, variance=jnp.asarray(variance, widest()))
        basis, gaussian = (span, gaussian) if large else (span.inner, _expanded(span, gaussian))
    return Posterior(basis, likelihood, variance, gaussian)


@jit
def _expanded(span: RowSpace, gaussian: Gaussian) -> Gaussian:
    return span.expanded(gaussian)
