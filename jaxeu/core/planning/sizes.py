"""Brings a choice to the size at which it is worked on.

Padding makes it larger, so that a loop whose pool shrinks seldom compiles. A shortlist makes it
smaller, for a belief whose futures can hold only so many inputs.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxeu.core.base.buckets import on_host, pool_bucket, resized
from jaxeu.core.base.numerics import systematic_resample
from jaxeu.core.beliefs.protocol import Lookahead
from jaxeu.core.beliefs.simulation import WeightedValues
from jaxeu.core.planning.rules import Rules


class Choice(NamedTuple):
    """Checked inputs, and the rules for picking among them."""

    candidates: Any  # and after them the pending inputs
    targets: Any
    importance: Float[Any, " targets"]
    rules: Rules


def held(
    ahead: Lookahead, rules: Rules, draws: int, budget: int, candidates: int, targets: int
) -> tuple[int, int]:
    """How many of the candidates and targets the futures hold. Each may take half of the room, and
    what the other leaves; but there must be a candidate for each pick, pending ones included."""
    picks = rules.pending + budget
    if rules.shortlist is not None:
        candidates = min(candidates, max(rules.pending + rules.shortlist, picks))
    if ahead.capacity is None or (room := ahead.capacity - draws - picks) >= candidates + targets:
        return candidates, targets
    kept = min(candidates, max(room - min(targets, room // 2), picks, 1))
    return kept, min(targets, max(room - kept, 1))


def padded(ahead: Lookahead, choice: Choice, budget: int, count: int) -> tuple[Lookahead, Choice]:
    """With copies of the last candidate that cannot be picked, and of the last target that have no
    weight. The real candidates keep their positions."""
    waiting, targets = choice.rules.pending, len(choice.targets)
    pool = len(choice.candidates) - waiting

    def fitted(pool: int, targets: int) -> tuple[int, int]:
        return held(ahead, choice.rules, 0, budget, pool + waiting, targets)

    # Padding must not take the room of real inputs.
    length, width = pool_bucket(pool), pool_bucket(targets)
    if fitted(length, width) not in ((length + waiting, width), fitted(pool, targets)):
        width = targets
    if fitted(length, width) not in ((length + waiting, width), fitted(pool, targets)):
        length = pool
    if not on_host(choice) or (wider := ahead.padded(pool + waiting, targets, count)) is None:
        return ahead, choice
    rows = np.r_[resized(np.arange(pool), length), pool + np.arange(waiting)]
    return wider, Choice(
        np.asarray(choice.candidates)[rows],
        resized(choice.targets, width),
        resized(choice.importance, width, zeros=True),
        choice.rules.take(rows, real=np.arange(len(rows)) < pool),
    )


def shortlisted(
    key: PRNGKeyArray, choice: Choice, values: WeightedValues, candidates: int, targets: int
) -> tuple[Choice, Int[Array, " candidates"]]:
    """With so many candidates, and so many targets, sampled by weight. Then the positions that
    those candidates had.

    The candidates that are best on average crowd together, so each target's own best comes first.
    """
    rules, kept = choice.rules, jnp.arange(len(choice.candidates))
    if candidates < len(kept):
        pool = len(kept) - rules.pending
        merit = values.total / rules.costs
        assert values.favoured is not None
        merit += values.favoured * jnp.ptp(merit)
        merit = jnp.where(rules.allowed(jnp.zeros_like(merit)), merit, -jnp.inf)
        best = jax.lax.top_k(merit[:pool], candidates - rules.pending)[1]
        kept = jnp.concatenate([best.sort(), kept[pool:]])
        choice = choice._replace(candidates=choice.candidates[kept], rules=rules.take(kept))
    if targets < len(choice.targets):
        sample = systematic_resample(key, choice.importance, targets)
        equal = jnp.full(targets, 1 / targets, choice.importance.dtype)
        choice = choice._replace(targets=choice.targets[sample], importance=equal)
    return choice, kept
