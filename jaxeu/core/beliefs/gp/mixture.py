"""``GPMixture``: a belief over Gaussian processes, with the checks on its arguments.

Each component is a GP with its own kernel, and the data weigh the components by their marginal
likelihoods. ``posterior`` has the mathematics, and ``futures`` the paths for planning.
"""

import math
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base import block_size, checks, precision
from jaxeu.core.base.buckets import over_queries
from jaxeu.core.base.checks import Numbers, per_query
from jaxeu.core.base.cholesky import check_conditioning
from jaxeu.core.base.numerics import log_or
from jaxeu.core.base.precision import in_beliefs_precision, in_labels_precision
from jaxeu.core.base.printing import labelled
from jaxeu.core.base.pytree import Pytree, as_pytree, replaced, unchecked
from jaxeu.core.beliefs.gp import padding
from jaxeu.core.beliefs.gp.exact import check_rows
from jaxeu.core.beliefs.gp.futures import GPLookahead
from jaxeu.core.beliefs.gp.kernel_stack import Kernels, KernelStack, points
from jaxeu.core.beliefs.gp.posterior import GIVEN_COMPONENT, Posterior
from jaxeu.core.beliefs.gp.prior import Prior
from jaxeu.core.measures.decomposition import Uncertainty, check_quadrature
from jaxeu.core.measures.mixture import Mixture
from jaxeu.core.measures.quadrature import Grid
from jaxeu.core.measures.value import Value, check_pairs

Latent = Literal["component", "function"]
Mean = Numbers | Callable[[Array], Any] | None


