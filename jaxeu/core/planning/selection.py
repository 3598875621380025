"""``choose``: a batch of inputs to label, picked greedily by their value to the targets.

This is sequential Bayesian experimental design, with the expected predictive information gain as
its utility. It works with any belief's ``Lookahead``, and ``trichotomy`` picks its probes with it.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxeu.core.base import checks
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.control import control
from jaxeu.core.base.precision import in_beliefs_precision
from jaxeu.core.beliefs.protocol import Belief, Lookahead
from jaxeu.core.beliefs.simulation import lookahead, weighted_values
from jaxeu.core.planning.mechanisms import MAX_PROBES, Draws, checked_budget, draw_inputs

FUTURES = 256
MAX_FUTURES = 2**20
MAX_ENTRIES = 2**26  # in all the futures together


class Batch(NamedTuple):
    """What ``choose`` returns: ``indices`` into the candidates, in the order chosen; and
    ``values``, the nats that each is expected to add to the earlier ones."""

    indices: Int[Array, " budget"]
    values: Float[Array, " budget"]


class Choice(NamedTuple):
    """Checked inputs, and the candidates' worth before any further label."""

    candidates: Any
    targets: Any
    importance: Float[Array, " targets"]
    values: Float[Array, " candidates"]  # to the weighted targets


@in_beliefs_precision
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
    key, count = checks.key(key), checks.count(replicates, "replicates", least=1)
    budget, ahead = checked_budget(budget, MAX_PROBES), lookahead(belief, candidates, targets)
    choice, _ = pose(belief, ahead, candidates, targets, weights, budget, count)
    return greedy(key, ahead, None, choice, budget, count)


def pose(
    belief: Belief,
    ahead: Lookahead,
    candidates: Numbers,
    targets: Numbers,
    weights: Numbers | None,
    rows: int,
    count: int,
) -> tuple[Choice, Float[Array, " targets"]]:
    """The choice that ``count`` futures of ``rows`` labels face; and each target's best value."""
    columns = checks.some(ahead.inputs(targets, "targets", beside=candidates), "targets")
    pool = checks.some(ahead.inputs(candidates, "candidates", like=columns), "candidates")
    ahead.check_size(rows, len(pool), len(columns))
    most = min(MAX_FUTURES, MAX_ENTRIES // max(1, ahead.future_size(rows, len(columns))))
    if count > most:
        raise ValueError(
            f"{count:,} futures are too many for this belief, budget and targets; "
            f"use replicates={most:,} or fewer, or fewer targets"
        )
    importance = checks.weights(weights, len(columns))
    values, best = weighted_values(belief, pool, columns, importance)
    return Choice(pool, columns, importance.astype(values.dtype), values), best


def greedy(
    key: PRNGKeyArray, ahead: Lookahead, same: Draws | None, choice: Choice, budget: int, count: int
) -> Batch:
    """``choose``, on top of some draws."""
    if not budget:
        return Batch(jnp.zeros(0, int), choice.values[:0])
    same = same if same and same.budget else None
    if not ahead.traceable:
        return Batch(*map(jnp.asarray, _greedy(key, ahead, same, choice, budget, count)))
    return _compiled_greedy(key, *jax.lax.stop_gradient((ahead, same, choice)), budget, count)


def _greedy(
    key: PRNGKeyArray, ahead: Lookahead, same: Draws | None, choice: Choice, budget: int, count: int
) -> Batch:
    (candidates, targets, importance, now), (scan, cond, _) = choice, control(ahead.traceable)

    def draw(key: PRNGKeyArray) -> Array:
        return targets[:0] if same is None else draw_inputs(key, same, ahead, targets)[0]

    for_start, for_steps = jax.random.split(key)
    start = ahead.futures(for_start, draw, candidates, targets, count, budget)
    eps = jnp.finfo(now.dtype).eps

    def pick(state: tuple[Any, Array], step: Array) -> tuple[tuple[Any, Array], Batch]:
        futures, times = state
        for_values, for_label = jax.random.split(jax.random.fold_in(for_steps, step))
        sampled = partial(futures.values, for_values, importance)
        values = sampled() if same else cond(step == 0, lambda: now, sampled)
        tied = ~(values < values.max() - 8 * eps * abs(values.max()) - ahead.rounding(eps))
        # A tie goes to a new place; or, if the draws have settled all, to one of use without them.
        best = jnp.where(tied, now / (1 + times) if same else -times, -jnp.inf).argmax()
        state = futures.observe(for_label, step, best), times.at[best].add(1)
        return state, Batch(best, values[best])

    return scan(pick, (start, jnp.zeros_like(now)), jnp.arange(budget))[1]


_compiled_greedy = jax.jit(_greedy, static_argnums=(4, 5))
