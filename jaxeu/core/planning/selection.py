"""``choose``: a batch of inputs to label, picked greedily by their value to the targets.

This is sequential Bayesian experimental design, with the expected predictive information gain as
its utility. It works with any belief's ``Lookahead``, and ``trichotomy`` picks its probes with it.
"""

import warnings
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxeu.core.base import checks
from jaxeu.core.base.buckets import on_host
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.compilation import jit
from jaxeu.core.base.control import control
from jaxeu.core.base.precision import in_beliefs_precision
from jaxeu.core.base.printing import labelled_fields
from jaxeu.core.beliefs.protocol import Belief, Lookahead
from jaxeu.core.beliefs.simulation import WeightedValues, weighted_values
from jaxeu.core.planning.mechanisms import MAX_PROBES, Draws, checked_budget, draw_inputs
from jaxeu.core.planning.rules import MAX_PENDING, Rules
from jaxeu.core.planning.several import joint_lookahead
from jaxeu.core.planning.sizes import Choice, held, padded, shortlisted

FUTURES = 256
MAX_FUTURES = 2**20
MAX_ENTRIES = 2**26  # in all the futures together


class Batch(NamedTuple):
    """The inputs that ``choose`` picked, as a named tuple.

    Attributes:
        indices: the picks' positions among the candidates, ``[budget]``, in the order chosen.
        values: the expected fall in the targets' weighted mean epistemic term from each pick,
            given the earlier ones: ``[budget]``, in nats.

    Example::

        indices, values = eu.choose(key, belief, candidates, targets, budget=10)
    """

    indices: Int[Array, " budget"]
    values: Float[Array, " budget"]

    def __repr__(self) -> str:
        return labelled_fields(self, "values in nats")


@in_beliefs_precision
def choose(
    key: PRNGKeyArray,
    belief: Belief | list[Belief],
    candidates: Numbers,
    targets: Numbers,
    budget: int,
    *,
    weights: Numbers | None = None,
    replicates: int = FUTURES,
    repeats: bool | None = None,
    costs: Numbers | None = None,
    pending: Numbers | None = None,
    shortlist: int | None = None,
) -> Batch:
    """Choose a batch of inputs to label, so as to reduce epistemic uncertainty at the targets.

    This is greedy Bayesian experimental design. Each pick has the highest ``value`` to the targets
    (usually the expected predictive information gain; Bickford Smith et al., 2023), given labels at
    the earlier picks. Those labels are unknown, so the value is averaged over them. The average is
    exact for the first pick, for a single GP, and while a finite model's outcomes number at most
    ``replicates``; otherwise it is sampled. A ``GLM`` picks by a Gaussian approximation, and
    samples labels only to value its picks.

    Once an ``Ensemble``'s members have nothing left to tell apart, it warns, and picks candidates
    that are valuable alone and unlike the earlier picks.

    Args:
        key: a random key, for the simulated labels.
        belief: one belief; or a list of beliefs on the same inputs, none an ``Ensemble``, for
            responses that each run measures together. A run's value is then the mean over them.
        candidates: the inputs that could be labelled, ``[candidates, ...]``.
        targets: the inputs at which predictions are needed, ``[targets, ...]``.
        budget: the number of picks, at most 256.
        weights: how much each target matters, ``[targets]``; equal by default.
        replicates: the number of simulated sets of labels.
        repeats: if true, a candidate repeats when that is worth most. If false, none is picked
            twice, nor one that is pending. By default a ``GLM`` or an ``Ensemble`` repeats none
            until all are picked or pending, since a second label of a pool's row says nothing new.
            Any other belief may repeat, and so may a GP from ``fit_gp``.
        costs: positive numbers, ``[candidates]``. Picks then go by value for cost; ``budget`` is
            still the number of picks, and ``values`` are still nats.
        pending: up to 4,096 inputs whose labels are on their way, which count as earlier picks.
            They are inputs, not positions, and need not be among the candidates.
        shortlist: to save time, pick among only so many candidates, or ``budget`` if that is more:
            each target's best, and then those that are best on average. By default there is no
            shortlist, unless the belief cannot hold them all.

    Returns:
        A ``Batch`` of the picks' ``indices`` among the candidates, and their ``values`` in nats.

    Raises:
        ValueError: if ``repeats=False`` leaves fewer candidates than the budget, or the problem is
            too large for the belief or for ``replicates``.

    >>> from jaxeu import GPMixture, kernels
    >>> model = GPMixture([kernels.SquaredExponential()], 0.04, latent="function")
    >>> choose(jax.random.key(0), model, [0, 0.1, 5, 9], [0, 5], 2, weights=[2, 1]).indices.tolist()
    [0, 2]
    """
    key, count = checks.key(key), checks.count(replicates, "replicates", least=1)
    budget = checked_budget(budget, MAX_PROBES)
    ahead = joint_lookahead(belief, candidates, targets)
    choice = checked_choice(
        ahead, candidates, targets, budget, repeats, weights, costs, pending, shortlist
    )
    ahead, choice = padded(ahead, choice, budget, count)
    values = first_values(belief, ahead, choice, 0, budget, count)
    batch, spent = greedy(key, ahead, None, choice, values, budget, count)
    if not checks.is_traced(spent) and np.any(spent):
        warnings.warn(
            f"from pick {np.argmax(spent) + 1} of {budget} the members have nothing left to tell "
            "apart, so the picks go by their value alone and their unlikeness to earlier ones; "
            "to go by joint value, use more members or a smaller batch",
            stacklevel=3,
        )
    return _revalued(key, ahead, choice, batch, count) if budget else batch


