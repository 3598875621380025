"""``GLM``: a Gaussian belief over the weights of a generalised linear model, with the checks on its
arguments. ``variational`` fits it, ``posterior`` reads it, and ``futures`` looks ahead with it.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from scipy.linalg import helmert

from jaxeu.core.base import block_size, checks
from jaxeu.core.base.buckets import on_host, over_queries
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.numerics import einsum
from jaxeu.core.base.precision import in_beliefs_precision
from jaxeu.core.base.printing import is_concrete, labelled
from jaxeu.core.base.pytree import Pytree, replaced, unchecked
from jaxeu.core.beliefs.glm import function_space
from jaxeu.core.beliefs.glm.design import DENSE_WEIGHTS, Basis, widest
from jaxeu.core.beliefs.glm.draws import moments
from jaxeu.core.beliefs.glm.fitting import check_rounding, checked_rows, fitted, required
from jaxeu.core.beliefs.glm.futures import GLMLookahead
from jaxeu.core.beliefs.glm.gaussians import ByClass, Downdated
from jaxeu.core.beliefs.glm.head import coefficients
from jaxeu.core.beliefs.glm.head.bases import Centred, RowSpace
from jaxeu.core.beliefs.glm.head.by_class_futures import ByClassLookahead
from jaxeu.core.beliefs.glm.head.fitting import fitted_head
from jaxeu.core.beliefs.glm.history import HeadHistory, network_history
from jaxeu.core.beliefs.glm.likelihoods.classes import ClassLikelihood
from jaxeu.core.beliefs.glm.likelihoods.counts import CountLikelihood
from jaxeu.core.beliefs.glm.likelihoods.names import check_name, likelihood_of, variance
from jaxeu.core.beliefs.glm.posterior import Posterior, Strain
from jaxeu.core.measures.counts.negative_binomial import MOST_LOG_RATE
from jaxeu.core.measures.decomposition import Uncertainty
from jaxeu.core.measures.mixture import Mixture
from jaxeu.core.measures.value import Value, check_pairs

FIRST_VARIANCE = 1.0  # of a weight, until there are data from which the evidence can choose
# Draws that add under this share to the rows remove about 0.05 of a term at most, so an error in
# their forecast is not worth the refits of a hindcast.
FEW_DRAWS = 0.1


class GLM(Pytree):
    """A Bayesian generalised linear model: a Gaussian posterior over the weights of a linear head.

    Inputs are features ``[n, p]``, such as embeddings. By default it has an intercept, and the
    prior maximises the evidence, or marginal likelihood (empirical Bayes; MacKay, 1992), so neither
    the features nor the labels need centring or scaling. The posterior is exact for normal labels,
    and otherwise the variational Gaussian approximation (Opper and Archambeau, 2009). It computes
    in float64 even if JAX's is off, except under your own ``jit``, ``vmap`` or ``grad``.

    ``linearise`` returns a ``GLM`` too, as does ``fit_gp`` for classes and counts. The inputs are
    then the network's or the GP's own.

    Args:
        likelihood: ``"normal"``, ``"bernoulli"``, ``"categorical"`` or ``"poisson"``. The outputs
            are the mean, the logit, the logits or the log rate.
        prior_variance: ``"evidence"``, or a number. A number states the whole prior: each weight
            has mean 0 and that variance, and there is no intercept. Before any data the evidence
            cannot choose, and the prior is that of the number 1.
        classes: how many a ``"categorical"`` label has, including any that the data lack.
        noise_variance: of a ``"normal"`` label. By default the evidence chooses it.
        dispersion: of a ``"poisson"`` label, which is negative binomial with variance
            mean + dispersion × mean². By default it is fitted, and is 0 unless the counts clearly
            vary more than Poisson counts do.

    Raises:
        ValueError: if the likelihood is unknown, or an option is invalid or does not apply to it.

    >>> belief = GLM("normal", 1.0, noise_variance=1.0).condition([[1.0, 0.0]], [0.3])
    >>> print(*(f"{term:.4f}" for term in belief.uncertainty([[1, 0], [0, 1]]).epistemic))
    0.2027 0.3466
    """

    keeps_float64 = True  # internal: see ``precision.in_beliefs_precision``
    latent = "weights"
    _prior: Posterior  # its variances are None where the evidence chooses them
    _posterior: Posterior
    _rows: tuple[Any, Any, Any] | None  # all since ``_prior``
    _training: tuple[Any, Any, Any] | None = None  # a network's rows, if they serve a hindcast

    def __init__(
        self,
        likelihood: str,
        prior_variance: Numbers | str = "evidence",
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
        """Build a belief from posterior draws of the weights, such as MCMC gives.

        The posterior is the Gaussian with the draws' mean and covariance (moment matching). The
        model has no intercept of its own: if yours has one, give it as a column of ones.

        Args:
            weights: the draws, ``[draws, p]``, or ``[draws, p, classes]`` for ``"categorical"``.
            likelihood: as for ``GLM``.
            noise_variance: required for ``"normal"``: one number, or draws, whose mean is taken.
            dispersion: for ``"poisson"``, in the same form. It is 0 by default.

        Raises:
            ValueError: if there are under nine distinct draws for each weight, or the draws are
                far from one Gaussian, as with a stuck chain or several modes.

        Example::

            belief = eu.GLM.from_draws(mcmc.get_samples()["weights"], "bernoulli")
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
    @in_beliefs_precision
    def mean(self) -> Float[Array, "p *classes"]:
        """The weights' posterior mean, ``[p]`` or ``[p, classes]``.

        The mean output is ``x @ mean + intercept``. A feature's weights sum to 0 over the classes.

        Raises:
            ValueError: if there are no data or draws yet, or the model is a network or a GP.
        """
        return coefficients.weight_moments(self._head())[0]

    @property
    @in_beliefs_precision
    def std(self) -> Float[Array, "p *classes"]:
        """The weights' posterior standard deviation, shaped as ``mean``."""
        return coefficients.weight_moments(self._head())[1]

    @property
    @in_beliefs_precision
    def intercept(self) -> Float[Array, " *classes"]:
        """The intercept's posterior mean: a number, or ``[classes]``. A stated prior makes it 0."""
        return coefficients.intercept(self._head())

    @property
    def prior_variance(self) -> Any:
        """The prior variance of each weight, as given or as the evidence chose it.

        It is one number, or ``[p]`` if the evidence chose to standardise the features.
        """
        basis, variance = _unprojected(self._posterior.basis), self._posterior.variance
        if isinstance(basis, Centred) and (checks.is_traced(variance) or (basis.scale != 1).any()):
            return variance / basis.scale**2
        return FIRST_VARIANCE if variance is None else variance

    @property
    def noise_variance(self) -> Any:
        """The variance of a normal label's noise, as given or fitted; None for other labels."""
        likelihood = self._ready().likelihood
        return likelihood.noise if likelihood.name == "normal" else None

    @property
    def dispersion(self) -> Any:
        """The counts' dispersion, as given or fitted, and 0 before any data; None for others."""
        likelihood = self._posterior.likelihood
        if not isinstance(likelihood, CountLikelihood):
            return None
        return 0.0 if likelihood.dispersion is None else likelihood.dispersion

    @in_beliefs_precision
    def condition(self, x: Numbers, y: Numbers, mask: Numbers | None = None) -> "GLM":
        """Return the posterior after more labelled rows. This belief does not change.

        Earlier rows are kept, and all are fitted afresh, with any hyperparameters that were left to
        the evidence. Only a normal likelihood with both variances given has a gradient in the rows.

        Args:
            x: the features, ``[n, p]``.
            y: the labels, ``[n]``: real numbers, 0 or 1, class numbers from 0, or counts.
            mask: booleans ``[n]``. Rows where it is false are ignored, whatever they hold.

        Raises:
            ValueError: if the shapes disagree, a label is impossible under the likelihood, the
                data cannot determine the noise, or the fit is ill-conditioned or does not converge.
        """
        rows: Any = checked_rows(self._posterior.basis, self._prior.likelihood, x, y, mask)
        if not len(rows[0]):
            return self
        rows = _joined(self._rows or [each[:0] for each in rows], rows)
        return replaced(self, _posterior=_conditioned(self._prior, *rows), _rows=rows)

    @in_beliefs_precision
    def predict(self, x: Numbers) -> Mixture:
        """The posterior predictive distribution of a new label at each of the inputs ``[n, p]``.

        Returns:
            A ``Mixture`` over the ``n`` inputs. Read ``probs`` for classes, and ``mean`` or
            ``quantile`` for numbers and counts.
        """
        return self._ready().likelihood.law(self._each("summary", x))

    @in_beliefs_precision
    def probability_interval(self, x: Numbers) -> Float[Array, "2 queries classes"]:
        """A central 95% credible interval for each class's probability, at the inputs ``[n, p]``.

        Returns:
            The lower and upper ends, ``[2, n, classes]``. A ``"bernoulli"`` label has two classes.

        Raises:
            ValueError: unless the likelihood is ``"bernoulli"`` or ``"categorical"``.
        """
        if (name := self._posterior.likelihood.name) not in ("bernoulli", "categorical"):
            raise ValueError(f"a {name} likelihood has no classes; use predict(x).quantile")
        return self._each("interval", x).swapaxes(0, 1)

    @in_beliefs_precision
    def sample_functions(
        self, key: PRNGKeyArray, x: Numbers, count: int
    ) -> Float[Array, "count queries *classes"]:
        """Draw the model's outputs from the posterior: the mean, logit, logits or log rate.

        Args:
            key: a random key.
            x: the inputs at which each draw is evaluated, ``[n, p]``.
            count: the number of draws.

        Returns:
            The outputs, ``[count, n]``; or the logits of a ``"categorical"`` label,
            ``[count, n, classes]``, which sum to 0 over the classes.
        """
        basis, count = self._posterior.basis, checks.count(count, "count", least=1)
        queries = checks.some(basis.inputs(x, "x"), "x")
        size = len(queries) * basis.outputs
        block_size.check_fits(4 * size * (size + count), "those draws", "take fewer inputs")
        draws = self._sized(queries).sample(checks.key(key), queries, count)
        if self._posterior.likelihood.name != "categorical":
            return draws[..., 0]
        return einsum("cnk,kl->cnl", draws, jnp.asarray(helmert(basis.outputs + 1), draws.dtype))

    @in_beliefs_precision
    def uncertainty(self, x: Numbers) -> Uncertainty:
        """Split the predictive entropy at the inputs ``[n, p]`` into aleatoric and epistemic parts.

        The epistemic part is the mutual information between the label and the weights.

        Returns:
            An ``Uncertainty`` whose fields are ``[n]``, in nats.
        """
        return self._each("uncertainty", x)

    @in_beliefs_precision
    def value(self, candidates: Numbers, targets: Numbers) -> Value:
        """The expected fall in each target's epistemic term from one label at each candidate.

        It equals the expected predictive information gain (EPIG; Bickford Smith et al., 2023).

        Args:
            candidates: the inputs that could be labelled, ``[candidates, p]``.
            targets: the inputs at which predictions are needed, ``[targets, p]``.

        Returns:
            A ``Value`` whose fields are ``[candidates, targets]``, in nats.
        """
        basis = self._posterior.basis
        columns = checks.some(basis.inputs(targets, "targets"), "targets")
        rows = checks.some(basis.inputs(candidates, "candidates", columns), "candidates")
        check_pairs(len(rows), len(columns))
        posterior = self._sized(columns)

        def to(columns: Array) -> Value:
            return over_queries(lambda rows: _unstrained(*posterior.value(rows, columns)), rows, 0)

        return over_queries(to, columns, 1)

    def __lookahead__(self, targets: Numbers) -> GLMLookahead:
        columns = self._posterior.basis.inputs(targets, "targets")
        posterior = self._sized(columns)
        kind = ByClassLookahead if isinstance(posterior.gaussian, ByClass) else GLMLookahead
        return kind(posterior, columns)

    def __history__(self, draws: int) -> HeadHistory | None:
        """Only for a classifier whose prior the evidence chose. A stated prior is taken at its
        word, and so is a model of numbers or counts."""
        posterior, rows = self._posterior, self._rows
        if self._training is not None:
            rows = self._training if rows is None else _joined(self._training, rows)
        elif self._prior.variance is not None:
            return None
        if rows is None or not isinstance(posterior.likelihood, ClassLikelihood):
            return None
        if draws < FEW_DRAWS * len(rows[0]):
            return None
        prior = replaced(posterior, basis=_unprojected(posterior.basis), gaussian=None)
        return (HeadHistory if self._training is None else network_history)(prior, *rows)

    def __repr__(self) -> str:
        posterior = self._posterior
        name, basis = posterior.likelihood.name, _unprojected(posterior.basis)
        rows: dict[str, object] = {"classes": basis.outputs + 1} if name == "categorical" else {}
        if self._rows is not None and is_concrete(self._rows[2]):
            rows["rows"] = int(np.sum(self._rows[2]))
        if posterior.gaussian is not None:
            rows["model"] = basis.description
        if posterior.variance is None:
            rows["prior variance"] = f"{FIRST_VARIANCE:g}, until the evidence can choose"
        elif self._prior.gaussian is None or type(basis) is not Basis:  # draws show no prior
            rows["prior variance"] = self.prior_variance
        if name == "normal":
            noise = posterior.likelihood.noise
            rows["noise variance"] = "the evidence will choose it" if noise is None else noise
        if name == "poisson":
            rows["dispersion"] = self.dispersion
        return labelled(f"GLM ({name}{', no data' * (posterior.gaussian is None)})", rows)

    def _ready(self) -> Posterior:
        if self._posterior.likelihood.noise is None:
            raise ValueError(
                "the evidence is to choose noise_variance, but there are no data; "
                "condition on some, or give noise_variance as a number"
            )
        if self._posterior.variance is None:
            return replaced(self._posterior, variance=np.float64(FIRST_VARIANCE))
        return self._posterior

    def _sized(self, x: Array) -> Posterior:
        """A prior with too many weights for a full covariance takes the form that a fit gives it,
        from one row that does not count."""
        posterior = self._ready()
        if posterior.gaussian is not None or posterior.basis.weights(x) <= DENSE_WEIGHTS:
            return posterior
        return _conditioned(posterior, np.zeros((1, x.shape[1])), np.zeros(1), np.zeros(1))

    def _head(self) -> Posterior:
        basis = _unprojected(self._posterior.basis)
        if self._posterior.gaussian is None or type(basis) not in (Basis, Centred):
            raise ValueError("only a GLM on features, with data or draws, has weights to show")
        return self._posterior

    def _each(self, method: str, x: Numbers) -> Any:
        queries = checks.some(self._posterior.basis.inputs(x, "x"), "x")
        posterior = self._sized(queries)
        return over_queries(lambda some: _unstrained(*posterior.each(method, some)), queries, 0)


