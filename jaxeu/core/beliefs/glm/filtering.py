"""One future of a Gaussian over the weights, and what its labels do to the targets' terms.

A future draws each label from the present prediction, and keeps the Gaussian with the mean and
covariance that the label leaves: assumed-density filtering (Opper, 1998). Giving each row the
Fisher information at a drawn truth is cheaper, but overstated the term on digits by up to twice.

After a strong label the posterior is skewed, and that Gaussian has too large a term: 0.25 nat for
0.15, at a logit with a standard deviation of 10. So a step is measured from the Gaussian before
it, by the term there and the value of the step's label.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base import block_size, loops
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.numerics import einsum
from jaxeu.core.beliefs.glm.design import Design
from jaxeu.core.beliefs.glm.gaussians import Gaussian, sites_of
from jaxeu.core.beliefs.glm.likelihoods.protocol import Likelihood, Site
from jaxeu.core.beliefs.glm.likelihoods.proxy import Proxy, proxy_value
from jaxeu.core.beliefs.glm.posterior import BLOCK
from jaxeu.core.beliefs.glm.precision import marginals

DELAY = 64  # outputs whose updates reach the covariance together, in one matrix product
TINY = float(jnp.finfo(jnp.float32).tiny)


BySize = Float[Array, "sizes targets"]


class Moments(NamedTuple):
    """Of the outputs at each target."""

    mean: Float[Array, "targets k"]
    covariance: Float[Array, "targets k k"]

    @classmethod
    def of(cls, gaussian: Gaussian, design: Design) -> "Moments":
        return cls(design.mean(gaussian.mean), marginals(design, gaussian.covariance))

    def sites(self) -> Site:
        return jax.vmap(Site.of)(self.mean, self.covariance)


class Step(NamedTuple):
    """One label of a future."""

    site: Site  # at its input, before it
    moved: Float[Array, "targets k k"]  # the targets' covariance with the whitened outputs there
    before: Moments
    after: Moments


def filtered(
    key: PRNGKeyArray,
    likelihood: Likelihood,
    gaussian: Gaussian,
    rows: Design,
    targets: Design,
    sizes: Array,
) -> tuple[Gaussian, Step, Array]:
    """After a label at each row in turn: the Gaussian, the step that reached each of the
    rising ``sizes``, and the labels' log probability. There must be a row."""
    (n, k), dtype = rows.offset.shape, gaussian.mean.dtype
    moments = Moments.of(gaussian, targets)
    site = Site.of(jnp.zeros(k, dtype), jnp.eye(k, dtype=dtype))
    idle = Step(site, jnp.zeros_like(moments.covariance), moments, moments)
    saved = jax.tree.map(lambda a: jnp.broadcast_to(a, (len(sizes), *a.shape)), idle)
    length = max(1, min(DELAY, len(gaussian.mean) // 4) // k)

    def chunk(state: Any, ranks: Array) -> tuple[Any, None]:
        (mean, covariance), *rest = state
        own = rows.take(jnp.minimum(ranks, n - 1))

        def step(state: Any, row: tuple[Any, ...]) -> tuple[Any, None]:
            mean, loadings, losses, before, saved, log_chance = state
            place, rank, here, loading = row
            here = jax.tree.map(lambda leaf: leaf[None], here)
            loading -= einsum("jk,jw->kw", here.beside(loadings[None])[0], losses)
            site = Site.of(here.mean(mean)[0], here.beside(loading[None])[0])
            update = likelihood.update(jax.random.fold_in(key, rank), site)
            loading = einsum("jk,kw->jw", site.inverse, loading) * (rank < n)
            lost = jnp.eye(k, dtype=dtype) - update.covariance
            moved = targets.times(loading.T)
            after = Moments(
                before.mean + einsum("tkj,j->tk", moved, update.mean),
                before.covariance - einsum("tki,ij,tlj->tkl", moved, lost, moved),
            )
            taken = Step(site, moved, before, after)
            slot = jnp.searchsorted(sizes, rank + 1, method="compare_all")
            put = jax.lax.dynamic_update_slice_in_dim
            return (
                mean + einsum("j,jw->w", update.mean, loading),
                put(loadings, loading, place * k, 0),
                put(losses, einsum("ij,jw->iw", lost, loading), place * k, 0),
                after,
                jax.tree.map(lambda a, new: a.at[slot].set(new, mode="drop"), saved, taken),
                log_chance + update.log_chance * (rank < n),
            ), None

        blank = jnp.zeros((length * k, len(mean)), dtype)
        each = jnp.arange(length), ranks, own, own.times(covariance)
        (mean, loadings, losses, *rest), _ = loops.scan(step, (mean, blank, blank, *rest), each)
        return (Gaussian(mean, covariance - einsum("jv,jw->vw", loadings, losses)), *rest), None

    ranks = jnp.arange(length * -(-n // length)).reshape(-1, length)
    start = gaussian, moments, saved, jnp.zeros((), dtype)
    (gaussian, _, saved, log_chance), _ = loops.scan(chunk, start, ranks)
    first = jnp.searchsorted(sizes, sizes, method="compare_all")  # a size may be listed twice
    return gaussian, jax.tree.map(lambda a: a[first], saved), log_chance


def terms_and_values(likelihood: Likelihood, steps: Step) -> tuple[BySize, BySize]:
    """Roughly: the epistemic term before each step, and the value of its label, by proxies."""

    def measured(step: Step) -> tuple[Array, Array]:
        sites = step.before.sites()
        both = jax.tree.map(lambda one, rest: jnp.concatenate([one[None], rest]), step.site, sites)
        proxies = jax.vmap(lambda site: Proxy.of(*likelihood.explained(site)))(both)
        ours, theirs = (Proxy(*(a[part] for a in proxies)) for part in (slice(1), slice(1, None)))
        white = einsum("tlk,tkj->tlj", sites.inverse, step.moved)
        moved = einsum("tbl,tlj->tbj", theirs.explained, white)
        correlation = einsum("caj,tbj->catb", ours.explained, moved)
        return terms(likelihood, sites, rough=True), proxy_value(ours, theirs, correlation)[0]

    return jax.lax.map(measured, steps)


def calibrated(
    likelihood: Likelihood,
    gaussian: Gaussian,
    rows: Design,
    targets: Design,
    sizes: Array,
    rough: tuple[BySize, BySize],
) -> tuple[BySize, BySize]:
    """``terms_and_values``, made to agree with the belief's own term now and first value."""
    (before, values), now = rough, Moments.of(gaussian, targets).sites()
    # Scaling by the present terms takes out most of the rough rule's error.
    before *= (terms(likelihood, now) + TINY) / (terms(likelihood, now, rough=True) + TINY)
    if type(likelihood).shared is not Likelihood.shared:  # which is itself by proxies
        first = _first_values(likelihood, gaussian, rows.take(slice(1)), targets, now)
        values = jnp.where(sizes[:, None] == 1, first, values)
    return before, jnp.minimum(values, before)


def terms(likelihood: Likelihood, sites: Site, rough: bool = False) -> Float[Array, " targets"]:
    return jax.vmap(lambda site: likelihood.uncertainty(site, rough).epistemic)(sites)


def _first_values(
    likelihood: Likelihood, gaussian: Gaussian, row: Design, targets: Design, sites: Site
) -> Float[Array, " targets"]:
    here = sites_of(gaussian, row)
    ours = jax.vmap(likelihood.prepared)(here)
    loading = einsum("jk,kw->wj", here.inverse[0], row.times(gaussian.covariance)[0])

    def block(some: tuple[Site, Array]) -> Array:
        sites, moved = some
        correlation = einsum("tlk,tkj->jtl", sites.inverse, moved)[None]
        return likelihood.shared(ours, jax.vmap(likelihood.prepared)(sites), correlation)[0]

    most = block_size.entries(BLOCK) // max(likelihood.cost, likelihood.pair_cost)
    return in_slices(block, (sites, targets.times(loading)), most)


def falls(
    before: Float[Array, "labels targets"], values: Float[Array, "labels targets"]
) -> Float[Array, "labels targets"]:
    """What each label in turn removes, from the futures' mean ``terms_and_values``.

    Differences of the terms would be mostly sampling error, and the values as they stand can add
    up to more than the term, since each comes from a Gaussian that has too much of it left. A
    value goes as a squared covariance, so it is scaled by the square of the share that is really
    left. For normal labels that share is 1.
    """

    def step(left: Array, label: tuple[Array, Array]) -> tuple[Array, Array]:
        term, value = label
        fall = jnp.minimum(value * jnp.where(term > 0, left / term, 0) ** 2, left)
        return left - fall, fall

    return loops.scan(step, before[0], (before, values))[1]
