"""The paper's priors over Gaussian processes, which can draw their own training data.

Inputs are uniform on an interval, the *support*. The priors differ in whether such data can tell
their components apart. They are public as ``jaxeu.problems``.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base import checks
from jaxeu.core.base.checks import Numbers, per_query
from jaxeu.core.base.cholesky import check_conditioning, crowding, whiten
from jaxeu.core.base.numerics import einsum
from jaxeu.core.base.threefry import unrolled
from jaxeu.core.beliefs.gp.exact import check_rows
from jaxeu.core.beliefs.gp.kernel_stack import KernelStack
from jaxeu.core.beliefs.gp.kernels import Covariance, Ramp, Scaled, SquaredExponential
from jaxeu.core.beliefs.gp.mixture import GPMixture, Latent, posterior_of
from jaxeu.core.beliefs.gp.solver import Whitened
from jaxeu.core.measures.decomposition import Uncertainty, check_quadrature
from jaxeu.core.measures.quadrature import Grid
from jaxeu.core.paper.fused_gram import whiten_inputs


class GPProblem(GPMixture):
    """A ``GPMixture`` whose training inputs are uniform on its support, [−radius, radius].

    The components are stationary there. ``on_support`` declares a kernel that all of them
    equal there, and one Cholesky factor then serves them all.
    """

    radius: Any
    _on_support: KernelStack | None

    def __init__(
        self,
        kernels: Sequence[Covariance],
        noise_variance: Numbers,
        radius: Numbers,
        latent: Latent,
        on_support: Covariance | None = None,
    ) -> None:
        super().__init__(kernels, noise_variance, latent=latent)
        shared = on_support is not None and posterior_of(self).prior.noise.ndim == 0
        self._set(
            radius=checks.scalar(checks.positive(radius, "radius"), "radius"),
            _on_support=KernelStack([on_support]) if on_support and shared else None,
        )

    def sample(
        self, key: PRNGKeyArray, size: int
    ) -> tuple[Float[Array, " size"], Float[Array, " size"]]:
        """Draw a training set, whose labels all come from one component, chosen uniformly.

        Args:
            key: a JAX random key.
            size: the number of rows, a Python integer.

        Returns:
            The inputs ``x``, uniform on the support, and their noisy labels ``y``, each ``[size]``.
        """
        check_rows(posterior_of(self).components, checks.count(size, "size"))
        return check_conditioning(*_sample(self, key, size, checks.float_dtype()))

    def sample_curve(
        self,
        key: PRNGKeyArray,
        queries: Numbers,
        sizes: Sequence[int],
        *,
        quadrature: Grid | None = None,
    ) -> Uncertainty:
        """The learning curve on one random training set.

        It equals ``learning_curve`` on ``sample(key, max(sizes))``, at a fraction of the cost.

        Args:
            key: a JAX random key.
            queries: the inputs at which to compute the uncertainty, a scalar or ``[queries]``.
            sizes: the numbers of training rows, as Python integers.
            quadrature: a fixed ``Grid`` to use instead of adaptive quadrature.

        Returns:
            An ``Uncertainty`` whose fields are ``[sizes, queries]``, or ``[sizes]`` for a scalar.
        """
        check_quadrature(quadrature)
        counts = checks.counts(sizes, "sizes")
        check_rows(posterior_of(self).components, max(counts, default=0))
        like = np.zeros((0, 1), checks.float_dtype(queries))
        inputs = posterior_of(self).inputs(queries, "queries", like=like)
        parts = check_conditioning(*_sample_curve(self, key, inputs, counts, quadrature))
        return Uncertainty(*(per_query(part, queries) for part in parts))

    def _draw(self, key: PRNGKeyArray, size: int, dtype: Any) -> tuple[Array, Array, Array, Array]:
        """Inputs, their Gram matrices ``[#components, size, size]``, white noise, and the most
        that a draw could magnify rounding errors: its inputs may all fall on one spot."""
        for_inputs, for_labels = jax.random.split(unrolled(key))
        radius = jnp.asarray(self.radius, dtype)
        x = radius * jax.random.uniform(for_inputs, (size, 1), dtype, -1, 1)
        x = jax.lax.optimization_barrier(x)  # or XLA remakes x for every entry of the Gram matrix
        prior = posterior_of(self).prior
        kernels = self._on_support or prior.kernels
        noise = prior.noises(dtype)[: len(kernels), None]
        grams = kernels.cross(x, x) + noise[..., None] * jnp.eye(size, dtype=dtype)
        amplified = (1 + kernels.diagonal(jnp.zeros((1, 1), dtype)) / noise).max() * crowding(size)
        return x, grams, jax.random.normal(for_labels, (size,), dtype), amplified

    def _label(self, key: PRNGKeyArray, grams: Array, white: Array) -> Array:
        truth = jax.random.randint(jax.random.fold_in(key, 2), (), 0, len(grams))
        factor, _ = whiten(grams[truth], jnp.zeros((len(white), 0), white.dtype))
        return einsum("ij,j->i", factor, white)


@partial(jax.jit, static_argnums=(2, 3))
def _sample(problem: GPProblem, key: PRNGKeyArray, size: int, dtype: Any) -> tuple[Any, Array]:
    x, grams, white, amplified = problem._draw(key, size, dtype)
    return (x[:, 0], problem._label(key, grams, white)), amplified


@partial(jax.jit, static_argnums=(3, 4))
def _sample_curve(
    problem: GPProblem,
    key: PRNGKeyArray,
    queries: Array,
    sizes: tuple[int, ...],
    quadrature: Grid | None,
) -> tuple[Uncertainty, Array]:
    x, grams, white, worst = problem._draw(key, max(sizes, default=0), queries.dtype)
    posterior = posterior_of(problem)
    prior = posterior.prior
    cross = prior.kernels.cross(x, queries)
    if len(grams) == 1:
        # The labels are L times white noise, so whitening them returns that noise.
        components, rows, count = cross.shape
        columns = cross.swapaxes(0, 1).reshape(rows, components * count)
        kernel, noise = problem._on_support or prior.kernels, prior.noises(x.dtype)[0]
        solved = whiten_inputs(kernel, noise, x, columns)
        cross = solved.reshape(rows, components, count).swapaxes(0, 1)
        data = Whitened(white[None], jnp.zeros_like(white)[None])
    else:
        y = jnp.broadcast_to(problem._label(key, grams, white)[:, None], (*cross.shape[:2], 1))
        factors, solved = jax.vmap(whiten)(grams, jnp.concatenate([y, cross], axis=2))
        data, cross = Whitened.of(factors, solved[..., 0]), solved[..., 1:]
    parts, amplified = posterior.split(
        prior.locate(queries), data, cross, jnp.array(sizes, int), quadrature
    )
    return parts, jnp.maximum(amplified, worst)


def _each(values: Numbers, name: str) -> Any:
    values = checks.array(values, name)
    if values.ndim != 1 or not len(values):
        raise ValueError(
            f"{name} must be a list with an entry for each component, but has shape {values.shape}"
        )
    return values


def amplitude(
    slopes: Numbers = (0.0, 0.25),
    *,
    lengthscale: Numbers = 1.0,
    noise_variance: Numbers = 0.04,
    radius: Numbers = 3.0,
    latent: Latent = "component",
) -> GPProblem:
    """A mixture of GP priors that ordinary data can never tell apart (Young, 2026, Figure 1).

    Each component multiplies a GP with a squared exponential kernel by the amplitude
    1 + slope · max(|x| − radius, 0). The components are therefore identical where the training
    inputs fall, and differ more and more beyond. They have equal prior weights.

    Args:
        slopes: each component's slope, ``[components]``.
        lengthscale: the lengthscale of the squared exponential kernel.
        noise_variance: the variance of the observation noise.
        radius: training inputs are uniform on [−radius, radius], which is called the support.
        latent: what counts as unknown: ``"component"``, as in the paper, or ``"function"``. See
            ``GPMixture``.

    Returns:
        A ``GPMixture`` with two more methods. ``sample(key, size)`` draws a training set ``x, y``
        from the prior. ``sample_curve(key, queries, sizes)`` gives the ``Uncertainty``,
        ``[sizes, queries]``, after each number of rows of one such training set.

    >>> print(f"{amplitude().uncertainty(8.0).epistemic:.4f}")
    0.1155
    """
    base = SquaredExponential(lengthscale)
    kernels = [Scaled(base, Ramp(slope, radius)) for slope in _each(slopes, "slopes")]
    return GPProblem(kernels, noise_variance, radius, latent, on_support=base)


def output_scale(
    variances: Numbers = (1.0, 4.0),
    *,
    lengthscale: Numbers = 1.0,
    noise_variance: Numbers = 0.04,
    radius: Numbers = 3.0,
    latent: Latent = "component",
) -> GPProblem:
    """A mixture of GP priors that differ in variance, so that ordinary data can tell them apart.

    It is the control for ``amplitude`` in Young (2026, Figure 2): here more of the same data does
    reduce the epistemic uncertainty far from the support. The components have squared exponential
    kernels and equal prior weights.

    Args:
        variances: each component's signal variance, ``[components]``.
        lengthscale: the lengthscale of the squared exponential kernel.
        noise_variance: the variance of the observation noise.
        radius: training inputs are uniform on [−radius, radius], which is called the support.
        latent: what counts as unknown: ``"component"``, as in the paper, or ``"function"``. See
            ``GPMixture``.

    Returns:
        A ``GPMixture`` with ``sample`` and ``sample_curve``, as described under ``amplitude``.

    Example::

        problem = eu.problems.output_scale()
        problem.sample_curve(jax.random.key(0), queries=8.0, sizes=[2, 24]).epistemic
    """
    kernels = [SquaredExponential(lengthscale, each) for each in _each(variances, "variances")]
    return GPProblem(kernels, noise_variance, radius, latent)


def lengthscale(
    lengthscales: Numbers = (1.0, 2.0),
    *,
    noise_variance: Numbers = 0.04,
    radius: Numbers = 3.0,
    latent: Latent = "component",
) -> GPProblem:
    """A mixture of GP priors that differ in lengthscale, and predict alike far from the data.

    Ordinary data can tell the components apart. Far from the data they all revert to the same
    distribution, so the epistemic term about the component is zero there at every training size
    (Young, 2026). They have squared exponential kernels of variance 1, and equal prior weights.

    Args:
        lengthscales: each component's lengthscale, ``[components]``.
        noise_variance: the variance of the observation noise.
        radius: training inputs are uniform on [−radius, radius], which is called the support.
        latent: what counts as unknown: ``"component"``, as in the paper, or ``"function"``. See
            ``GPMixture``.

    Returns:
        A ``GPMixture`` with ``sample`` and ``sample_curve``, as described under ``amplitude``.

    Example::

        problem = eu.problems.lengthscale()
        problem.condition(*problem.sample(jax.random.key(0), 24)).weights
    """
    kernels = [SquaredExponential(each) for each in _each(lengthscales, "lengthscales")]
    return GPProblem(kernels, noise_variance, radius, latent)


def _by_side(left: Ramp, right: Ramp, x: Array) -> Array:
    return jnp.where(x[0] < 0, left(x), right(x))


def two_sided(
    right: Numbers = (0.0, 0.5),
    left: Numbers = (0.0, 3.0),
    *,
    noise_variance: Numbers = 0.04,
    radius: Numbers = 3.0,
    latent: Latent = "component",
) -> GPProblem:
    """The ``amplitude`` problem with a separate, independent slope on each side of the support.

    There is one component for every pair of slopes. With the defaults, a label on the left has the
    larger information gain (BALD score), but is worth nothing for a target on the right. The
    problem thus separates the information gain from the value to a target.

    Args:
        right: the possible slopes of the amplitude for x > radius.
        left: the possible slopes for x < −radius.
        noise_variance: the variance of the observation noise.
        radius: training inputs are uniform on [−radius, radius], which is called the support.
        latent: what counts as unknown: ``"component"``, as in the paper, or ``"function"``. See
            ``GPMixture``.

    Returns:
        A ``GPMixture`` with ``sample`` and ``sample_curve``, as described under ``amplitude``.

    >>> worth = two_sided().value([-8.0, 5.0], 5.0)
    >>> print(*(f"{abs(nats):.2f}" for nats in (*worth.gain, *worth.value)))
    0.50 0.09 0.00 0.09
    """
    base = SquaredExponential()
    kernels = [
        Scaled(
            base, jax.tree_util.Partial(_by_side, Ramp(leftwards, radius), Ramp(rightwards, radius))
        )
        for rightwards in _each(right, "right")
        for leftwards in _each(left, "left")
    ]
    return GPProblem(kernels, noise_variance, radius, latent, on_support=base)
