"""A finite model's expected epistemic term, summed exactly over every outcome.

Only the count of each (input, label) matters among independent draws, and pairs whose likelihoods
are proportional move the belief alike, so they count as one symbol.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxeu.core.base import checks
from jaxeu.core.base.numerics import einsum, log_or
from jaxeu.core.beliefs.finite.model import FiniteModel
from jaxeu.core.measures.decomposition import split_categorical
from jaxeu.core.planning.mechanisms import Draws

MAX_ENTRIES = 2**24  # outcomes × latents × targets × labels
IMPOSSIBLE = -1e30  # log 0, but a count of zero may multiply it


class Outcomes(NamedTuple):
    log_chances: Float[Array, "latents outcomes"]
    stages: Int[Array, " outcomes"]  # which point of the curve each belongs to


def after_draws(belief: FiniteModel, targets: Array, same: Draws, sizes: Sequence[int]) -> Any:
    """The term after each of ``sizes`` draws, or None if there are too many outcomes."""
    draws = _of_draws(belief, same, sizes, _room(belief, targets))
    if draws is None:
        return None
    return _expected(belief, targets, draws, draws.log_chances[:, :1] * 0, len(sizes))


def after_probes(belief: FiniteModel, targets: Array, probes: Array, same: Draws | None) -> Any:
    """The term after the draws and then 0, 1, ... of the probes, or None likewise."""
    latents, _, labels = belief.likelihood.shape
    room = _room(belief, targets) // sum(labels**k for k in range(len(probes) + 1))
    earlier = stage = jnp.zeros((latents, 1), belief.likelihood.dtype)
    if same is not None and same.budget:
        draws = _of_draws(belief, same, [same.budget], room)
        if draws is None:
            return None
        earlier = draws.log_chances
    if not room:
        return None
    stages = [stage]
    for each in log_or(belief._at(probes, "probes"), IMPOSSIBLE).swapaxes(0, 1):
        stages.append((stages[-1][..., None] + each[:, None]).reshape(latents, -1))
    numbers = np.repeat(np.arange(len(stages)), [each.shape[1] for each in stages])
    outcomes = Outcomes(jnp.concatenate(stages, 1), jnp.asarray(numbers))
    return _expected(belief, targets, outcomes, earlier, len(stages))


def _room(belief: FiniteModel, targets: Array) -> int:
    return MAX_ENTRIES // (belief.likelihood[:, 0].size * len(targets))


def _of_draws(belief: FiniteModel, same: Draws, sizes: Sequence[int], room: int) -> Outcomes | None:
    if same.weights is None:
        return None
    symbols = _symbols(belief, same)
    kinds = symbols.shape[1]
    if sum(math.comb(n + kinds - 1, n) for n in sizes) > min(room, MAX_ENTRIES // kinds):
        return None
    tables = [_counts(n, kinds) for n in sizes]
    counts = np.concatenate(tables)
    log_factorial = np.log(np.arange(max(sizes) + 1).clip(1)).cumsum()
    orders = log_factorial[counts.sum(1)] - log_factorial[counts].sum(1)
    dtype = belief.likelihood.dtype
    logs = einsum(
        "ls,os->lo", log_or(jnp.asarray(symbols, dtype), IMPOSSIBLE), counts.astype(dtype)
    )
    stages = np.repeat(np.arange(len(sizes)), list(map(len, tables)))
    return Outcomes(logs + orders.astype(dtype), jnp.asarray(stages))


def _symbols(belief: FiniteModel, same: Draws) -> Float[Any, "latents symbols"]:
    """The chance of each symbol in one draw. They can be merged only if they are concrete."""
    if any(map(checks.is_traced, (belief.likelihood, same.pool, same.weights))):
        chances = belief._at(same.pool, "pool") * same.weights[:, None]
        if len(same.pool) > (inputs := belief.likelihood.shape[1]):
            chances = jnp.zeros_like(belief.likelihood).at[:, same.pool.astype(int)].add(chances)
        return chances.reshape(len(chances), min(inputs, len(same.pool)) * chances.shape[2])
    table = np.asarray(belief.likelihood, np.float64)
    shares = np.bincount(same.pool.astype(int), same.weights, table.shape[1])
    pairs = (table * shares[:, None]).reshape(len(table), -1).T
    pairs = pairs[pairs.any(1)]
    directions = (pairs / pairs.sum(1, keepdims=True)).astype(belief.likelihood.dtype)
    kinds, kind = np.unique(directions, axis=0, return_inverse=True)
    merged = np.zeros(kinds.shape)
    np.add.at(merged, kind, pairs)
    return merged.T


def _counts(total: int, kinds: int) -> np.ndarray:
    """Every way to split ``total`` among ``kinds``, a row each."""
    if not total:
        return np.zeros((1, kinds), np.int32)
    levels, left = [], np.array([total], np.int32)
    for _ in range(kinds - 1):
        parent = np.repeat(np.arange(len(left), dtype=np.int32), left + 1)
        taken = (np.arange(len(parent)) - (np.cumsum(left + 1) - (left + 1))[parent]).astype("i4")
        levels.append((parent, taken))
        left = left[parent] - taken
    columns, row = [left], np.arange(len(left))
    for parent, taken in reversed(levels):
        columns.append(taken[row])
        row = parent[row]
    return np.array(columns).T


@partial(jax.jit, static_argnums=4)
def _expected(
    belief: FiniteModel, targets: Array, outcomes: Outcomes, earlier: Array, stages: int
) -> Float[Array, "stages targets"]:
    """Every one of ``outcomes``, joined with every one of ``earlier[latents, outcomes]``."""
    joint = belief._log_weights[:, None, None] + earlier[..., None] + outcomes.log_chances[:, None]
    probs = belief._at(targets, "targets")[:, None, None]
    terms = split_categorical(probs, jax.nn.softmax(joint, 0)[..., None]).epistemic
    chances = jnp.exp(joint).sum(0)[..., None]
    sums, totals = (
        jax.ops.segment_sum(a.sum(0), outcomes.stages, stages) for a in (chances * terms, chances)
    )
    return sums / totals
