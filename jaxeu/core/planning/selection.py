"""Chooses a batch of inputs to label, one at a time, by their value."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxeu.core.base import checks
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.numerics import einsum
from jaxeu.core.beliefs.finite import futures as finite_futures
from jaxeu.core.beliefs.finite.model import FiniteModel
from jaxeu.core.beliefs.gp import futures as gp_futures
from jaxeu.core.beliefs.gp.mixture import GPMixture
from jaxeu.core.planning.mechanisms import MAX_PROBES, Draws, checked_budget, some

Belief = GPMixture | FiniteModel

FUTURES = 256


class Batch(NamedTuple):
    indices: Int[Array, " budget"]  # into the candidates, in the order chosen
    values: Float[Array, " budget"]  # what each is expected to add to the earlier ones, in nats


def choose(
    key: PRNGKeyArray,
    belief: Belief,
    candidates: Numbers,
    targets: Numbers,
    budget: int,
    *,
    weights: Numbers | None = None,
    replicates: int = FUTURES,
) -> Batch:
    """A greedy batch: each pick is worth most to the targets, given labels at the earlier picks.

    Those labels are unknown, so the value is averaged over them. That is exact for the first
    pick, for a single GP, and while a finite model's outcomes number at most ``replicates``;
    otherwise it takes that many samples. A candidate repeats only if a repeat is worth most.

    ``weights`` says how much each target matters; they are equal by default.

    >>> from jaxeu import GPMixture, kernels
    >>> model = GPMixture([kernels.SquaredExponential()], 0.04, latent="function")
    >>> choose(jax.random.key(0), model, [0, 0.1, 5, 9], [0, 5], 2, weights=[2, 1]).indices.tolist()
    [0, 2]
    """
    pool, aims, importance = checked_inputs(belief, candidates, targets, weights)
    count = checks.count(replicates, "replicates", least=1)
    budget = checked_budget(budget, MAX_PROBES)
    if isinstance(belief, GPMixture):
        gp_futures.check_size(belief, budget, len(pool) + len(aims))
    now = einsum("ct,t->c", belief.value(pool, aims).value, importance)
    return greedy(checks.key(key), belief, None, pool, aims, importance, now, budget, count)


def checked_inputs(
    belief: Belief, candidates: Numbers, targets: Numbers, weights: Numbers | None
) -> tuple[Any, Any, Any]:
    if not isinstance(belief, Belief):
        raise ValueError(
            f"belief must be a GPMixture or a FiniteModel, but is a {type(belief).__name__}; "
            "FiniteModel(probs[members, inputs, classes]) makes one from an ensemble"
        )
    aims = some(belief._queries(targets, "targets", beside=candidates), "targets")
    pool = some(belief._queries(candidates, "candidates", like=aims), "candidates")
    dtype = aims.dtype if isinstance(belief, GPMixture) else belief.likelihood.dtype
    return pool, aims, checks.weights(weights, len(aims), dtype)


@partial(jax.jit, static_argnums=(7, 8))
def greedy(
    key: PRNGKeyArray,
    belief: Belief,
    same: Draws | None,
    pool: Array,
    aims: Array,
    importance: Array,
    now: Float[Array, " candidates"],
    budget: int,
    count: int,
) -> Batch:
    """``choose``, on top of some draws. ``now`` is the value without those."""
    if not budget:
        return Batch(jnp.zeros(0, int), now[:0])
    same = same if same and same.budget else None
    belief, same, pool, aims, importance, now = jax.lax.stop_gradient(
        (belief, same, pool, aims, importance, now)
    )

    def draw(key: PRNGKeyArray) -> Array:
        return aims[:0] if same is None else same._sample(key, belief, aims)[0]

    for_start, for_steps = jax.random.split(key)
    futures: Any = gp_futures if isinstance(belief, GPMixture) else finite_futures
    start = futures.Futures.after(belief, for_start, draw, pool, aims, count, budget)
    eps = jnp.finfo(now.dtype).eps
    # A mixture's value is a difference of two terms; the others keep their relative accuracy.
    rounding = 8 * eps if futures is gp_futures and len(belief.weights) > 1 else 64 * eps**2

    def pick(state: tuple[Any, Array], step: Array) -> tuple[tuple[Any, Array], Batch]:
        ahead, times = state
        for_values, for_label = jax.random.split(jax.random.fold_in(for_steps, step))
        sampled = partial(ahead.values, for_values, importance)
        values = sampled() if same else jax.lax.cond(step == 0, lambda: now, sampled)
        tied = ~(values < values.max() - 8 * eps * abs(values.max()) - rounding)
        # A tie goes to a new place; or, if the draws have settled all, to one of use without them.
        best = jnp.where(tied, now / (1 + times) if same else -times, -jnp.inf).argmax()
        state = ahead.observe(for_label, step, best), times.at[best].add(1)
        return state, Batch(best, values[best])

    return jax.lax.scan(pick, (start, jnp.zeros_like(now)), jnp.arange(budget))[1]
