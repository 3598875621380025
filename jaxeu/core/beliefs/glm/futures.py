"""What a Gaussian over the weights expects to believe after labels that it has not yet seen.

A future draws each label from the present prediction, and keeps the Gaussian with the mean and
covariance that the label leaves: assumed-density filtering (Opper, 1998). Giving each row the
Fisher information at a drawn truth is cheaper, but overstated the term on digits by up to twice.

A batch needs no labels. Each pick takes from the covariance what its label is expected to.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base import block_size
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.numerics import einsum, with_score_gradient
from jaxeu.core.beliefs.glm.design import Design
from jaxeu.core.beliefs.glm.gaussians import Gaussian, sites_of
from jaxeu.core.beliefs.glm.kernel_basis import KernelBasis
from jaxeu.core.beliefs.glm.likelihoods.protocol import Likelihood, Site
from jaxeu.core.beliefs.glm.likelihoods.proxy import Proxy, proxy_value
from jaxeu.core.beliefs.glm.posterior import BLOCK, LEAST_BLOCK, Posterior
from jaxeu.core.beliefs.glm.precision import marginals
from jaxeu.core.beliefs.protocol import Lookahead
from jaxeu.core.measures.value import Value, with_redundancy

DELAY = 64  # outputs whose updates reach the covariance together, in one matrix product
MAX_OUTPUTS = 8192  # of all the inputs together, for a basis with a residual
EXACT_WORK = 5e7  # pairs × their cost
WORK = 1e11  # operations that a trichotomy's futures take by default


class GLMLookahead(Lookahead):
    _static = ("weights", "entries")
    posterior: Posterior
    weights: int
    entries: int  # of the design, for each input

    def __init__(self, posterior: Posterior, targets: Array) -> None:
        basis = posterior.basis
        self._set(
            posterior=posterior, weights=basis.weights(targets), entries=basis.entries(targets)
        )

    @property
    def labels_matter(self) -> bool:
        return self.posterior.likelihood.name != "normal"

    @property
    def repeats(self) -> bool:
        return isinstance(self.posterior.basis, KernelBasis)

    def inputs(self, value: Any, name: str, like: Any = None, beside: Any = None) -> Any:
        return self.posterior.basis.inputs(value, name, like)

    def check_size(self, rows: int, candidates: int, targets: int) -> None:
        k, inputs = self.posterior.basis.outputs, rows + candidates + targets
        if not self.posterior.basis.finite and inputs * k > MAX_OUTPUTS:
            raise ValueError(
                f"the budgets, candidates and targets add up to {inputs:,}, but this GP's limit "
                f"is {MAX_OUTPUTS // k:,}; give fewer"
            )
        size = 3 * k * self._size(inputs) * targets + self.entries * inputs
        block_size.check_fits(size, "the weights' loadings on these inputs", "give fewer of them")

    def _size(self, inputs: int) -> int:
        """Of the Gaussian that a future carries: over the weights; or over the inputs' outputs, if
        that is much smaller or the weights leave a residual."""
        local = inputs * self.posterior.basis.outputs
        return self.weights if self.posterior.basis.finite and 2 * local >= self.weights else local

    def replicates(self, rows: int, targets: int) -> int:
        likelihood, size = self.posterior.likelihood, self._size(rows + targets)
        k = likelihood.outputs
        work = 2 * rows * k * size * (size + DELAY + targets) + 2000 * targets * likelihood.cost
        return int(
            2 ** np.clip(np.log2(WORK / (work + 200 * rows * likelihood.cost)), 4, 10).round()
        )

    def rollout_size(self, rows: int, targets: int) -> int:
        likelihood = self.posterior.likelihood
        own = self._size(rows + targets) ** 2 + rows * self.entries
        return own + targets * (likelihood.cost + 64 * likelihood.outputs**2)

    def future_size(self, rows: int, targets: int) -> int:
        return 0

    def _over(self, *inputs: Array) -> tuple[Gaussian, list[Design]]:
        posterior, ends = self.posterior, np.cumsum([0, *map(len, inputs)])
        x = jnp.concatenate(inputs)
        if posterior.basis.finite and self._size(len(x)) == self.weights:
            gaussian, design = posterior.weights(x), posterior.basis.design(x)
        else:
            gaussian, design = posterior.at(x)
        return gaussian, [design.take(slice(*ends[i : i + 2])) for i in range(len(inputs))]

    def prices(self, belief: Any) -> Any:
        return Prices(belief, self)

    @jax.jit
    def by_proxies(self, candidates: Array, targets: Array) -> Float[Array, "candidates targets"]:
        gaussian, designs = self._over(candidates, targets)
        return Futures(self.posterior.likelihood, gaussian, *designs).reduced(lambda worth: worth)

    def rollout(self, key: PRNGKeyArray, x: Array, targets: Array, sizes: Array) -> Any:
        likelihood = self.posterior.likelihood
        gaussian, (rows, design) = self._over(x, targets)
        now = design.mean(gaussian.mean), marginals(design, gaussian.covariance)
        _, (means, covariances), log_chance = _filter(
            key, likelihood, gaussian, rows, design, now, sizes
        )

        def terms(moments: tuple[Array, Array], rough: bool = True) -> Array:
            sites = jax.vmap(Site.of)(*moments)
            return jax.vmap(lambda site: likelihood.uncertainty(site, rough).epistemic)(sites)

        # Scaling by the present terms takes out most of the rough rule's error.
        rough, tiny = terms(now), jnp.finfo(jnp.float32).tiny
        scale = (terms(now, rough=False) + tiny) / (rough + tiny)
        curve = scale * jax.lax.map(terms, (means, covariances))
        before, after = (jnp.trace(a, axis1=-2, axis2=-1) for a in (now[1], covariances[-1]))
        amplified = ((before + likelihood.noise) / (abs(after) + likelihood.noise)).max()
        return with_score_gradient(curve, log_chance), amplified

    def futures(
        self,
        key: PRNGKeyArray,
        draw: Callable[[PRNGKeyArray], Array],
        candidates: Array,
        targets: Array,
        count: int,
        room: int,
    ) -> "Futures":
        """It has the covariance of one future after the draws, and the present mean."""
        likelihood, (for_inputs, for_labels) = self.posterior.likelihood, jax.random.split(key)
        gaussian, (rows, *designs) = self._over(draw(for_inputs), candidates, targets)
        one = rows.take(slice(0))
        nothing = one.offset, one.unexplained
        after = _filter(for_labels, likelihood, gaussian, rows, one, nothing, jnp.zeros(1, int))[0]
        return Futures(likelihood, gaussian._replace(covariance=after.covariance), *designs)


class Prices(NamedTuple):
    """The belief's values; or the proxies', for more pairs than those are quick for."""

    belief: Any
    ahead: GLMLookahead

    def value(self, candidates: Array, targets: Array) -> Value:
        if len(candidates) * len(targets) * self.ahead.posterior.likelihood.pair_cost <= EXACT_WORK:
            return self.belief.value(candidates, targets)
        gain = self.belief.uncertainty(candidates).epistemic
        return with_redundancy(gain, self.ahead.by_proxies(candidates, targets))


def _filter(
    key: PRNGKeyArray,
    likelihood: Likelihood,
    gaussian: Gaussian,
    rows: Design,
    targets: Design,
    moments: tuple[Array, Array],
    sizes: Array,
) -> tuple[Gaussian, tuple[Array, Array], Array]:
    """After a label at each row in turn: the Gaussian, the targets' ``moments`` at each of the
    rising ``sizes``, and the labels' log chance."""
    (n, k), dtype = rows.offset.shape, gaussian.mean.dtype
    saved = jax.tree.map(lambda a: jnp.broadcast_to(a, (len(sizes), *a.shape)), moments)
    if not n:
        return gaussian, saved, jnp.zeros((), dtype)
    length = max(1, min(DELAY, len(gaussian.mean) // 4) // k)

    def chunk(state: Any, ranks: Array) -> tuple[Any, None]:
        (mean, covariance), *rest = state
        own = rows.take(jnp.minimum(ranks, n - 1))

        def step(state: Any, row: tuple[Any, ...]) -> tuple[Any, None]:
            mean, loadings, losses, (means, covariances), saved, log_chance = state
            place, rank, here, loading = row
            here = jax.tree.map(lambda leaf: leaf[None], here)
            loading -= einsum("jk,jw->kw", here.beside(loadings[None])[0], losses)
            site = Site.of(here.mean(mean)[0], here.beside(loading[None])[0])
            update = likelihood.update(jax.random.fold_in(key, rank), site)
            loading = einsum("jk,kw->jw", site.inverse, loading) * (rank < n)
            lost = jnp.eye(k, dtype=dtype) - update.covariance
            moved = targets.times(loading.T)
            moments = (
                means + einsum("tkj,j->tk", moved, update.mean),
                covariances - einsum("tki,ij,tlj->tkl", moved, lost, moved),
            )
            slot = jnp.searchsorted(sizes, rank + 1, method="compare_all")
            put = jax.lax.dynamic_update_slice_in_dim
            return (
                mean + einsum("j,jw->w", update.mean, loading),
                put(loadings, loading, place * k, 0),
                put(losses, einsum("ij,jw->iw", lost, loading), place * k, 0),
                moments,
                jax.tree.map(lambda a, new: a.at[slot].set(new, mode="drop"), saved, moments),
                log_chance + update.log_chance * (rank < n),
            ), None

        blank = jnp.zeros((length * k, len(mean)), dtype)
        each = jnp.arange(length), ranks, own, own.times(covariance)
        (mean, loadings, losses, *rest), _ = jax.lax.scan(step, (mean, blank, blank, *rest), each)
        return (Gaussian(mean, covariance - einsum("jv,jw->vw", loadings, losses)), *rest), None

    ranks = jnp.arange(length * -(-n // length)).reshape(-1, length)
    start = gaussian, moments, saved, jnp.zeros((), dtype)
    (gaussian, _, saved, log_chance), _ = jax.lax.scan(chunk, start, ranks)
    first = jnp.searchsorted(sizes, sizes, method="compare_all")  # a size may be listed twice
    return gaussian, jax.tree.map(lambda a: a[first], saved), log_chance


class Futures(NamedTuple):
    likelihood: Likelihood
    gaussian: Gaussian
    candidates: Design
    targets: Design

    def _proxies(self, design: Design) -> tuple[Proxy, Float[Array, "n rows k"]]:
        """And the maps to them from the outputs."""

        def block(design: Design) -> tuple[Proxy, Array]:
            sites = sites_of(self.gaussian, design)
            proxies = jax.vmap(lambda site: Proxy.of(*self.likelihood.explained(site)))(sites)
            return proxies, einsum("nak,nkl->nal", proxies.explained, sites.inverse)

        each = self.likelihood.cost + self.likelihood.outputs * len(self.gaussian.mean)
        return in_slices(block, design, max(LEAST_BLOCK, block_size.entries(BLOCK) // each))

    def _loadings(self, design: Design) -> tuple[Proxy, Float[Array, "weights n rows"]]:
        proxies, maps = self._proxies(design)
        return proxies, einsum("nak,nkw->wna", maps, design.times(self.gaussian.covariance))

    def reduced(self, reduce: Callable[[Float[Array, "candidates targets"]], Any]) -> Any:
        """``reduce`` of each block of the proxies' values."""
        theirs, loadings = self._loadings(self.targets)

        def block(design: Design) -> Any:
            ours, maps = self._proxies(design)
            correlation = einsum("cak,cktb->catb", maps, design.times(loadings))
            return reduce(proxy_value(ours, theirs, correlation))

        most = block_size.entries(BLOCK) // (self.likelihood.outputs * loadings[0].size)
        return in_slices(block, self.candidates, max(LEAST_BLOCK, most))

    def values(self, key: PRNGKeyArray, importance: Array) -> Array:
        return self.reduced(lambda worth: einsum("ct,t->c", worth, importance))

    def observe(self, key: PRNGKeyArray, step: Array, candidate: Array) -> "Futures":
        loading = self._loadings(self.candidates.take(candidate[None]))[1][:, 0]
        covariance = self.gaussian.covariance - einsum("va,wa->vw", loading, loading)
        return self._replace(gaussian=self.gaussian._replace(covariance=covariance))
