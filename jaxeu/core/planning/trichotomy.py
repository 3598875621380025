"""Uncertainty, split by what would remove it (Definition 2), at stated budgets."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxeu.core.base import checks
from jaxeu.core.base.checks import Numbers, per_query
from jaxeu.core.base.cholesky import trusted
from jaxeu.core.base.numerics import scored
from jaxeu.core.beliefs.finite import enumeration
from jaxeu.core.beliefs.finite import futures as finite_futures
from jaxeu.core.beliefs.finite.model import FiniteModel
from jaxeu.core.beliefs.gp import futures as gp_futures
from jaxeu.core.beliefs.gp.mixture import GPMixture
from jaxeu.core.measures.decomposition import Uncertainty
from jaxeu.core.planning.mechanisms import Draws, Probes
from jaxeu.core.planning.selection import FUTURES, Belief, checked_inputs, greedy

ROLLOUT_ENTRIES = 2**20  # held at once, over the replicates of a batch

PerTarget = Float[Array, " *targets"]


class Curve(NamedTuple):
    """The expected epistemic term against a budget."""

    budgets: Int[Array, " points"]
    epistemic: Float[Array, "points *targets"]
    error: Float[Array, "points *targets"]  # the standard error; zero where the sum is exact


class Errors(NamedTuple):
    sample_reducible: PerTarget
    mechanism_reducible: PerTarget
    remaining: PerTarget


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Trichotomy:
    """The first four fields are in nats, and sum to the total uncertainty."""

    aleatoric: PerTarget
    sample_reducible: PerTarget  # what the draws remove
    mechanism_reducible: PerTarget  # what the probes remove besides
    remaining: PerTarget
    error: Errors  # standard errors
    exchange_rate: PerTarget  # draws that are worth the target's best probe; inf if none are
    probes: Int[Array, " budget"]  # indices into the candidates
    same: Curve  # after draws
    different: Curve  # after probes alone
    both: Curve  # after all the draws, and then probes
    latent: str = field(metadata={"static": True})


def trichotomy(
    key: PRNGKeyArray,
    belief: Belief,
    targets: Numbers,
    same: Draws,
    different: Probes,
    *,
    replicates: int = 1024,
) -> Trichotomy:
    """More data, or different data? The uncertainty at each target, by what would remove it.

    With E0 the epistemic term now, E1 = min(E0, after the draws), and E2 = min(E1, after the
    probes alone, after both), the parts are E0 − E1, E1 − E2 and E2. The probes are one greedy
    batch for all the targets, so ``remaining`` is an upper bound.

    A finite model's outcomes are summed exactly if there are few enough. Otherwise each curve is
    a mean over at least ``replicates`` futures drawn from the belief.

    >>> from jaxeu.problems import two_region
    >>> split = trichotomy(jax.random.key(0), two_region(), 1, Draws([0], 1000), Probes([0, 1], 1))
    >>> print(f"{split.sample_reducible:.3f} {split.mechanism_reducible:.3f}", split.exchange_rate)
    0.000 0.693 inf
    """
    if not isinstance(same, Draws) or not isinstance(different, Probes):
        raise ValueError("give same=Draws(pool, budget) and different=Probes(candidates, budget)")
    count = checks.count(replicates, "replicates", least=2)
    pool, aims, importance = checked_inputs(belief, different.candidates, targets, None)
    if isinstance(belief, GPMixture):
        gp_futures.check_size(belief, same.budget + different.budget, len(pool) + len(aims))
    if same.weights is not None:
        same = Draws._build(**vars(same) | {"pool": belief._queries(same.pool, "pool", like=aims)})

    keys = jax.random.split(checks.key(key), 3)
    now, worth = belief.uncertainty(aims), belief.value(pool, aims).value
    value_now = (worth * importance).sum(1)
    batch = greedy(
        keys[0], belief, same, pool, aims, importance, value_now, different.budget, FUTURES
    )
    probes = jnp.asarray(pool)[batch.indices]

    by_draws, both = _curves(keys[1], belief, aims, same, probes, count)
    _, alone = _curves(keys[2], belief, aims, None, probes, count)
    split = _split(
        now, worth, batch.indices, by_draws, alone, both, getattr(belief, "latent", "hypothesis")
    )
    # Budgets and indices are integers, and have no axis of targets.
    return jax.tree.map(lambda a: a if a.dtype.kind == "i" else per_query(a, targets), split)


@partial(jax.jit, static_argnums=6)
def _split(
    now: Uncertainty,
    worth: Array,
    probes: Array,
    same: Curve,
    alone: Curve,
    both: Curve,
    latent: str,
) -> Trichotomy:
    after_draws = jnp.minimum(now.epistemic, same.epistemic[-1])
    ends = jnp.stack([after_draws, alone.epistemic[-1], both.epistemic[-1]])
    remaining = ends.min(0) + 0 * worth.sum()  # NaN if the probes were chosen blindly
    errors = [curve.error[-1] for curve in (same, alone, both)]
    last_error = jnp.choose(ends.argmin(0), errors, mode="clip")
    # As if independent, which overstates it: the two ends share their futures.
    between = jnp.where(remaining < after_draws, jnp.hypot(errors[0], last_error), 0)
    return Trichotomy(
        aleatoric=now.aleatoric,
        sample_reducible=now.epistemic - after_draws,
        mechanism_reducible=after_draws - remaining,
        remaining=remaining,
        error=Errors(errors[0], between, last_error),
        exchange_rate=_draws_to_reach(now.epistemic - worth.max(0), same),
        probes=probes,
        same=same,
        different=alone,
        both=both,
        latent=latent,
    )


def draw_budgets(most: int) -> tuple[int, ...]:
    """Where the curve against draws is evaluated: every count to 8, then three to a doubling."""
    spaced = (round(2 ** (k / 3)) for k in range(3 * most.bit_length()))
    return tuple(sorted({n for n in (*range(8), *spaced) if n < most} | {most}))


def _curves(
    key: PRNGKeyArray, belief: Belief, aims: Array, same: Draws | None, probes: Array, count: int
) -> tuple[Curve, Curve]:
    """Against the draws; and against the probes, after all the draws."""
    budgets = draw_budgets(same.budget if same else 0), tuple(range(len(probes) + 1))
    exact = [None, None]
    if isinstance(belief, FiniteModel):
        exact[1] = enumeration.after_probes(belief, aims, probes, same)
        exact[0] = enumeration.after_draws(belief, aims, same, budgets[0]) if same else exact[1]
    sampled: Any = exact
    if any(each is None for each in exact):
        sizes = jnp.array([*budgets[0], *(budgets[0][-1] + k for k in budgets[1])])
        moments = trusted(*_monte_carlo(key, belief, aims, same, probes, sizes, count))
        sampled = jnp.split(moments, [len(budgets[0])], 1)
    first, second = (
        Curve(jnp.array(points), *(estimate if known is None else (known, 0 * known)))
        for points, known, estimate in zip(budgets, exact, sampled, strict=True)
    )
    return first, second


@partial(jax.jit, static_argnums=6)
def _monte_carlo(
    key: PRNGKeyArray,
    belief: Any,
    aims: Array,
    same: Draws | None,
    probes: Array,
    sizes: Array,
    count: int,
) -> tuple[Float[Array, "2 sizes targets"], Array]:
    """The mean and its standard error, in batches; and how far rounding was magnified."""
    futures: Any = gp_futures if isinstance(belief, GPMixture) else finite_futures

    def one(key: PRNGKeyArray) -> tuple[Array, Array]:
        for_inputs, for_labels = jax.random.split(key)
        drawn, log_chance = same._sample(for_inputs, belief, aims) if same else (probes[:0], 0.0)
        x = jnp.concatenate([drawn, probes])
        terms, amplified = futures.rollout(belief, for_labels, x, aims, sizes)
        return scored(terms, log_chance), amplified

    if futures is gp_futures and same is None and len(belief.weights) == 1:  # nothing is random
        terms, amplified = one(key)
        return jnp.stack([terms, 0 * terms]), amplified

    rows = len(probes) + (same.budget if same else 0)
    most = ROLLOUT_ENTRIES // futures.footprint(belief, rows + 1, len(aims))
    width = int(np.clip(most, 1, min(128, count)))
    batches = -(-count // width)

    def add(state: tuple[Array, Array], batch: Array) -> tuple[tuple[Array, Array], Array]:
        mean, squares = state
        terms, amplified = jax.vmap(one)(jax.random.split(jax.random.fold_in(key, batch), width))
        mean = jnp.where(batch == 0, terms[0], mean)  # any start near the mean keeps the digits
        updated = mean + (terms - mean).mean(0) / (batch + 1).astype(mean.dtype)
        return (updated, squares + ((terms - mean) * (terms - updated)).sum(0)), amplified.max()

    zero = jnp.zeros((len(sizes), len(aims)), jax.eval_shape(belief.uncertainty, aims).total.dtype)
    (mean, squares), amplified = jax.lax.scan(add, (zero, zero), jnp.arange(batches))
    total = width * batches
    variance = jax.lax.stop_gradient(jnp.maximum(squares, 0)) / (total - 1)
    return jnp.stack([mean, jnp.sqrt(variance / total)]), amplified.max()


def _draws_to_reach(level: PerTarget, curve: Curve) -> PerTarget:
    """Where the curve first falls to ``level``, by linear interpolation."""
    above = curve.epistemic - level
    reached = above <= 16 * jnp.finfo(above.dtype).eps * curve.epistemic[0]
    point, each = reached.argmax(0), jnp.arange(len(level))
    last = jnp.maximum(point - 1, 0)
    drop = jnp.where(point > 0, above[last, each] - above[point, each], 1)
    share = jnp.minimum(above[last, each] / drop, 1)
    draws = curve.budgets[last] + share * (curve.budgets[point] - curve.budgets[last])
    # To miss the level by no more than sampling error is to reach it at the end.
    never = jnp.where(above[-1] < 3 * curve.error[-1], curve.budgets[-1], jnp.inf)
    return jnp.where(reached.any(0), draws, never) + 0 * above.sum(0)
