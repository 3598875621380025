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
from jaxeu.core.base.compilation import jit
from jaxeu.core.base.numerics import einsum, log_or
from jaxeu.core.beliefs.finite.table import Hypotheses
from jaxeu.core.measures.decomposition import split_categorical

MAX_ENTRIES = 2**24  # outcomes × latents × targets × labels
IMPOSSIBLE = -1e30  # log 0, but a count of zero may multiply it


class Pool(NamedTuple):
    inputs: Any
    weights: Any  # None if the draws come from a sampler, whose outcomes cannot be listed


class Outcomes(NamedTuple):
    log_chances: Float[Array, "latents outcomes"]
    stages: Int[Array, " outcomes"]  # which point of the curve each belongs to


def after_draws(table: Hypotheses, targets: Array, pool: Pool, sizes: Sequence[int]) -> Any:
    """The term after each of ``sizes`` draws, or None if there are too many outcomes."""
    draws = _of_draws(table, pool, sizes, _room(table, targets))
    if draws is None:
        return None
    return _expected(table, targets, draws, draws.log_chances[:, :1] * 0, len(sizes))


def after_probes(table: Hypotheses, targets: Array, probes: Array, pool: Pool, budget: int) -> Any:
    """The term after ``budget`` draws and then 0, 1, ... of the probes, or None likewise."""
    latents, _, labels = table.likelihood.shape
    room = _room(table, targets) // sum(labels**k for k in range(len(probes) + 1))
    earlier = stage = jnp.zeros((latents, 1), table.likelihood.dtype)
    if budget:
        draws = _of_draws(table, pool, [budget], room)
        if draws is None:
            return None
        earlier = draws.log_chances
    if not room:
        return None
    stages = [stage]
    for each in log_or(table.at(probes, "probes"), IMPOSSIBLE).swapaxes(0, 1):
        stages.append((stages[-1][..., None] + each[:, None]).reshape(latents, -1))
    numbers = np.repeat(np.arange(len(stages)), [each.shape[1] for each in stages])
    outcomes = Outcomes(jnp.concatenate(stages, 1), jnp.asarray(numbers))
    return _expected(table, targets, outcomes, earlier, len(stages))


def _room(table: Hypotheses, targets: Array) -> int:
    return MAX_ENTRIES // (table.likelihood[:, 0].size * len(targets))


def _of_draws(table: Hypotheses, pool: Pool, sizes: Sequence[int], room: int) -> Outcomes | None:
    # Merging the symbols copies the table several times, which a large one does not repay.
    if pool.weights is None or not room or table.likelihood.size > MAX_ENTRIES:
        return None
    symbols = _symbols(table, pool)
    kinds = symbols.shape[1]
    if sum(math.comb(n + kinds - 1, n) for n in sizes) > min(room, MAX_ENTRIES // kinds):
        return None
    tables = [_counts(n, kinds) for n in sizes]
    counts = np.concatenate(tables)
    log_factorial = np.log(np.arange(max(sizes) + 1).clip(1)).cumsum()
    orders = log_factorial[counts.sum(1)] - log_factorial[counts].sum(1)
    dtype = table.likelihood.dtype
    logs = einsum(
        "ls,os->lo", log_or(jnp.asarray(symbols, dtype), IMPOSSIBLE), counts.astype(dtype)
    )
    stages = np.repeat(np.arange(len(sizes)), list(map(len, tables)))
    return Outcomes(logs + orders.astype(dtype), jnp.asarray(stages))


def _symbols(table: Hypotheses, pool: Pool) -> Float[Any, "latents symbols"]:
    """The chance of each symbol in one draw. They can be merged only if they are concrete."""
    if any(map(checks.is_traced, (table.likelihood, pool.inputs, pool.weights))):
        chances = table.at(pool.inputs, "pool") * pool.weights[:, None]
        if len(pool.inputs) > (inputs := table.likelihood.shape[1]):
            chances = jnp.zeros_like(table.likelihood).at[:, pool.inputs.astype(int)].add(chances)
        return chances.reshape(len(chances), min(inputs, len(pool.inputs)) * chances.shape[2])
    chances = np.asarray(table.likelihood, np.float64)
    shares = np.bincount(pool.inputs.astype(int), pool.weights, chances.shape[1])
    pairs = (chances * shares[:, None]).reshape(len(chances), -1).T
    pairs = pairs[pairs.any(1)]
    directions = (pairs / pairs.sum(1, keepdims=True)).astype(table.likelihood.dtype)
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


@partial(jit, static_argnums=4)
def _expected(
    table: Hypotheses, targets: Array, outcomes: Outcomes, earlier: Array, stages: int
) -> Float[Array, "stages targets"]:
    """Every one of ``outcomes``, joined with every one of ``earlier[latents, outcomes]``."""
    joint = table.log_weights[:, None, None] + earlier[..., None] + outcomes.log_chances[:, None]
    probs = table.at(targets, "targets")[:, None, None]
    terms = split_categorical(probs, jax.nn.softmax(joint, 0)[..., None]).epistemic
    chances = jnp.exp(joint).sum(0)[..., None]
    sums, totals = (
        jax.ops.segment_sum(a.sum(0), outcomes.stages, stages) for a in (chances * terms, chances)
    )
    return sums / totals