def _conditioned(prior: Posterior, x: Any, y: Any, counts: Any) -> Posterior:
    if isinstance(prior.gaussian, Downdated):
        return function_space.conditioned(prior, x, y, counts)
    if prior.gaussian is None and type(prior.basis) is Basis:
        return fitted_head(prior, x, y, counts)
    return fitted(prior, x, y, counts)


def _joined(earlier: Any, rows: Any) -> tuple[Any, Any, Any]:
    xp: Any = np if on_host(earlier, rows) else jnp  # NumPy compiles nothing for a new shape
    return tuple(map(xp.concatenate, zip(earlier, rows, strict=True)))


def _unprojected(basis: Basis) -> Basis:
    return basis.inner if isinstance(basis, RowSpace) else basis


def as_stated(belief: GLM) -> GLM:
    """A model with no data, with its first prior stated, so that no label can change that prior.
    Labels that are drawn from it one at a time then have one joint distribution."""
    return glm_of(belief._ready()) if belief._posterior.gaussian is None else belief


def glm_of(posterior: Posterior) -> GLM:
    """The belief that takes this as its prior."""
    return unchecked(GLM, _prior=posterior, _posterior=posterior, _rows=None)


def with_training_rows(belief: GLM, rows: tuple[Any, Any, Any]) -> GLM:
    """A network's belief that keeps the rows from which the evidence chose its prior."""
    return replaced(belief, _training=rows)


def _unstrained(result: Any, strain: Strain) -> Any:
    message = "the model's output is not finite at some input; check it, such as for unknown ids"
    result = required(result, ~jnp.isnan(strain.amplified).any(), message)
    largest = strain.largest.max()
    message = (
        f"the log rate could reach {{}} at some input, and the limit is {MOST_LOG_RATE:g}; "
        "check that input for a wrong unit, or lower prior_variance"
    )
    result = required(result, largest <= 1, message, shown=largest * MOST_LOG_RATE)
    return check_rounding(result, strain.amplified.max())
