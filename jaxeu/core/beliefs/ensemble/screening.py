"""Candidates' values over many futures, by importance sampling and successive halving.

A value is the mean, over futures, targets and the target's label, of how far that label would move
the prediction at the candidate: a KL divergence. How far it moves the members' weights bounds that
for every candidate, so samples are drawn in proportion to it. All the candidates see a few samples,
and ever fewer see ever more.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxeu.core.base import block_size, loops
from jaxeu.core.base.batching import in_slices
from jaxeu.core.base.numerics import divergence, einsum, weighted_sum
from jaxeu.core.beliefs.ensemble.normal import after_labels, levels
from jaxeu.core.beliefs.finite.futures import Futures
from jaxeu.core.measures.even_nodes import ORDER
from jaxeu.core.measures.laws import Normal
from jaxeu.core.measures.pair_quadrature import PAGE, sum_over_pages
from jaxeu.core.measures.value import TABLES

BLOCK = 256  # samples that are held at once
ROUNDS = (2**31, 2), (128, 12), (16, 48)  # the most candidates in each, and its blocks of samples


class Samples(NamedTuple):
    future: Int[Array, " samples"]
    target: Int[Array, " samples"]
    label: Int[Array, " samples"]  # zero for normal members, whose labels are drawn later
    share: Float[Array, " samples"]


def cheaper_than_summing(candidates: int, outcomes: int) -> bool:
    """``outcomes`` are the futures × the targets × their labels."""
    sampled = sum(min(most, candidates) * blocks * BLOCK for most, blocks in ROUNDS)
    return 2 * sampled < candidates * outcomes


def screen(
    key: PRNGKeyArray, futures: Futures, importance: Array, costs: Array
) -> tuple[Float[Array, " candidates"], Bool[Array, " candidates"]]:
    """Every candidate's value, and which reached the last round, where the values are finest."""
    chances, bounds = label_terms(futures)
    mass = futures.chances[:, None, None] * importance[:, None]
    values, kept = jnp.zeros_like(costs), jnp.arange(len(costs))
    sizes = [min(most, len(costs)) for most, _ in ROUNDS]
    for turn, (size, (_, blocks)) in enumerate(zip(sizes, ROUNDS, strict=True)):
        if size in sizes[turn + 1 :]:  # the next round takes them all
            continue
        laws = futures.candidates
        if size < len(kept):
            worth = jnp.where(costs < jnp.inf, values / costs, -1)
            kept = kept[jax.lax.top_k(worth[kept], size)[1]]
            laws = _take(laws, kept)
        for_samples, for_labels = jax.random.split(jax.random.fold_in(key, turn))
        samples = _sample(for_samples, mass * chances, mass * bounds, blocks * BLOCK)
        values = values.at[kept].set(_estimate(for_labels, futures, laws, samples))
    return values, jnp.zeros(len(costs), bool).at[kept].set(True)


def label_terms(futures: Futures) -> tuple[Array, Float[Array, "futures targets labels"]]:
    """The chance of each label at each target, and its share of the epistemic term there.

    Normal members have one label for all, and an upper bound on the term: that of a normal law
    with the mixture's variance.
    """
    law: Any = futures.targets

    def mean(x: Array) -> Array:
        return einsum("fm,m...->f...", futures.weights, x)

    if isinstance(law, Normal):
        scale = law.std.mean(0)
        gap, std = (law.mean - law.mean.mean(0)) / scale, law.std / scale
        variance = mean(std**2) + jnp.maximum(mean(gap**2) - mean(gap) ** 2, 0)
        terms = jnp.maximum(jnp.log(variance) / 2 - mean(jnp.log(std)), 0)[..., None]
        return jnp.ones_like(terms), terms
    # Divergences from any one centre will do, which makes every future's a matrix product.
    chances, centre = mean(law), law.mean(0)
    return chances, jnp.maximum(mean(divergence(law, centre)) - divergence(chances, centre), 0)


def stratified_resample(key: PRNGKeyArray, chances: Float[Array, " n"], count: int) -> Array:
    """As ``systematic_resample``, but each index has its own offset, so that futures which are
    alike do not all get the same label."""
    ends, strata = jnp.cumsum(chances), jnp.arange(count, dtype=chances.dtype)
    return jnp.searchsorted(ends, (strata + levels(key, strata)) / count * ends[-1])


def _take(laws: Any, which: Array) -> Any:
    return jax.tree.map(lambda leaf: leaf[:, which], laws)


def _sample(key: PRNGKeyArray, chances: Array, proposal: Array, count: int) -> Samples:
    drawn = stratified_resample(key, proposal.ravel(), count)
    future, target, label = where = jnp.unravel_index(drawn, proposal.shape)
    share = chances[where] / proposal[where] * proposal.sum() / count
    return Samples(future, target, label, jnp.where(proposal[where] == 0, 0, share))


def _estimate(key: PRNGKeyArray, futures: Futures, laws: Any, samples: Samples) -> Array:
    targets: Any = futures.targets

    def add_block(total: Array, block: tuple[PRNGKeyArray, Samples]) -> tuple[Array, None]:
        key, some = block
        before = futures.weights[some.future]
        if isinstance(targets, Normal):
            after = after_labels(
                key, before, targets.mean.T[some.target], targets.std.T[some.target]
            )
        else:
            joint = before * targets[:, some.target, some.label].T
            after = joint / jnp.maximum(joint.sum(1, keepdims=True), jnp.finfo(joint.dtype).tiny)
        return total + _divergences(after, before, some.share, laws), None

    blocks = jax.tree.map(lambda a: a.reshape(-1, BLOCK), samples)
    zero = jnp.zeros(jax.tree.leaves(laws)[0].shape[1], futures.weights.dtype)
    return loops.scan(add_block, zero, (jax.random.split(key, len(blocks.share)), blocks))[0]


def _divergences(after: Array, before: Array, share: Array, laws: Any) -> Array:
    """At each candidate, Σ share × KL(the prediction after ‖ the prediction before)."""

    def of_classes(probs: Float[Array, "members candidates labels"]) -> Array:
        flat = probs.reshape(len(probs), -1)
        terms = divergence(einsum("sm,mx->sx", after, flat), einsum("sm,mx->sx", before, flat))
        return weighted_sum(share, terms).reshape(probs.shape[1:]).sum(1)

    def of_normals(law: Normal) -> Array:
        return sum_over_pages(of_classes, law.mean, law.std, jnp.zeros_like(law.std[0]))

    normal = isinstance(laws, Normal)
    most = block_size.entries(TABLES) // (BLOCK * (PAGE * ORDER if normal else laws.shape[2]))
    return in_slices(of_normals if normal else of_classes, laws, most, 1)
