"""What a Gaussian over the weights implies at new inputs: laws, their decomposition, and value.

Nothing here checks its arguments; ``model`` does that. Each result comes with its ``Strain``.
"""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base import block_size
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.compilation import jit
from jaxeu.core.base.numerics import einsum
from jaxeu.core.base.pytree import Pytree
from jaxeu.core.beliefs.glm.design import Basis, Design, Places, widest
from jaxeu.core.beliefs.glm.gaussians import AnyGaussian, Gaussian, sites_of
from jaxeu.core.beliefs.glm.likelihoods.protocol import Likelihood, Site
from jaxeu.core.measures.value import Value, with_redundancy

BLOCK = 1  # numbers held at once, for each byte of cache
LEAST_BLOCK = 64  # inputs, so that one pass over a large covariance serves many


class Strain(NamedTuple):
    amplified: Array  # how many times a variance magnifies the covariance's rounding
    largest: Array  # see ``Likelihood.largest``


class Posterior(Pytree):
    basis: Basis
    likelihood: Likelihood
    variance: Any  # the prior's
    gaussian: AnyGaussian | None  # None before any data, while the inputs have yet to set its size

    def __init__(
        self,
        basis: Basis,
        likelihood: Likelihood,
        variance: Any,
        gaussian: AnyGaussian | None = None,
    ) -> None:
        self._set(basis=basis, likelihood=likelihood, variance=variance, gaussian=gaussian)

    def weights(self, x: Array) -> AnyGaussian:
        if self.gaussian is not None:
            return jax.tree.map(lambda leaf: jnp.asarray(leaf, widest()), self.gaussian)
        identity = jnp.eye(self.basis.weights(x), dtype=widest())
        return Gaussian(jnp.zeros_like(identity[0]), self.variance * identity)

    def strain(self, weights: AnyGaussian, design: Design, sites: Site) -> Strain:
        """What cancels in an output's variance is what it would be for independent weights."""
        squares = jax.tree.map(jnp.square, design).times(weights.variances)
        amplified = squares / ((sites.root**2).sum(2) + self.likelihood.noise)
        return Strain(amplified.max(1), jax.vmap(self.likelihood.largest)(sites))

    def _each(self, function: Callable[[Site], Any], x: Array) -> tuple[Any, Strain]:
        weights, entries = self.weights(x), block_size.entries(BLOCK)

        def block(x: Array) -> tuple[Any, Strain]:
            sites = sites_of(weights, design := self.basis.design(x))
            found = in_slices(jax.vmap(function), sites, entries // (8 * self.likelihood.cost))
            return found, self.strain(weights, design, sites)

        most = entries // (self.basis.outputs * len(weights.mean) + x[0].size)
        return in_slices(block, x, max(LEAST_BLOCK, most))

    @partial(jit, static_argnums=1)
    def each(self, method: str, x: Array) -> tuple[Any, Strain]:
        """That method of the likelihood, at every input."""
        return self._each(getattr(self.likelihood, method), x)

    def covariance_with(self, x: Array) -> Callable[[Array], Float[Array, "a k x k"]]:
        """The covariance between the outputs at any inputs and those at ``x``."""
        by_weights = self.weights(x).covariance_with(self.basis.design(x))
        return lambda others: self._with_residual(by_weights(self.basis.design(others)), others, x)

    def at(self, x: Array) -> tuple[Gaussian, Design]:
        """The same belief about these inputs alone, with their outputs as its weights."""
        weights, design = self.weights(x), self.basis.design(x)
        mean = design.mean(weights.mean)
        covariance = self._with_residual(weights.covariance_with(design)(design), x, x)
        places = Places(jnp.zeros_like(mean), jnp.arange(len(x)))
        return Gaussian(mean.ravel(), covariance.reshape(mean.size, -1)), places

    @partial(jit, static_argnums=3)
    def sample(self, key: Array, x: Array, count: int) -> Float[Array, "count n k"]:
        """Joint draws of the outputs at these inputs."""
        joint = Site.of(*self.at(x)[0])
        white = jax.random.normal(key, (count, len(joint.mean)), joint.mean.dtype)
        return (joint.mean + einsum("ij,cj->ci", joint.root, white)).reshape(count, len(x), -1)

    def _with_residual(self, covariance: Float[Array, "a k b k"], a: Array, b: Array) -> Array:
        if self.basis.finite:
            return covariance
        identity = jnp.eye(self.basis.outputs, dtype=covariance.dtype)
        return covariance + self.basis.residual(a, b)[:, None, :, None] * identity[:, None]

    @jit
    def value(self, candidates: Array, targets: Array) -> tuple[Value, Strain]:
        likelihood, k, entries = self.likelihood, self.basis.outputs, block_size.entries(BLOCK)
        loadings = k * self.basis.weights(targets)  # for each input

        def prepare(site: Site) -> tuple[Array, Array, Any]:
            return likelihood.uncertainty(site).epistemic, site.inverse, likelihood.prepared(site)

        x = jnp.concatenate([candidates, targets])
        (gain, *parts), strain = self._each(prepare, x)
        ours, theirs = (
            jax.tree.map(itemgetter(half), (x, *parts))
            for half in (slice(len(candidates)), slice(len(candidates), None))
        )

        def to_targets(theirs: tuple[Array, Array, Any]) -> Array:
            (x, their_inverse, at_targets), count = theirs, len(theirs[0])
            covariance = self.covariance_with(x)

            def shared(pairs: tuple[Any, Array]) -> Array:
                return likelihood.shared(pairs[0], at_targets, pairs[1])

            def block(ours: tuple[Array, Array, Any]) -> Array:
                x, inverse, here = ours
                white = einsum("cak,cktl->catl", inverse, covariance(x))
                rho = einsum("catl,tbl->catb", white, their_inverse)
                return in_slices(shared, (here, rho), entries // (likelihood.pair_cost * count))

            return in_slices(block, ours, max(LEAST_BLOCK, entries // (k * k * count + loadings))).T

        most = min(entries // likelihood.pair_cost, entries // (k * k), 16 * entries // loadings)
        worth = in_slices(to_targets, theirs, most).T
        return with_redundancy(gain[: len(candidates)], worth), strain
