"""What a Gaussian over the weights expects to believe after labels that it has not yet seen.

A forecast averages over futures from ``filtering``. Picking a batch needs no labels: each pick
takes from the covariance what its label is expected to. Futures then say what the picks are worth.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base import block_size
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.buckets import pool_bucket
from jaxeu.core.base.compilation import jit
from jaxeu.core.base.numerics import einsum, with_score_gradient
from jaxeu.core.base.pytree import replaced, unchecked
from jaxeu.core.beliefs.glm import filtering
from jaxeu.core.beliefs.glm.design import DENSE_WEIGHTS, Design, Places
from jaxeu.core.beliefs.glm.filtering import Moments
from jaxeu.core.beliefs.glm.gaussians import Downdated, Gaussian, sites_of
from jaxeu.core.beliefs.glm.kernel_basis import KernelBasis
from jaxeu.core.beliefs.glm.likelihoods.protocol import Likelihood
from jaxeu.core.beliefs.glm.likelihoods.proxy import Proxy, proxy_value
from jaxeu.core.beliefs.glm.posterior import BLOCK, LEAST_BLOCK, Posterior
from jaxeu.core.beliefs.protocol import Lookahead
from jaxeu.core.measures.value import Value, with_redundancy

MAX_OUTPUTS = 8192  # of all the inputs together, for a basis with a residual
LEAST_OUTPUTS = 512  # in a block of inputs, so that its matrix products are not small
EXACT_WORK = 5e7  # pairs × their cost
WORK = 1e11  # operations that a trichotomy's futures take by default
SIZES = 32  # about how many budgets a trichotomy's curves have
FEW_TARGETS = 16  # fewer are charged as this many, so that a small question has a quick answer
LEAST_COST = 1024  # of a term: two classes have few nodes, but place them anew for each target
MOST_PADDED = 2**17  # weights × outputs, past which an input costs more than compilation saves
BATCH_WORK = 4e9  # the same for a batch's values, whose sampling error is far smaller


class GLMLookahead(Lookahead):
    _static = ("weights", "entries")
    posterior: Posterior
    weights: int
    entries: int  # of the design, for each input
    pairs: float | None  # of real candidates and targets, if they are padded

    def __init__(self, posterior: Posterior, targets: Array) -> None:
        basis = posterior.basis
        self._set(weights=basis.weights(targets), entries=basis.entries(targets))
        self._set(posterior=posterior, pairs=None)

    @property
    def labels_matter(self) -> bool:
        return self.posterior.likelihood.name != "normal"

    @property
    def repeats(self) -> bool:
        return isinstance(self.posterior.basis, KernelBasis)

    @property
    def never_rises(self) -> bool:
        return True

    def inputs(self, value: Any, name: str, like: Any = None, beside: Any = None) -> Any:
        return self.posterior.basis.inputs(value, name, like)

    def padded(self, candidates: int, targets: int, count: int) -> "GLMLookahead | None":
        costly = self.weights * self.posterior.basis.outputs > MOST_PADDED
        return None if costly else replaced(self, pairs=float(candidates * targets))

    @property
    def capacity(self) -> int | None:
        """There is none if futures can carry the weights' own Gaussian."""
        basis = self.posterior.basis
        large = isinstance(self.posterior.gaussian, Downdated) and self.weights > DENSE_WEIGHTS
        return None if basis.finite and not large else MAX_OUTPUTS // basis.outputs

    def at_once(self, others: int, count: int) -> int:
        """The work goes as the square of all the inputs, so is least for a block as large as the
        others."""
        if self.capacity is None:
            return count
        cheapest = max(others, LEAST_OUTPUTS // self.posterior.basis.outputs)
        return max(1, min(count, cheapest, self.capacity - others))

    def check_size(self, rows: int, candidates: int, targets: int) -> None:
        k, inputs = self.posterior.basis.outputs, rows + candidates + targets
        if self.capacity is not None and inputs > self.capacity:
            network = isinstance(self.posterior.gaussian, Downdated)
            raise ValueError(
                f"the budgets and the candidates and targets that they need add up to {inputs:,}, "
                f"but this belief's limit is {self.capacity:,}; lower the budgets"
                + (', or linearise with over="last"' if network else "")
            )
        size = 3 * k * self._size(inputs) * targets + self.entries * inputs
        block_size.check_fits(size, "the weights' loadings on these inputs", "give fewer of them")

    def _size(self, inputs: int) -> int:
        """Of the Gaussian that a future carries: over the weights; or over the inputs' outputs, if
        that is much smaller or the weights leave a residual."""
        local = inputs * self.posterior.basis.outputs
        return self.weights if self.capacity is None and 2 * local >= self.weights else local

    def replicates(self, rows: int, targets: int) -> int:
        affordable = np.log2(WORK / self._work(rows, targets, SIZES))
        return int(2 ** np.clip(affordable, 4, 9 if self.labels_matter else 10).round())

    def _work(self, rows: int, targets: int, sizes: int) -> float:
        """About how many operations a future takes, if the targets are measured at ``sizes``."""
        likelihood, block = self.posterior.likelihood, self.at_once(rows, targets)
        size = self._size(rows + block)
        filtered = 2 * likelihood.outputs * size * (size + filtering.DELAY + block)
        each_row = (filtered + 200 * likelihood.cost) * targets / block
        measured = sizes * max(targets, FEW_TARGETS) * max(likelihood.cost, LEAST_COST)
        return rows * each_row + 128 * measured if self.labels_matter else rows * each_row + targets

    def rollout_size(self, rows: int, targets: int) -> int:
        likelihood = self.posterior.likelihood
        own = self._size(rows + targets) ** 2 + rows * self.entries
        return own + targets * (likelihood.cost + 3 * SIZES * likelihood.outputs**2)

    def future_size(self, rows: int, targets: int) -> int:
        return 0

    def _over(self, *inputs: Array) -> tuple[Gaussian, list[Design]]:
        """The Gaussian that a future carries, and the design of each list of inputs."""
        gaussian, design = self._joint(jnp.concatenate(inputs))
        ends = np.cumsum([0, *map(len, inputs)])
        return gaussian, [design.take(slice(*ends[i : i + 2])) for i in range(len(inputs))]

    def _joint(self, x: Array) -> tuple[Gaussian, Design]:
        if self.capacity is None and self._size(len(x)) == self.weights:
            gaussian = self.posterior.weights(x)
            dense = gaussian.dense() if isinstance(gaussian, Downdated) else gaussian
            return cast(Gaussian, dense), self.posterior.basis.design(x)
        return self.posterior.at(x)

    def indexed(self, x: Array, each: int, count: int) -> "IndexedLookahead | None":
        if self.capacity is None or len(x) > self.capacity or len(x) ** 2 > count * each**2:
            return None
        return unchecked(IndexedLookahead, **vars(self), joint=self.posterior.at(x)[0])

    def prices(self, belief: Any) -> Any:
        return Prices(belief, self)

    @jit
    def by_proxies(self, candidates: Array, targets: Array) -> Float[Array, "candidates targets"]:
        def to_targets(targets: Array) -> Float[Array, "targets candidates"]:
            def block(candidates: Array) -> Array:
                gaussian, designs = self._over(candidates, targets)
                futures = Futures(self.posterior.likelihood, gaussian, *designs)
                return futures.reduced(lambda worth: worth)

            return in_slices(block, candidates, self.at_once(len(targets), len(candidates))).T

        return in_slices(to_targets, targets, self.at_once(0, len(targets))).T

    def rollout(self, key: PRNGKeyArray, x: Array, targets: Array, sizes: Array) -> Any:
        """The last label of each size is summed out: the term before it, less its value."""
        likelihood = self.posterior.likelihood
        gaussian, (rows, design) = self._over(x, targets)
        now = Moments.of(gaussian, design)
        if not len(x):
            term = filtering.terms(likelihood, now.sites())
            return jnp.broadcast_to(term, (len(sizes), len(term))), jnp.ones((), term.dtype)
        _, steps, log_chance = filtering.filtered(key, likelihood, gaussian, rows, design, sizes)
        if self.labels_matter:
            rough = filtering.terms_and_values(likelihood, steps)
            before, values = filtering.calibrated(likelihood, gaussian, rows, design, sizes, rough)
            curve = before - values
        else:
            curve = jax.vmap(lambda after: filtering.terms(likelihood, after.sites()))(steps.after)
        first, last = (
            jnp.trace(a, axis1=-2, axis2=-1) for a in (now.covariance, steps.after.covariance[-1])
        )
        amplified = ((first + likelihood.noise) / (abs(last) + likelihood.noise)).max()
        return with_score_gradient(curve, log_chance), amplified

    def batch_values(
        self, key: PRNGKeyArray, x: Array, targets: Array, importance: Array, count: int
    ) -> Array | None:
        if not self.labels_matter and self.capacity is None:  # the picks' values are exact
            return None
        padded = pool_bucket(len(targets))  # so that padding cannot change the count
        affordable = max(4, int(BATCH_WORK / self._work(len(x), padded, len(x))))
        count = min(count, affordable) if self.labels_matter and len(x) > 1 else 1
        return self._batch_values(key, x, targets, importance, count)

    @partial(jit, static_argnums=5)
    def _batch_values(
        self, key: PRNGKeyArray, x: Array, targets: Array, importance: Array, count: int
    ) -> Float[Array, " labels"]:
        def block(targets: Array) -> Float[Array, "targets labels"]:
            return filtering.falls(*self._mean_steps(jax.random.split(key, count), x, targets)).T

        falls = in_slices(block, targets, self.at_once(len(x), len(targets)))
        return einsum("t,tl->l", importance.astype(falls.dtype), falls)

    def _mean_steps(self, keys: PRNGKeyArray, x: Array, targets: Array) -> tuple[Array, Array]:
        """The term before each label and that label's value, averaged over a future for each key:
        both are ``[labels, targets]``."""
        likelihood, sizes = self.posterior.likelihood, jnp.arange(1, len(x) + 1)
        gaussian, (rows, design) = self._over(x, targets)

        def future(key: PRNGKeyArray) -> tuple[Array, Array]:
            steps = filtering.filtered(key, likelihood, gaussian, rows, design, sizes)[1]
            return filtering.terms_and_values(likelihood, steps)

        most = block_size.entries(BLOCK) // self.rollout_size(len(x), len(targets))
        before, values = in_slices(jax.vmap(future), keys, most)
        rough = before.mean(0), values.mean(0)
        return filtering.calibrated(likelihood, gaussian, rows, design, sizes, rough)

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
        if len(rows.offset):
            unread, sizes = rows.take(slice(1)), jnp.zeros(1, int)
            after = filtering.filtered(for_labels, likelihood, gaussian, rows, unread, sizes)[0]
            gaussian = gaussian._replace(covariance=after.covariance)
        return Futures(likelihood, gaussian, *designs)


class IndexedLookahead(GLMLookahead):
    """Its inputs are positions in a list, whose outputs have the Gaussian ``joint``."""

    joint: Gaussian

    def _joint(self, x: Array) -> tuple[Gaussian, Design]:
        k = self.posterior.basis.outputs
        outputs = (k * x[:, None] + jnp.arange(k)).ravel()
        gaussian = Gaussian(
            self.joint.mean[outputs], self.joint.covariance[outputs[:, None], outputs]
        )
        return gaussian, Places(jnp.zeros((len(x), k), gaussian.mean.dtype), jnp.arange(len(x)))


class Prices(NamedTuple):
    """The belief's values; or the proxies', for more pairs than those are quick for."""

    belief: Any
    ahead: GLMLookahead

    def value(self, candidates: Array, targets: Array) -> Value:
        pairs = self.ahead.pairs or len(candidates) * len(targets)
        if pairs * self.ahead.posterior.likelihood.pair_cost <= EXACT_WORK:
            return self.belief.value(candidates, targets)
        gain = self.belief.uncertainty(candidates).epistemic
        return with_redundancy(gain, self.ahead.by_proxies(candidates, targets))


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
