"""The mathematics of a GP mixture given its data: moments, the decomposition, and value.

Nothing here checks its arguments; ``mixture`` does that, and is the public face of this class. A
result comes with how far it amplified rounding errors, for ``check_conditioning``.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base import block_size, checks, loops
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.cholesky import eigh, whiten
from jaxeu.core.base.compilation import jit
from jaxeu.core.base.numerics import einsum, fold, root
from jaxeu.core.base.pytree import Pytree, replaced, unchecked
from jaxeu.core.beliefs.gp.exact import Exact
from jaxeu.core.beliefs.gp.kernel_stack import points
from jaxeu.core.beliefs.gp.low_rank import LowRank
from jaxeu.core.beliefs.gp.prior import Places, Prior
from jaxeu.core.beliefs.gp.solver import Rows, Solver, Whitened
from jaxeu.core.measures.decomposition import Uncertainty, split_normal
from jaxeu.core.measures.laws import Normal, normal_entropy
from jaxeu.core.measures.quadrature import Grid
from jaxeu.core.measures.value import PAIRS, Value, normal_value, with_redundancy

BLOCK = 4  # components × rows × queries held at once, for each byte of cache
# An internal latent, whose terms and values have closed forms: no label is credited with what it
# says about the component.
GIVEN_COMPONENT = "function, given the component"


class Sites(NamedTuple):
    """What each component believes about the function at some inputs."""

    x: Any  # as the kernels see them
    mean: Float[Array, "components q"]
    variance: Float[Array, "components q"]
    cross: Float[Array, "components rank q"]  # whitened covariances with the data
    amplified: Float[Array, " q"]

    def take(self, which: Array | slice) -> "Sites":
        return Sites(self.x[which], *(each[..., which] for each in self[1:]))


class Posterior(Pytree):
    _static = ("latent", "width")
    latent: str
    width: int | None  # of the caller's inputs, once it is known
    prior: Prior
    solver: Solver | None  # None before any data
    # For posterior draws: the evidence that went into drawing them, and must not weigh them again.
    spent_evidence: Float[Array, " components"] | None

    def __init__(self, prior: Prior, latent: str) -> None:
        width = None if prior.inducing is None else prior.inducing.shape[1]
        self._set(latent=latent, width=width, prior=prior, solver=None, spent_evidence=None)

    @property
    def components(self) -> int:
        return len(self.prior.kernels)

    @property
    def rank(self) -> int:
        """The whitened coordinates: one for each row, or for each inducing input."""
        return 0 if self.solver is None else self.solver.rank

    @property
    def weights(self) -> Float[Array, " components"]:
        if self.solver is None:
            return jnp.asarray(self.prior.weights)
        return self._reweighed(self.solver.whitened.log_evidence.sum(1, keepdims=True))[:, 0]

    def _reweighed(self, log_evidence: Float[Array, "#components sizes"]) -> Array:
        if self.spent_evidence is not None:
            log_evidence -= self.spent_evidence[:, None]
        return self.prior.reweighed(log_evidence)

    def dtype(self, *values: Any) -> Any:
        return checks.float_dtype(*values, *jax.tree.leaves(self.solver)[:1])

    def inputs(self, value: Any, name: str, like: Any = None, beside: Any = None) -> Any:
        """Checked inputs ``[n, d]``, typed ``like`` others, or as widely as those ``beside``."""
        # The factor's rounding is already made, so wider queries would add no accuracy.
        dtype, width = self.dtype() if self.solver else self.dtype(value, beside), self.width
        if like is not None:
            dtype, width = like.dtype, like.shape[1]
        given = points(value, name, None, width)
        return self.prior.check_rounding(given, checks.finite(given, name, dtype), name)

    @jit
    def after(self, x: Array, y: Array, counts: Array, noise: Any) -> tuple["Posterior", Array]:
        """With further rows. ``noise`` is their variance, or None for each component's own."""
        places = self.prior.locate(x)
        noise = self.prior.noise_at(places.x) if noise is None else noise
        y = y if places.mean is None else jnp.where(counts != 0, y - places.mean, 0)
        rows = Rows(places.x, y, counts, jnp.broadcast_to(noise, (self.components, len(y))))
        first = Exact if self.prior.inducing is None else LowRank
        kind: Any = first if self.solver is None else type(self.solver)
        solver, amplified = kind.after(self.prior, self.solver, rows)
        return replaced(self, solver=solver, width=x.shape[1]), amplified

    def whiten(self, places: Places) -> tuple[Whitened, Float[Array, "components rank queries"]]:
        """The labels, and the data's covariances with the function at ``places``."""
        if self.solver is None:
            empty = jnp.zeros((self.components, 0, len(places.x)), places.x.dtype)
            return Whitened(empty.sum(2), empty.sum(2)), empty
        return self.solver.whitened, self.solver.cross(self.prior.kernels, places.x)

    def moments(
        self, places: Places, data: Whitened, cross: Array, sizes: Array
    ) -> tuple[Array, Array, Array, Array]:
        """Given the first ``sizes`` coordinates: the function's mean and variance ``[components,
        sizes, queries]``, the weights ``[components, sizes]``, and each query's amplification."""
        prefix = (jnp.arange(cross.shape[1]) < sizes[:, None]).astype(cross.dtype)
        prior = self.prior.kernels.diagonal(places.x)[:, None]
        if len(sizes) < len(places.x):  # a product for each component spares transposing ``cross``
            each = jnp.broadcast_to(prefix, (len(cross), *prefix.shape))
            mean = einsum("msn,mnq->msq", each * data.residual[:, None], cross)
            variance = prior - einsum("msn,mnq->msq", each, cross * cross)
        else:
            mean = einsum("sn,mnq->msq", prefix, cross * data.residual[..., None])
            variance = prior - einsum("sn,mnq->msq", prefix, cross * cross)
        mean = mean if places.mean is None else mean + places.mean
        noise = self.prior.noise_at(places.x)[:, None]
        amplified = jnp.abs(prior + noise) / jnp.maximum(variance + noise, 0)
        weights = self._reweighed(einsum("sn,mn->ms", prefix, data.log_evidence))
        return mean, jnp.maximum(variance, 0), weights, amplified.max((0, 1), initial=1)

    def split(
        self, places: Places, data: Whitened, cross: Array, sizes: Array, quadrature: Grid | None
    ) -> tuple[Uncertainty, Array]:
        """The uncertainty ``[sizes, queries]``, and each query's amplification."""
        mean, variance, weights, amplified = self.moments(places, data, cross, sizes)
        weights, noise = weights[..., None], self.prior.noise_at(places.x)[:, None]
        parts = split_normal(mean, jnp.sqrt(variance + noise), weights, quadrature)
        if self.latent == "component":
            return parts, amplified
        within = fold(jnp.add, weights * jnp.log1p(variance / noise) / 2)
        floor = fold(jnp.add, weights * normal_entropy(jnp.sqrt(noise)))
        floor = jnp.broadcast_to(floor, within.shape)
        if self.latent == GIVEN_COMPONENT:
            return Uncertainty(parts.aleatoric, floor, within), amplified
        return Uncertainty(parts.total, floor, parts.epistemic + within), amplified

    def sites(self, x: Array) -> Sites:
        data, cross = self.whiten(places := self.prior.locate(x))
        mean, variance, _, amplified = self.moments(places, data, cross, jnp.array([self.rank]))
        return Sites(places.x, mean[:, 0], variance[:, 0], cross, amplified)

    def covariance(self, a: Sites, b: Sites) -> Float[Array, "components a b"]:
        return self.prior.kernels.cross(a.x, b.x) - einsum("mna,mnb->mab", a.cross, b.cross)

    def in_blocks(self, function: Callable[[Array], Any], queries: Array, sizes: int) -> Any:
        """``function(queries)``, a bounded number at a time; its results end in their axis."""
        most = block_size.entries(BLOCK) // (self.components * max(self.rank, sizes, 1))
        results = in_slices(lambda some: jax.tree.map(jnp.transpose, function(some)), queries, most)
        return jax.tree.map(jnp.transpose, results)

    @jit
    def predict(self, queries: Array) -> tuple[Normal, Array]:
        def block(queries: Array) -> tuple[Normal, Array]:
            sites = self.sites(queries)
            std = jnp.sqrt(sites.variance + self.prior.noise_at(sites.x))
            return unchecked(Normal, mean=sites.mean, std=std), sites.amplified

        return self.in_blocks(block, queries, 1)

    @partial(jit, static_argnums=3)
    def curve(self, queries: Array, unseen: Array | None, quadrature: Grid | None) -> Any:
        """The uncertainty without the last ``unseen`` rows, and each query's amplification."""
        sizes = jnp.array([self.rank]) if unseen is None else self.rank - unseen

        def block(queries: Array) -> tuple[Uncertainty, Array]:
            places = self.prior.locate(queries)
            parts, amplified = self.split(places, *self.whiten(places), sizes, quadrature)
            return jax.tree.map(lambda a: a[0] if unseen is None else a, parts), amplified

        return self.in_blocks(block, queries, len(sizes))

    @jit
    def unexplained(self, queries: Array) -> Float[Array, "components queries"]:
        def block(queries: Array) -> Array:
            assert self.solver is not None
            return self.solver.unexplained(self.prior.kernels, self.prior.locate(queries).x)

        return self.in_blocks(block, queries, 1)

    @jit
    def value(self, candidates: Array, targets: Array) -> tuple[Value, Array]:
        at_targets, weights = self.sites(targets), self.weights.astype(targets.dtype)
        noise = self.prior.noise_at(at_targets.x)
        before = at_targets.variance + noise

        def block(candidates: Array) -> tuple[Array, Array, Array]:
            here = self.sites(candidates)
            own_noise = self.prior.noise_at(here.x)
            std = jnp.sqrt(here.variance + own_noise)
            # How far one std of the candidate's label moves each target, and what that leaves.
            loading = self.covariance(here, at_targets) / std[..., None]
            after = jnp.maximum(at_targets.variance[:, None] - loading * loading, 0)
            after += noise[:, None]
            gain, worth = jnp.zeros((), std.dtype), jnp.zeros((), std.dtype)
            if self.latent != GIVEN_COMPONENT:
                labels = here.mean, std, at_targets.mean, jnp.sqrt(before)
                gain, worth = normal_value(*labels, (loading, jnp.sqrt(after)), weights)
            if self.latent != "component":
                gain += einsum("m,mc->c", weights, jnp.log1p(here.variance / own_noise)) / 2
                worth += einsum("m,mct->ct", weights, jnp.log1p(loading * loading / after)) / 2
                worth = jnp.maximum(worth, 0)
            pair = (at_targets.amplified * before[:, None] / after).max((0, 2), initial=1)
            return gain, worth, jnp.maximum(here.amplified, pair)

        most = block_size.entries(PAIRS) // (len(weights) * max(len(targets), self.rank, 1))
        gain, worth, amplified = in_slices(block, candidates, most)
        return with_redundancy(gain, worth), amplified[:, None]

    def without_last(self, count: Array) -> "Posterior":
        """With an exact solver's last rows masked. Its log evidence stays that of them all."""
        solver = self.solver
        assert isinstance(solver, Exact)
        keep = (jnp.arange(self.rank) < self.rank - count).astype(solver.inverse.dtype)
        whitened = Whitened(*(each * keep for each in solver.whitened))
        inverse = solver.inverse * keep[:, None]
        return replaced(self, solver=solver._replace(inverse=inverse, whitened=whitened))

    @jit
    def sample_labels(self, key: Array, x: Array) -> Float[Array, " n"]:
        """One draw of them all, from one component."""
        for_component, for_labels = jax.random.split(key)
        sites = self.sites(x)
        which = jax.random.choice(for_component, self.components, p=self.weights)
        noise = jnp.broadcast_to(self.prior.noise_at(sites.x), sites.mean.shape)[which]
        gram = self.prior.kernels.gram_of(which, sites.x) + jnp.diag(noise)
        if self.rank:
            gram -= einsum("na,nb->ab", sites.cross[which], sites.cross[which])
        white = jax.random.normal(for_labels, (len(x),), x.dtype)
        return sites.mean[which] + einsum("ij,j->i", whiten(gram, gram[:, :0])[0], white)

    @partial(jit, static_argnums=3)
    def sample_functions(self, key: Array, queries: Array, count: int) -> tuple[Array, Array]:
        """A noise-free covariance is singular, so its root comes from its eigenvectors."""
        for_components, for_values = jax.random.split(key)
        sites, weights = self.sites(queries), self.weights
        which = jax.random.choice(for_components, self.components, (count,), p=weights)
        white = jax.random.normal(for_values, (count, len(queries)), queries.dtype)

        def fill(draws: Array, component: tuple[Array, Array, Array]) -> tuple[Array, None]:
            index, mean, covariance = component
            variances, directions = eigh(covariance)
            own = mean + einsum("cj,ij->ci", white, directions * root(jnp.maximum(variances, 0)))
            return jnp.where(which[:, None] == index, own, draws), None

        each = jnp.arange(self.components), sites.mean, self.covariance(sites, sites)
        draws, _ = loops.scan(fill, jnp.zeros_like(white), each)
        return draws, sites.amplified.max()
