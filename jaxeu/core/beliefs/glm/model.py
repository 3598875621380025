"""``GLM``: a Gaussian belief over the weights of a generalised linear model, with the checks on its
arguments. ``variational`` fits it, ``posterior`` reads it, and ``futures`` looks ahead with it.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base import checks
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.numerics import einsum
from jaxeu.core.base.precision import in_beliefs_precision
from jaxeu.core.base.pytree import Pytree, replaced, unchecked
from jaxeu.core.beliefs.glm.design import Basis, widest
from jaxeu.core.beliefs.glm.draws import moments
from jaxeu.core.beliefs.glm.fitting import check_rounding, checked_rows, fitted
from jaxeu.core.beliefs.glm.futures import GLMLookahead
from jaxeu.core.beliefs.glm.likelihoods.classes import helmert
from jaxeu.core.beliefs.glm.likelihoods.counts import CountLikelihood
from jaxeu.core.beliefs.glm.likelihoods.names import check_name, likelihood_of, variance
from jaxeu.core.beliefs.glm.posterior import Gaussian, Posterior, Strain
from jaxeu.core.measures.decomposition import Uncertainty
from jaxeu.core.measures.mixture import Mixture
from jaxeu.core.measures.negative_binomial import MOST_LOG_RATE
from jaxeu.core.measures.value import Value, check_pairs


class GLM(Pytree):
    """A Gaussian belief over the weights of a linear head. Inputs are features ``[n, p]``.

    There is no intercept: add a column of ones for one. The belief is exact for normal labels, and
    otherwise the variational Gaussian. It computes in float64 even if JAX's is off, but for calls
    under your own ``jit``, ``vmap`` or ``grad``.

    Args:
        likelihood: ``"normal"``, ``"bernoulli"``, ``"categorical"`` or ``"poisson"``. The outputs
            are the mean, the logit, the logits or the log rate.
        prior_variance: of each weight; or ``"evidence"``, to let the data choose it.
        classes: how many a ``"categorical"`` label has, including any that the data lack.
        noise_variance: of a ``"normal"`` label. By default the evidence chooses it.
        dispersion: of a ``"poisson"`` label, which is negative binomial with variance
            mean + dispersion × mean². By default it is fitted, and is 0 unless the counts clearly
            vary more than Poisson counts do.

    >>> belief = GLM("normal", noise_variance=1.0).condition([[1.0, 0.0]], [0.3])
    >>> print(*(f"{term:.4f}" for term in belief.uncertainty([[1, 0], [0, 1]]).epistemic))
    0.2027 0.3466
    """

    keeps_float64 = True  # internal: see ``precision.in_beliefs_precision``
    latent = "weights"
    _prior: Posterior  # its variances are None where the evidence chooses them
    _posterior: Posterior
    _rows: tuple[Any, Any, Any] | None  # all since ``_prior``

    def __init__(
        self,
        likelihood: str,
        prior_variance: Numbers | str = 1.0,
        classes: int | None = None,
        noise_variance: Numbers | str | None = None,
        dispersion: Numbers | None = None,
    ) -> None:
        labels = likelihood_of(likelihood, classes, noise_variance, dispersion)
        prior = Posterior(Basis(labels.outputs), labels, variance(prior_variance, "prior_variance"))
        self._set(_prior=prior, _posterior=prior, _rows=None)

    @classmethod
    @in_beliefs_precision
    def from_draws(
        cls,
        weights: Numbers,
        likelihood: str,
        *,
        noise_variance: Numbers | None = None,
        dispersion: Numbers | None = None,
    ) -> "GLM":
        """The Gaussian with the mean and covariance of posterior draws of the weights.

        ``weights`` is ``[draws, p]``, or ``[draws, p, classes]`` for ``"categorical"``; there must
        be at least nine draws for each weight. ``"normal"`` needs ``noise_variance``: one number,
        or its draws, whose mean is taken. ``"poisson"`` takes ``dispersion`` likewise, and it is 0
        by default.
        """
        check_name(likelihood)
        draws = checks.finite(weights, "weights", widest())
        axes = "[draws, p, classes]" if likelihood == "categorical" else "[draws, p]"
        if draws.ndim != axes.count(",") + 1 or not draws.size:
            raise ValueError(
                f"weights has shape {draws.shape}, but a {likelihood} likelihood needs {axes}; "
                "join any chains along the first axis"
            )
        if noise_variance is not None:
            noise_variance = checks.positive(noise_variance, "noise_variance").mean()
        elif likelihood == "normal":
            raise ValueError("a normal likelihood needs noise_variance=, as a number or its draws")
        if dispersion is not None:
            dispersion = checks.finite(dispersion, "dispersion", widest()).mean()
        elif likelihood == "poisson":
            dispersion = 0.0
        classes = draws.shape[2] if likelihood == "categorical" else None
        labels = likelihood_of(likelihood, classes, noise_variance, dispersion)
        basis = Basis(labels.outputs, draws.shape[1])
        basis.inputs(draws[:1].reshape(draws.shape[1], -1).T, "weights")
        flat = labels.contrast(jnp.asarray(draws)).reshape(len(draws), -1)
        return glm_of(Posterior(basis, labels, 1.0, moments(flat)))

    @property
    def mean(self) -> Float[Array, "p *classes"]:
        """Of the weights. A feature's weights are centred over the classes."""
        return self._by_feature(self._fitted().mean)

    @property
    def std(self) -> Float[Array, "p *classes"]:
        """Of the weights, shaped as ``mean``."""
        covariance, k = self._fitted().covariance, self._posterior.basis.outputs
        if self._posterior.likelihood.name != "categorical":
            return jnp.sqrt(jnp.asarray(covariance.diagonal()))
        blocks = jnp.asarray(covariance.reshape(-1, k, len(covariance) // k, k).diagonal(0, 0, 2))
        return jnp.sqrt(einsum("kc,klp,lc->pc", helmert(k + 1), blocks, helmert(k + 1)))

    @property
    def prior_variance(self) -> Any:
        """As given, or as the evidence chose it."""
        return self._ready().variance

    @property
    def noise_variance(self) -> Any:
        """As given, or as the evidence chose it. It is None unless the likelihood is normal."""
        likelihood = self._ready().likelihood
        return likelihood.noise if likelihood.name == "normal" else None

    @property
    def dispersion(self) -> Any:
        """As given or as fitted, and 0 before any data. It is None unless the labels are counts."""
        likelihood = self._posterior.likelihood
        if not isinstance(likelihood, CountLikelihood):
            return None
        return 0.0 if likelihood.dispersion is None else likelihood.dispersion

    @in_beliefs_precision
    def condition(self, x: Numbers, y: Numbers, mask: Numbers | None = None) -> "GLM":
        """The belief after labels ``y[n]`` at inputs ``x``, but for rows that are masked out.

        Earlier rows are kept, and all are fitted afresh. Only a normal likelihood with both of its
        variances given has a gradient in the rows.
        """
        rows: Any = checked_rows(self._posterior.basis, self._prior.likelihood, x, y, mask)
        if not len(rows[0]):
            return self
        if self._rows is not None:
            rows = tuple(map(jnp.concatenate, zip(self._rows, rows, strict=True)))
        else:
            rows = tuple(map(jnp.array, rows))  # a copy, since the belief keeps them
        return replaced(self, _posterior=fitted(self._prior, *rows), _rows=rows)

    @in_beliefs_precision
    def predict(self, x: Numbers) -> Mixture:
        """The law of a new label at each input, with the weights summed out."""
        return self._ready().likelihood.law(self._each("summary", x))

    @in_beliefs_precision
    def uncertainty(self, x: Numbers) -> Uncertainty:
        """The decomposition at each input, in nats: each part is ``[queries]``."""
        return self._each("uncertainty", x)

    @in_beliefs_precision
    def value(self, candidates: Numbers, targets: Numbers) -> Value:
        """What a label at each candidate is worth to each target: ``[candidates, targets]``."""
        posterior = self._ready()
        columns = checks.some(posterior.basis.inputs(targets, "targets"), "targets")
        rows = checks.some(posterior.basis.inputs(candidates, "candidates", columns), "candidates")
        check_pairs(len(rows), len(columns))
        return _unstrained(*posterior.value(rows, columns))

    def __lookahead__(self, targets: Numbers) -> GLMLookahead:
        posterior = self._ready()
        return GLMLookahead(posterior, posterior.basis.inputs(targets, "targets"))

    def __repr__(self) -> str:
        gaussian = self._posterior.gaussian
        size = "no data" if gaussian is None else f"{len(gaussian.mean)} free weights"
        return f"<GLM: {self._posterior.likelihood.name}, {size}>"

    def _ready(self) -> Posterior:
        given = {
            "prior_variance": self._posterior.variance,
            "noise_variance": self._posterior.likelihood.noise,
        }
        if unknown := [name for name, value in given.items() if value is None]:
            raise ValueError(
                f"the evidence is to choose {unknown[0]}, but there are no data; "
                f"condition on some, or give {unknown[0]} as a number"
            )
        return self._posterior

    def _fitted(self) -> Gaussian:
        if self._posterior.gaussian is None or type(self._posterior.basis) is not Basis:
            raise ValueError("only a GLM on features, with data or draws, has weights to show")
        return self._posterior.gaussian

    def _by_feature(self, weights: Array) -> Array:
        k = self._posterior.basis.outputs
        if self._posterior.likelihood.name != "categorical":
            return jnp.asarray(weights)
        return einsum("pk,kc->pc", weights.reshape(-1, k), helmert(k + 1))

    def _each(self, method: str, x: Numbers) -> Any:
        posterior = self._ready()
        queries = checks.some(posterior.basis.inputs(x, "x"), "x")
        return _unstrained(*posterior.each(method, queries))


def glm_of(posterior: Posterior) -> GLM:
    """The belief that takes this as its prior."""
    return unchecked(GLM, _prior=posterior, _posterior=posterior, _rows=None)


def chances(belief: GLM, x: Numbers) -> Float[Array, "3 queries classes"]:
    """Each class's chance, and the ends of a 95% interval for it."""
    ends = belief._each("interval", x)
    return jnp.stack([belief._each("summary", x), ends[:, 0], ends[:, 1]])


def _unstrained(result: Any, strain: Strain) -> Any:
    largest = strain.largest.max()
    message = (
        f"the log rate could reach {{}} at some input, and the limit is {MOST_LOG_RATE:g}; "
        "standardise the features, or lower prior_variance"
    )
    one = checks.require(1 + 0 * largest, ~(largest > 1), message, shown=largest * MOST_LOG_RATE)
    result = jax.tree.map(lambda leaf: leaf * one, result) if checks.is_traced(one) else result
    return check_rounding(result, strain.amplified.max())