class GPMixture(Pytree):
    """Gaussian process regression with one kernel, or Bayesian model averaging over several.

    Each component is a GP with its own kernel and Gaussian noise. ``condition`` gives each one's
    exact posterior (Rasmussen and Williams, 2006, chapter 2), and weights the components by their
    marginal likelihoods. The hyperparameters stay as given; ``fit_gp`` estimates them from data.
    Inputs are ``[n, d]``, or ``[n]`` in one dimension.

    Args:
        kernels: one for each component: a list, or what ``jax.vmap`` of a kernel's class gives.
        noise_variance: one positive number, or ``[components]``.
        weights: the prior probabilities, ``[components]``, equal by default. They are normalised.
        latent: what counts as unknown. Under ``"component"`` it is the kernel alone, and the
            aleatoric part is each component's whole predictive entropy. Under ``"function"`` it
            is the kernel and the function drawn from it, and the aleatoric part is the noise.
        mean: the prior mean: a number, or a function of one input ``[d]``. Zero by default.
        inducing: inputs ``[m, d]`` for the sparse approximation FITC (Snelson and Ghahramani,
            2006), whose time is linear in the rows. It needs float64, and has no gradient in the
            kernels or the rows.

    Raises:
        ValueError: if ``latent`` is neither name, or a variance or weight is invalid.

    >>> from jaxeu.kernels import SquaredExponential
    >>> model = GPMixture([SquaredExponential()], noise_variance=1.0, latent="function")
    >>> print(f"{model.condition([0.0], [0.3]).uncertainty(0.0).epistemic:.4f}")  # ½ log 1.5
    0.2027
    """

    _static = ("keeps_float64",)
    keeps_float64: bool  # internal: see ``precision.in_beliefs_precision``
    _posterior: Posterior

    def __init__(
        self,
        kernels: Kernels,
        noise_variance: Numbers,
        weights: Numbers | None = None,
        *,
        latent: Latent,
        mean: Mean = None,
        inducing: Numbers | None = None,
    ) -> None:
        if latent not in ("component", "function"):
            raise ValueError(f'latent must be "component" or "function", but is {latent!r}')
        stack = KernelStack(kernels)
        noise = checks.positive(noise_variance, "noise_variance")
        if noise.shape not in ((), (len(stack),)):
            raise ValueError(
                f"noise_variance has shape {noise.shape}; give one number, or one for each of "
                f"{len(stack)} components. Each row's own goes to condition(..., noise_variance=)"
            )
        if callable(mean):
            mean = as_pytree(mean, "mean")
        elif mean is not None:
            mean = checks.scalar(checks.finite(mean, "mean"), "mean")
        if inducing is not None:
            inducing = checks.some(
                checks.finite(points(inducing, "inducing"), "inducing"), "inducing"
            )
        prior = Prior(stack, noise, checks.weights(weights, len(stack)), mean, inducing)
        self._set(_posterior=Posterior(prior, latent), keeps_float64=False)

    @classmethod
    def from_draws(
        cls,
        kernels: Kernels,
        noise_variance: Numbers,
        x: Numbers,
        y: Numbers,
        *,
        latent: Latent = "function",
        mean: Mean = None,
        inducing: Numbers | None = None,
    ) -> "GPMixture":
        """Build a belief from posterior draws of a GP's hyperparameters, such as MCMC gives.

        Each draw becomes a component, conditioned on ``x`` and ``y``. The components keep equal
        weights, since the sampler has already used these data. Later data reweight them as usual.

        Args:
            kernels: one for each draw: a list, or what ``jax.vmap`` of a kernel's class gives.
            noise_variance: one number, or its draws, ``[draws]``.
            x: the inputs that the sampler was given, ``[n, d]`` or ``[n]``.
            y: their labels, ``[n]``.
            latent: as for ``GPMixture``; so are ``mean`` and ``inducing``.

        Example::

            kernels = jax.vmap(eu.kernels.Matern52)(draws["lengthscale"], draws["variance"])
            belief = eu.GPMixture.from_draws(kernels, draws["noise_variance"], x, y)
        """
        model = GPMixture(kernels, noise_variance, latent=latent, mean=mean, inducing=inducing)
        return as_draws(model.condition(x, y))

    @property
    def latent(self) -> str:
        """The name of what counts as unknown, such as ``"component"`` or ``"function"``."""
        return self._posterior.latent

    @property
    @in_beliefs_precision
    def weights(self) -> Float[Array, " components"]:
        """The posterior probability of each component, ``[components]``."""
        return self._posterior.weights

    @property
    def log_evidence(self) -> Float[Array, ""]:
        """The log marginal likelihood, log p(y | x), of all the rows so far, over all components.

        Raises:
            ValueError: for a belief made by ``from_draws``, since posterior draws do not give it.
        """
        prior, solver = self._posterior.prior, self._posterior.solver
        if self._posterior.spent_evidence is not None:
            raise ValueError(
                "posterior draws do not give the evidence, as they were chosen to fit these data; "
                "take it from a GPMixture whose kernels are the prior's"
            )
        each = 0.0 if solver is None else solver.log_evidence
        weights = jnp.asarray(prior.weights, self._posterior.dtype())
        return jax.nn.logsumexp(log_or(weights, -math.inf) + each)

    @in_beliefs_precision
    def condition(
        self,
        x: Numbers,
        y: Numbers,
        mask: Numbers | None = None,
        *,
        noise_variance: Numbers | None = None,
    ) -> "GPMixture":
        """Return the posterior after more labelled rows. This belief does not change.

        Earlier rows are kept, and all rows are factorised afresh.

        Args:
            x: the inputs, ``[n, d]`` or ``[n]``.
            y: their labels, ``[n]``.
            mask: booleans ``[n]``. Rows where it is false are ignored, whatever they hold.
            noise_variance: for these rows alone, in place of the model's: one number, ``[n]`` or
                ``[components, n]``.

        Raises:
            ValueError: if the shapes disagree, a row is not finite, or the kernel matrix is too
                ill-conditioned for the precision in use.
        """
        posterior = self._posterior
        dtype = posterior.dtype(x, y)
        if posterior.solver is None and (inducing := posterior.prior.inducing) is not None:
            posterior.prior.check_rounding(inducing, inducing.astype(dtype), "inducing")
        inputs, labels = points(x, "x", None, posterior.width), checks.array(y, "y")
        if labels.ndim > 1 or labels.size != len(inputs):
            raise ValueError(f"x has {len(inputs)} rows, so y needs shape ({len(inputs)},), "
                             f"but has shape {labels.shape}")  # fmt: skip
        keep = checks.mask(mask, len(inputs), dtype)
        inputs, labels = checks.masked(inputs, keep), checks.masked(labels.reshape(-1), keep)
        noise = None
        if noise_variance is not None:
            noise = _row_noise(noise_variance, keep, posterior.components)
        rows = (
            posterior.prior.check_rounding(inputs, checks.finite(inputs, "x", dtype), "x"),
            checks.finite(labels, "y", dtype),
        )
        precision.check_gaps(labels, "the labels", dtype, posterior.prior.noise.min() ** 0.5)
        if len(inputs):
            posterior = check_conditioning(*padding.after(posterior, *rows, keep, noise))
        return with_posterior(self, posterior)

    @in_beliefs_precision
    def predict(self, x: Numbers) -> Mixture:
        """The posterior predictive distribution of a new label at each input, noise included.

        Returns:
            A ``Mixture`` of ``Normal`` components ``[components, queries]``.
        """
        queries = self._posterior.inputs(x, "x")
        size = 4 * self._posterior.components * len(queries)
        block_size.check_fits(size, "components × queries", "give fewer queries at a time")
        posterior = padding.padded(self._posterior)
        least = padding.least_queries(posterior)
        law = check_conditioning(*over_queries(posterior.predict, queries, least=least))
        law = replaced(law, std=precision.check_resolved(law.mean, law.std))
        law = jax.tree.map(lambda leaf: per_query(leaf, x), law)
        return unchecked(Mixture, components=law, weights=self.weights.astype(law.mean.dtype))

    @in_labels_precision
    def sample_functions(
        self, key: PRNGKeyArray, x: Numbers, count: int
    ) -> Float[Array, "count queries"]:
        """Draw functions from the posterior, without noise. It has no gradient.

        Args:
            key: a random key.
            x: the inputs at which each function is evaluated, ``[queries, d]`` or ``[queries]``.
            count: the number of draws. Each picks a component by its posterior probability.

        Returns:
            The functions' values, ``[count, queries]``.
        """
        queries, count = self._posterior.inputs(x, "x"), checks.count(count, "count", least=1)
        check_rows(self._posterior.components, len(queries), "queries")
        block_size.check_fits(4 * count * len(queries), "count × queries", "draw fewer at a time")
        draws = self._posterior.sample_functions(checks.key(key), checks.some(queries, "x"), count)
        return per_query(check_conditioning(*draws), x)

    @in_beliefs_precision
    def uncertainty(self, x: Numbers, *, quadrature: Grid | None = None) -> Uncertainty:
        """Split the predictive entropy at each input into its aleatoric and epistemic parts.

        Args:
            x: the inputs, ``[queries, d]`` or ``[queries]``.
            quadrature: a fixed ``Grid`` to use instead of adaptive quadrature.

        Returns:
            An ``Uncertainty`` whose fields are ``[queries]``, in nats.
        """
        parts = self._curve(x, "x", None, quadrature)
        return Uncertainty(*(per_query(part, x) for part in parts))

    @in_beliefs_precision
    def learning_curve(
        self,
        x: Numbers,
        y: Numbers,
        queries: Numbers,
        sizes: Numbers,
        *,
        quadrature: Grid | None = None,
    ) -> Uncertainty:
        """The uncertainty at the queries as labelled rows are added, in order, to this belief.

        One factorisation serves every size, unless there are inducing inputs.

        Args:
            x: the new inputs, ``[n, d]`` or ``[n]``.
            y: their labels, ``[n]``.
            queries: the inputs at which the uncertainty is measured.
            sizes: the numbers of new rows after which to measure it, each from 0 to ``n``.
            quadrature: as for ``uncertainty``.

        Returns:
            An ``Uncertainty`` whose fields are ``[sizes, queries]``, in nats.
        """
        rows = len(points(x, "x", None, self._posterior.width))
        sizes, factor = checks.prefix_sizes(sizes, rows, jnp.float32)
        if self._posterior.prior.inducing is None:
            parts = self.condition(x, y)._curve(queries, "queries", rows - sizes, quadrature)
            parts = Uncertainty(*(per_query(part, queries) for part in parts))
        else:
            beliefs = (self.condition(x, y, jnp.arange(rows) < size) for size in sizes)
            each = [belief.uncertainty(queries, quadrature=quadrature) for belief in beliefs]
            parts = Uncertainty(*map(jnp.stack, zip(*each, strict=True)))
        return Uncertainty(*((part.T * factor).T for part in parts))

    @in_beliefs_precision
    def value(self, candidates: Numbers, targets: Numbers) -> Value:
        """The expected fall in each target's epistemic term from one label at each candidate.

        Under ``latent="function"`` it equals the expected predictive information gain (EPIG;
        Bickford Smith et al., 2023), and is never negative. Under ``"component"`` it can be: the
        label is then expected to raise the epistemic term.

        Args:
            candidates: the inputs that could be labelled, ``[candidates, d]`` or ``[candidates]``.
            targets: the inputs at which predictions are needed, in the same form.

        Returns:
            A ``Value`` whose fields are ``[candidates, targets]``, in nats.
        """
        posterior = self._posterior
        columns = posterior.inputs(targets, "targets", beside=candidates)
        rows = posterior.inputs(candidates, "candidates", like=columns)
        check_pairs(len(rows), len(columns))
        size = 3 * posterior.components * posterior.rank * len(columns)
        block_size.check_fits(size, "components × rows × targets", "give fewer targets at a time")
        value = padding.padded(posterior).value
        parts = check_conditioning(*over_queries(lambda some: value(some, columns), rows, 0))
        if not checks.array(candidates, "candidates").ndim:
            parts = [part[0] for part in parts]
        return Value(*(per_query(part, targets) for part in parts))

    def given_component(self) -> "GPMixture":
        """Return this belief with its uncertainty and values averaged over the components' own.

        That leaves out what a label says about the component, so it needs no quadrature and no
        sampled labels. For posterior draws of a kernel's hyperparameters, ``choose`` is then far
        quicker. Predictions do not change.
        """
        return with_posterior(self, replaced(self._posterior, latent=GIVEN_COMPONENT))

    def __lookahead__(self, targets: Numbers) -> GPLookahead:
        return GPLookahead(padding.padded(self._posterior), self._posterior.rank)

    def __repr__(self) -> str:
        posterior = self._posterior
        kind = "rows" if posterior.prior.inducing is None else "inducing inputs"
        rows = {
            "components": posterior.components,
            kind: posterior.rank,
            "latent": self.latent,
            "noise_variance": posterior.prior.noise,
        }
        return labelled(type(self).__name__, rows)

    def _curve(
        self, x: Numbers, name: str, unseen: Array | None, quadrature: Grid | None
    ) -> Uncertainty:
        """Without each of these numbers of last rows; or with all, and no axis for the numbers."""
        check_quadrature(quadrature)
        queries, posterior = self._posterior.inputs(x, name), padding.padded(self._posterior)
        size = 6 * (1 if unseen is None else len(unseen)) * len(queries)
        block_size.check_fits(size, "sizes × queries", "give fewer")
        least = padding.least_queries(posterior) if unseen is None and quadrature is None else 0
        parts = over_queries(
            lambda some: posterior.curve(some, unseen, quadrature), queries, -1, least
        )
        return check_conditioning(*parts)


