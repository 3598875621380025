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
        """A context ``x, y``, labelled by one component drawn from the prior."""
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
        """``learning_curve`` on ``sample(key, max(sizes))``, at a fraction of the cost.

        ``sizes`` are Python integers, since the largest sets a shape.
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
        for_inputs, for_labels = jax.random.split(key)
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
        raise ValueError(f"{name} must be a list, one a component, but has shape {values.shape}")
    return values


def amplitude(
    slopes: Numbers = (0.0, 0.25),
    *,
    lengthscale: Numbers = 1.0,
    noise_variance: Numbers = 0.04,
    radius: Numbers = 3.0,
    latent: Latent = "component",
) -> GPProblem:
    """Components that agree on the support, and whose amplitudes part beyond it.

    No number of draws tells them apart.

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
    """Components that differ in variance everywhere, so that ordinary draws tell them apart."""
    kernels = [SquaredExponential(lengthscale, each) for each in _each(variances, "variances")]
    return GPProblem(kernels, noise_variance, radius, latent)


def lengthscale(
    lengthscales: Numbers = (1.0, 2.0),
    *,
    noise_variance: Numbers = 0.04,
    radius: Numbers = 3.0,
    latent: Latent = "component",
) -> GPProblem:
    """Components that draws tell apart, but that predict alike far from the data."""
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
    """``amplitude`` with a slope for each side of the support: a component for every pair.

    The left side says most about the component, and nothing about a target on the right.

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
