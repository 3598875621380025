"""A greedy batch for a GP mixture of many components, by a closed form.

A pick's score is its value were the component known, averaged over equally weighted components.
That leaves out what a label says about the component, which ``choose`` integrates at a far
higher cost.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeu.core.beliefs.gp.mixture import GPMixture
from jaxeu.core.planning.selection import Batch

SHORTLIST = 768  # candidates whose covariances are held


def screen(
    belief: GPMixture,
    candidates: Float[np.ndarray, "c d"],
    targets: Float[np.ndarray, "t d"],
    importance: Float[np.ndarray, " t"],
    budget: int,
) -> Batch:
    """Of many candidates, it considers each target's best, and then the best for them all."""
    kept = np.arange(len(candidates))
    if len(kept) > SHORTLIST:
        values = np.asarray(_first_values(belief, candidates, targets))
        merit = importance @ values
        merit[values.argmax(1)] = np.inf
        kept = np.sort(np.argsort(-merit, kind="stable")[:SHORTLIST])
    picks, worth = _greedy(belief, candidates[kept], targets, importance, budget)
    return Batch(jnp.asarray(kept[picks]), worth)


def _values(covariance: Array, rows: Array, columns: Array) -> Array:
    """The information between labels of these variances: −½ log(1 − correlation²)."""
    shared = covariance * covariance / (rows[..., None] * columns[:, None])
    return -jnp.log1p(-jnp.minimum(shared, 1 - jnp.finfo(shared.dtype).eps)).mean(0) / 2


@jax.jit
def _first_values(belief: GPMixture, candidates: Array, targets: Array) -> Float[Array, "t c"]:
    aims, noise = belief._sites(targets), belief._noises(targets.dtype)[:, None]

    def block(candidates: Array) -> Array:
        pool = belief._sites(candidates)
        return _values(belief._covariance(aims, pool), aims.variance + noise, pool.variance + noise)

    return belief._in_blocks(block, candidates, len(targets))


@partial(jax.jit, static_argnums=4)
def _greedy(
    belief: GPMixture, candidates: Array, targets: Array, importance: Array, budget: int
) -> tuple[Array, Array]:
    count, sites = len(candidates), belief._sites(jnp.concatenate([candidates, targets]))

    def pick(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], tuple]:
        covariance, spread = state
        each = _values(covariance[..., count:], spread[:, :count], spread[:, count:])
        worth = (each * importance).sum(1)
        best = worth.argmax()
        pull = covariance[:, best] / jnp.sqrt(spread[:, best, None])
        covariance -= pull[:, :count, None] * pull[:, None]
        return (covariance, jnp.maximum(spread - pull * pull, noise)), (best, worth[best])

    noise = belief._noises(targets.dtype)[:, None]
    start = belief._covariance(sites.take(slice(count)), sites), sites.variance + noise
    return jax.lax.scan(pick, start, length=budget)[1]