def checked_choice(
    ahead: Lookahead,
    candidates: Numbers,
    targets: Numbers,
    budget: int,
    repeats: bool | None,
    weights: Numbers | None = None,
    costs: Numbers | None = None,
    pending: Numbers | None = None,
    shortlist: int | None = None,
) -> Choice:
    columns = checks.some(ahead.inputs(targets, "targets", beside=candidates), "targets")
    pool = checks.some(ahead.inputs(candidates, "candidates", like=columns), "candidates")
    waiting = 0
    if pending is not None and checks.array(pending, "pending").size:
        awaited = ahead.inputs(pending, "pending", like=pool)
        if (waiting := len(awaited)) > MAX_PENDING:
            raise ValueError(f"{waiting:,} inputs are pending, but the limit is {MAX_PENDING:,}")
        xp: Any = jnp if checks.is_traced(pool) or checks.is_traced(awaited) else np
        pool = xp.concatenate([pool, awaited])
    rules = Rules(ahead, pool, budget, repeats, waiting, costs, shortlist)
    return Choice(pool, columns, checks.weights(weights, len(columns)), rules)


def first_values(
    belief: Any, ahead: Lookahead, choice: Choice, draws: int, budget: int, count: int
) -> WeightedValues:
    """The values before any new label. It refuses a choice too large for ``count`` futures."""
    rules, offered = choice.rules, len(choice.candidates)
    picks = rules.pending + budget
    candidates, targets = held(ahead, rules, draws, budget, offered, len(choice.targets))
    ahead.check_size(draws + picks, candidates, targets)
    most = min(MAX_FUTURES, MAX_ENTRIES // max(1, ahead.future_size(draws + picks, targets)))
    if count > most:
        raise ValueError(
            f"{count:,} futures are too many for this belief, budget and targets; "
            f"use replicates={most:,} or fewer, or fewer targets"
        )
    costs = None
    if candidates < offered:
        costs = jnp.where(rules.allowed(jnp.zeros(offered)), rules.costs, jnp.inf)
    return weighted_values(
        ahead.prices(belief), choice.candidates, choice.targets, choice.importance, costs
    )


def inputs_at(choice: Choice, indices: Any) -> Any:
    xp: Any = np if on_host(choice, indices) else jnp  # NumPy compiles nothing
    return xp.asarray(choice.candidates)[xp.asarray(indices)]


def _revalued(
    key: PRNGKeyArray, ahead: Lookahead, choice: Choice, batch: Batch, count: int
) -> Batch:
    """With the values that the belief gives its picks, if those differ from what they went by."""
    waiting = choice.rules.pending
    xp: Any = np if on_host(choice, batch) else jnp
    offered = len(choice.candidates)
    awaited = np.arange(offered - waiting, offered)
    x = inputs_at(choice, xp.concatenate([awaited, xp.asarray(batch.indices)]))
    values = ahead.batch_values(key, x, choice.targets, choice.importance, count)
    if values is None:
        return batch
    values = jax.lax.stop_gradient(values[waiting:]).astype(batch.values.dtype)
    return batch._replace(values=checks.tainted(values, batch.values))


def greedy(
    key: PRNGKeyArray,
    ahead: Lookahead,
    same: Draws | None,
    choice: Choice,
    first: WeightedValues,
    budget: int,
    count: int,
) -> tuple[Batch, Bool[Array, " budget"]]:
    """``choose``, on top of some draws; and which picks went by the belief's fallback."""
    if not budget:
        return Batch(jnp.zeros(0, int), first.total[:0]), jnp.zeros(0, bool)
    choice = choice._replace(importance=choice.importance.astype(first.total.dtype))
    given = ahead, same if same and same.budget else None, choice, first
    if not ahead.traceable:
        return jax.tree.map(jnp.asarray, _greedy(key, *given, budget, count))
    return _compiled_greedy(key, *jax.lax.stop_gradient(given), budget, count)


def _greedy(
    key: PRNGKeyArray,
    ahead: Lookahead,
    same: Draws | None,
    choice: Choice,
    first: WeightedValues,
    budget: int,
    count: int,
) -> tuple[Batch, Array]:
    (scan, cond, _), waiting = control(ahead.traceable), choice.rules.pending
    draws = same.budget if same else 0
    sizes = held(ahead, choice.rules, draws, budget, len(choice.candidates), len(choice.targets))
    choice, kept = shortlisted(jax.random.fold_in(key, 2), choice, first, *sizes)
    (candidates, targets, importance, rules), now = choice, first.total[kept]
    eps = jnp.finfo(now.dtype).eps

    def draw(key: PRNGKeyArray) -> Array:
        return targets[:0] if same is None else draw_inputs(key, same, ahead, targets)[0]

    for_start, for_steps = jax.random.split(key)
    start = ahead.futures(for_start, draw, candidates, targets, count, waiting + budget)

    def keys(step: Array) -> Array:
        return jax.random.split(jax.random.fold_in(for_steps, step))

    def await_label(futures: Any, step: Array) -> tuple[Any, None]:
        return futures.observe(keys(step)[1], step, len(candidates) - waiting + step), None

    def pick(state: tuple[Any, Array, Array], step: Array) -> tuple[Any, tuple[Batch, Array]]:
        (futures, times, spent), (for_values, for_label) = state, keys(step)
        allowed = rules.allowed(times)
        costs = jnp.where(allowed, rules.costs, jnp.inf).astype(now.dtype)
        sampled = partial(ahead.shortlist, futures, for_values, importance, costs)
        values, listed = sampled() if same else cond(step == 0, lambda: (now, allowed), sampled)
        on_offer = jnp.where(listed & allowed, values, -jnp.inf).max()
        exhausted, instead = ahead.fallback(futures, for_values, importance, now, on_offer)
        spent |= exhausted
        scores, running = jnp.where(spent, instead, values), allowed & (listed | spent)
        # A harmful label is no better for being dear.
        scores = jnp.where(running, jnp.where(scores > 0, scores / costs, scores), -jnp.inf)
        least = scores.max() - 8 * eps * abs(scores.max()) - ahead.rounding(eps) / costs
        # A tie goes to a new, cheap place; or, if the draws have settled all, to one of use alone.
        preference = now / (1 + times) if same else -(1 + times) * costs
        best = jnp.where(running & ~(scores < least), preference, -jnp.inf).argmax()
        state = futures.observe(for_label, step, best), times.at[best].add(1), spent
        return state, (Batch(best, jnp.where(allowed[best], values[best], jnp.nan)), spent)

    if waiting:
        start, _ = scan(await_label, start, jnp.arange(waiting))
    state = start, jnp.zeros_like(now), jnp.zeros((), bool)
    batch, spent = scan(pick, state, waiting + jnp.arange(budget))[1]
    values = checks.tainted(batch.values, rules.costs.max())
    return Batch(kept[batch.indices].astype(batch.indices.dtype), values), spent


_compiled_greedy = jit(_greedy, static_argnums=(5, 6))