def _row_noise(variance: Numbers, keep: Any, components: int) -> Any:
    given = checks.array(variance, "noise_variance")
    if given.shape not in ((), keep.shape, (components, len(keep))):
        raise ValueError(
            f"noise_variance has shape {given.shape}; give one number, or one for each of "
            f"{len(keep)} rows"
        )
    given = checks.masked((given * np.ones(len(keep), keep.dtype)).T, keep).T
    given = checks.finite(given, "noise_variance", keep.dtype)
    return checks.between(given, "noise_variance", 0, math.inf, keep.dtype)


def posterior_of(belief: GPMixture) -> Posterior:
    return belief._posterior


def with_posterior(belief: GPMixture, posterior: Posterior) -> GPMixture:
    return unchecked(GPMixture, _posterior=posterior, keeps_float64=belief.keeps_float64)


def with_prior(belief: GPMixture, **changes: Any) -> GPMixture:
    posterior = belief._posterior
    return with_posterior(belief, replaced(posterior, prior=posterior.prior._replace(**changes)))


def as_draws(belief: GPMixture) -> GPMixture:
    """With the weights that it had before its rows, because those rows drew its components."""
    if (solver := belief._posterior.solver) is None:
        return belief
    spent = solver.whitened.log_evidence.sum(1)
    return with_posterior(belief, replaced(belief._posterior, spent_evidence=spent))
