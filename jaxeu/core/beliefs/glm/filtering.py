"""One future of a Gaussian over the weights, and what its labels do to the targets' terms.

A future draws each label from the present prediction, and keeps the Gaussian with the mean and
covariance that the label leaves: assumed-density filtering (Opper, 1998). Giving each row the
Fisher information at a drawn truth is cheaper, but overstated the term on digits by up to twice.

After a strong label the posterior is skewed, and that Gaussian has too large a term: 0.25 nat for
0.15, at a logit with a standard deviation of 10. So a step is measured from the Gaussian before
it, by the term there and the value of the step's label.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base import block_size, loops
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.numerics import einsum
from jaxeu.core.base.threefry import unrolled
from jaxeu.core.beliefs.glm.design import Design
from jaxeu.core.beliefs.glm.gaussians import Gaussian, sites_of
from jaxeu.core.beliefs.glm.likelihoods.protocol import Likelihood, Site
from jaxeu.core.beliefs.glm.likelihoods.proxy import Proxy, proxy_value
from jaxeu.core.beliefs.glm.posterior import BLOCK
from jaxeu.core.beliefs.glm.precision import marginals

# Outputs whose updates reach the covariance together, in one matrix product.
LEAST_DELAY, DELAY = 8, 64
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


class Label(NamedTuple):
    """What one label does, in terms of the whitened outputs at its own input."""

    site: Site
    shift: Float[Array, " k"]  # of their mean
    lost: Float[Array, "k k"]  # of their covariance


def filtered(
    key: PRNGKeyArray,
    likelihood: Likelihood,
    gaussian: Gaussian,
    rows: Design,
    targets: Design,
    sizes: Array,
) -> tuple[Gaussian, Step, Array]:
    """After a label at each row in turn: the Gaussian, the step that reached each of the
    rising ``sizes``, and the labels' log probability. There must be a row.

    The rows are taken in chunks. Labels are drawn in the small space of a chunk's own outputs, and
    a few matrix products then carry them to the weights and the targets.
    """
    (n, k), dtype = rows.offset.shape, gaussian.mean.dtype
    length = max(1, min(n, int(np.clip(len(gaussian.mean) // 4, LEAST_DELAY, DELAY)) // k))
    ranks = jnp.arange(length * -(-n // length))
    keys = jax.vmap(jax.random.fold_in, (None, 0))(unrolled(key), ranks)

    def chunk(state: Any, each: tuple[Array, PRNGKeyArray]) -> tuple[Any, Array]:
        ((mean, covariance), before, last), (ranks, keys) = state, each
        own = rows.take(jnp.minimum(ranks, n - 1))
        crossed = own.times(covariance).reshape(length * k, -1)
        local = Gaussian(own.mean(mean).ravel(), own.times(crossed.T).reshape(length * k, -1))
        labels, mixing, log_chances = _in_turn(keys, likelihood, local, ranks < n)
        loadings = einsum("rkj,jw->rkw", mixing, crossed)
        losses = einsum("rij,rjw->riw", labels.lost, loadings)
        after = Gaussian(
            mean + einsum("rk,rkw->w", labels.shift, loadings),
            covariance - einsum("rkv,rkw->vw", loadings, losses),
        )
        moved = jnp.moveaxis(targets.times(loadings.transpose(2, 0, 1)), 2, 0)
        earlier = (ranks < sizes[:, None] - 1).astype(dtype)
        before = jax.tree.map(
            lambda total, change: total + einsum("sr,r...->s...", earlier, change),
            before,
            _changes(labels, moved),
        )
        place = sizes - 1 - ranks[0]
        here = (place >= 0) & (place < length)
        last = jax.tree.map(
            lambda old, new: jnp.where(here, new[place.clip(0, length - 1)].T, old.T).T,
            last,
            (labels, moved),
        )
        return (after, before, last), log_chances

    now, identity = Moments.of(gaussian, targets), jnp.eye(k, dtype=dtype)
    idle = Label(Site(0 * identity[0], identity, identity), 0 * identity[0], 0 * identity)
    start = jax.tree.map(
        lambda a: jnp.broadcast_to(a, (len(sizes), *a.shape)),
        (now, (idle, jnp.zeros_like(now.covariance))),
    )
    chunks = ranks.reshape(-1, length), keys.reshape(-1, length)
    state: Any = gaussian, *start
    (gaussian, before, (labels, moved)), log_chances = loops.scan(chunk, state, chunks)
    after = jax.tree.map(jnp.add, before, _changes(labels, moved))
    return gaussian, Step(labels.site, moved, before, after), log_chances.sum()


def _in_turn(
    keys: PRNGKeyArray, likelihood: Likelihood, local: Gaussian, counts: Array
) -> tuple[Label, Float[Array, "rows k outputs"], Float[Array, " rows"]]:
    """A label at each row of ``local``, by Gaussian elimination. With each come its whitened
    outputs, as a combination of the outputs before any of these labels, and its log probability."""
    k, size, dtype = likelihood.outputs, len(local.mean), local.mean.dtype

    def step(state: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[Any, Any]:
        (mean, table), (key, place, counted) = state, row
        part = partial(jax.lax.dynamic_slice_in_dim, start_index=place * k, slice_size=k)
        site = Site.of(part(mean), part(part(table), axis=1))
        update = likelihood.update(key, site)
        lost = jnp.eye(k, dtype=dtype) - update.covariance
        whitened = einsum("jk,kw->jw", site.inverse, part(table)) * counted
        loading, mixing = whitened[:, :size], whitened[:, size:]
        mean += einsum("j,jv->v", update.mean, loading)
        table -= einsum("jv,jw->vw", loading, einsum("ij,jw->iw", lost, whitened))
        return (mean, table), (Label(site, update.mean, lost), mixing, update.log_chance * counted)

    table = jnp.hstack([local.covariance, jnp.eye(size, dtype=dtype)])
    return loops.scan(step, (local.mean, table), (keys, jnp.arange(len(keys)), counts))[1]


def _changes(labels: Label, moved: Float[Array, "labels targets k k"]) -> Moments:
    """What each label adds to the targets' moments."""
    return Moments(
        einsum("rtkj,rj->rtk", moved, labels.shift),
        -einsum("rtki,rij,rtlj->rtkl", moved, labels.lost, moved),
    )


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
        before = terms(likelihood, both, rough=True)[1:]  # on the proxies' own nodes
        return before, proxy_value(ours, theirs, correlation)[0]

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
