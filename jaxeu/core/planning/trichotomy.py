"""``trichotomy``: uncertainty, split by what would remove it (Young, 2026, Definition 2).

The paper takes limits; here the budgets are stated. The expected epistemic term after each kind
of data is a preposterior mean, summed exactly where a belief can, and otherwise by Monte Carlo.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxeu.core.base import checks
from jaxeu.core.base.checks import Numbers, per_query
from jaxeu.core.base.compilation import jit
from jaxeu.core.base.precision import in_beliefs_precision
from jaxeu.core.base.printing import labelled_fields
from jaxeu.core.base.progress import steps
from jaxeu.core.base.pytree import replaced
from jaxeu.core.beliefs.protocol import Belief, Lookahead
from jaxeu.core.beliefs.simulation import lookahead
from jaxeu.core.measures.decomposition import Uncertainty
from jaxeu.core.planning.description import describe
from jaxeu.core.planning.hindcast import Correction, corrected, measure_correction
from jaxeu.core.planning.mechanisms import Draws, Probes
from jaxeu.core.planning.preposterior import Estimate, mean_over_futures
from jaxeu.core.planning.selection import FUTURES, checked_choice, first_values, greedy, inputs_at
from jaxeu.core.planning.shuffle import artefact, check_artefact

ROUNDING = 1e-3  # of a probe's value, which is a small difference of sums in float32

PerTarget = Float[Array, " *targets"]


class Curve(NamedTuple):
    """The expected epistemic term against a budget."""

    budgets: Int[Array, " points"]
    epistemic: Float[Array, "points *targets"]
    error: Float[Array, "points *targets"]  # the standard error; zero where the sum is exact

    def __repr__(self) -> str:
        return labelled_fields(self)


class Reducible(NamedTuple):
    """The epistemic term's three parts, or their standard errors."""

    sample_reducible: PerTarget
    mechanism_reducible: PerTarget
    remaining: PerTarget

    def __repr__(self) -> str:
        return labelled_fields(self, "nats")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Trichotomy:
    """The uncertainty at each target, split by what would remove it. ``trichotomy`` returns it.

    The first four fields are ``[targets]``, in nats, and sum to the predictive entropy. Printing
    the result explains them, and ``plot_trichotomy`` draws it.

    Attributes:
        aleatoric: the noise in the label, given the latent.
        sample_reducible: the part of the epistemic term that the draws are expected to remove.
        mechanism_reducible: the part that the probes are expected to remove besides.
        remaining: the part that is left after both.
        error: the standard errors of the last three, as fields of the same names, given the chosen
            probes. They are zero where the expectation is exact.
        exchange_rate: the number of draws that are worth as much as the target's best probe,
            ``[targets]``. It is infinite if no number within the budget is.
        probes: the chosen probes' positions among the candidates, ``[budget]``.
        same: the expected epistemic term against the number of draws. It has ``budgets``,
            ``[points]``, and ``epistemic`` and its standard ``error``, each ``[points, targets]``.
        different: the same curve against the number of probes, with no draws.
        both: the same curve against the number of probes, after all the draws.
        latent: the name of the unknown that the epistemic term is about.

    Example::

        split = eu.trichotomy(key, belief, targets, eu.Draws(pool, 200), eu.Probes(targets, 5))
        needs_different_data = split.mechanism_reducible > split.sample_reducible
    """

    aleatoric: PerTarget
    sample_reducible: PerTarget  # what the draws remove
    mechanism_reducible: PerTarget  # what the probes remove besides
    remaining: PerTarget
    error: Reducible  # standard errors
    exchange_rate: PerTarget  # draws that are worth the target's best probe; inf if none are
    probes: Int[Array, " budget"]  # indices into the candidates
    same: Curve  # after draws
    different: Curve  # after probes alone
    both: Curve  # after all the draws, and then probes
    latent: str = field(metadata={"static": True})

    def __repr__(self) -> str:
        return describe(self)


@in_beliefs_precision
def trichotomy(
    key: PRNGKeyArray,
    belief: Belief,
    targets: Numbers,
    same: Draws,
    different: Probes,
    *,
    replicates: int | None = None,
) -> Trichotomy:
    """More data, or different data? Split the uncertainty at each target by what would remove it.

    This is the trichotomy of Young (2026, Definition 2), at finite budgets, by preposterior
    analysis. Let E0 be the epistemic term now, E1 = min(E0, its expectation after the draws), and
    E2 = min(E1, after the probes alone, after both). The sample-reducible, mechanism-reducible and
    remaining parts are E0 − E1, E1 − E2 and E2. The probes are one greedy batch for all the
    targets, so ``remaining`` is an upper bound.

    A finite model's outcomes are summed exactly if there are few enough. Otherwise each expectation
    is a mean over *futures*: sets of inputs and labels that are simulated from the belief.

    A ``GLM`` classifier whose prior the evidence chose also has its forecast for the draws checked
    by a hindcast, and corrected. It is refitted without up to half of its rows, and what it then
    forecasts for those rows is compared with what they really removed. Without that, it would
    promise too much at targets of a class that the data lack.

    Args:
        key: a random key, for the futures.
        belief: any ``Belief``.
        targets: the inputs at which predictions are needed, ``[targets, ...]``.
        same: the ordinary data on offer, as ``Draws(pool, budget)``.
        different: the chosen data on offer, as ``Probes(candidates, budget)``.
        replicates: the least number of futures. The default is 1,024, or 16 or more for a ``GLM``;
            a large ``GPMixture``'s default futures share 64 sets of inputs.

    Returns:
        A ``Trichotomy``, with the parts, their standard errors and the curves behind them.

    Raises:
        ValueError: if the budgets are too large for the belief; or if an ``Ensemble`` has too few
            members for them. That is judged by a permutation test, which fails if over a tenth of
            what the data remove at any target comes from merely telling the members apart.

    >>> from jaxeu.problems import two_region
    >>> split = trichotomy(jax.random.key(0), two_region(), 1, Draws([0], 1000), Probes([0, 1], 1))
    >>> print(f"{split.sample_reducible:.3f} {split.mechanism_reducible:.3f}", split.exchange_rate)
    0.000 0.693 inf
    """
    if not isinstance(same, Draws) or not isinstance(different, Probes):
        raise ValueError("give same=Draws(pool, budget) and different=Probes(candidates, budget)")
    if replicates is not None:
        replicates = checks.count(replicates, "replicates", least=2)
    keys, ahead = _three(checks.key(key)), lookahead(belief, different.candidates, targets)
    if same.weights is not None:
        like = ahead.inputs(targets, "targets", beside=different.candidates)
        same = replaced(same, pool=ahead.inputs(same.pool, "pool", like=like))
    rows, advance = same.budget + different.budget, steps("trichotomy", 4)
    choice = checked_choice(
        ahead, different.candidates, targets, different.budget, different.repeats
    )
    values = first_values(belief, ahead, choice, same.budget, different.budget, FUTURES)
    advance(1, values)
    chosen = greedy(keys[0], ahead, same, choice, values, different.budget, FUTURES)[0].indices
    probes = inputs_at(choice, chosen)
    advance(1, probes)

    ahead = ahead if replicates else ahead.pooled(rows)
    count = replicates or ahead.replicates(rows, len(choice.targets))
    now = belief.uncertainty(choice.targets)
    now = Uncertainty(now.total, now.aleatoric, now.epistemic)
    by_draws, both = _curves(keys[1], ahead, choice.targets, same, probes, count)
    if hasattr(belief, "__history__") and (history := belief.__history__(same.budget)):
        for_past = jax.random.fold_in(keys[1], count)
        correction = measure_correction(for_past, history, ahead, choice.targets, same, count)
        by_draws, both = _corrected(correction, by_draws, both)
    advance(1, both)
    if (shuffled := ahead.shuffled()) is not None:
        sizes, left = jnp.array([0, same.budget, rows]), both.epistemic[jnp.array([0, -1])]
        given = jax.lax.stop_gradient((shuffled, choice.targets, same, probes, sizes))
        null, _ = mean_over_futures(keys[1], *given, max(count, FUTURES))
        term, left = jax.lax.stop_gradient((now.epistemic, left))
        refusal = check_artefact(term, left, artefact(term, left, null[0], null[1:]))
        by_draws, both = (
            curve._replace(epistemic=curve.epistemic + refusal) for curve in (by_draws, both)
        )
    _, alone = _curves(keys[2], ahead, choice.targets, None, probes, count)
    latent = str(getattr(belief, "latent", "hypothesis"))
    split = _split(now, values.best, chosen, by_draws, alone, both, latent)
    advance(1, split)
    # Budgets and indices are integers, and have no axis of targets.
    return jax.tree.map(lambda a: a if a.dtype.kind == "i" else per_query(a, targets), split)


@jit
def _three(key: PRNGKeyArray) -> list[PRNGKeyArray]:
    return list(jax.random.split(key, 3))


def reducible_parts(now: Any, after_draws: Any, after_probes: Any, after_both: Any) -> Reducible:
    """From the expected epistemic terms. Data that would raise a term are credited with nothing."""
    xp: Any = np if isinstance(now, np.ndarray) else jnp
    left = xp.minimum(now, after_draws)
    remaining = xp.minimum(left, xp.minimum(after_probes, after_both))
    return Reducible(now - left, left - remaining, remaining)


@partial(jit, static_argnums=6)
def _split(
    now: Uncertainty,
    best_value: PerTarget,
    probes: Array,
    same: Curve,
    alone: Curve,
    both: Curve,
    latent: str,
) -> Trichotomy:
    ends = jnp.stack([curve.epistemic[-1] for curve in (same, alone, both)])
    ends = ends.at[0].min(now.epistemic)
    # If any value was NaN, the probes were chosen blindly.
    parts = reducible_parts(now.epistemic, ends[0], *checks.tainted(ends[1:], best_value.sum()))
    errors = [curve.error[-1] for curve in (same, alone, both)]
    last_error = jnp.choose(ends.argmin(0), errors, mode="clip")
    # As if independent, which overstates it: the two ends share their futures.
    between = jnp.where(parts.mechanism_reducible > 0, jnp.hypot(errors[0], last_error), 0)
    return Trichotomy(
        aleatoric=now.aleatoric,
        **parts._asdict(),
        error=Reducible(errors[0], between, last_error),
        exchange_rate=_draws_to_reach(now.epistemic - best_value, same),
        probes=probes,
        same=same,
        different=alone,
        both=both,
        latent=latent,
    )


@jit
def _corrected(correction: Correction, same: Curve, both: Curve) -> tuple[Curve, Curve]:
    """The probes then remove the same share of what the draws leave as they did before."""
    terms, errors = corrected(correction, same.budgets, same.epistemic)
    factors = terms / jnp.where(same.epistemic > 0, same.epistemic, 1)

    def scaled(curve: Curve, factor: Array, relative_error: Array) -> Curve:
        epistemic = factor * curve.epistemic
        error = jnp.hypot(factor * curve.error, relative_error * epistemic)
        return Curve(curve.budgets, epistemic, jax.lax.stop_gradient(error))

    return scaled(same, factors, errors), scaled(both, factors[-1], errors[-1])


def draw_budgets(most: int) -> tuple[int, ...]:
    """Where the curve against draws is evaluated: every count to 8, then three to a doubling."""
    spaced = (round(2 ** (k / 3)) for k in range(3 * most.bit_length()))
    return tuple(sorted({n for n in (*range(8), *spaced) if n < most} | {most}))


def _curves(
    key: PRNGKeyArray,
    ahead: Lookahead,
    targets: Array,
    same: Draws | None,
    probes: Array,
    count: int,
) -> tuple[Curve, Curve]:
    """Against the draws; and against the probes, after all the draws."""
    budgets = draw_budgets(same.budget if same else 0), tuple(range(len(probes) + 1))
    pool, weights = (same.pool, same.weights) if same else (None, None)
    exact = ahead.expected_terms(targets, pool, weights, budgets[0], probes)
    sampled = None
    if any(each is None for each in exact):
        sizes = np.array([*budgets[0], *(budgets[0][-1] + k for k in budgets[1])])
        sampled = mean_over_futures(key, ahead, targets, same, probes, sizes, count)
    return _joined(budgets, exact, sampled)


@partial(jit, static_argnums=0)
def _joined(
    budgets: tuple[tuple[int, ...], ...], exact: tuple[Any, Any], sampled: Estimate | None
) -> tuple[Curve, Curve]:
    def curve(points: tuple[int, ...], known: Array | None, part: slice) -> Curve:
        if known is not None:
            return Curve(jnp.array(points), known, jnp.zeros_like(known))
        assert sampled is not None
        return Curve(jnp.array(points), sampled.mean[part], sampled.error[part])

    draws = len(budgets[0])
    return curve(budgets[0], exact[0], slice(draws)), curve(
        budgets[1], exact[1], slice(draws, None)
    )


def _draws_to_reach(level: PerTarget, curve: Curve) -> PerTarget:
    """Where the curve first falls to ``level``, by linear interpolation."""
    above = curve.epistemic - level
    reached = above <= 16 * jnp.finfo(above.dtype).eps * curve.epistemic[0]
    point, each = reached.argmax(0), jnp.arange(len(level))
    last = jnp.maximum(point - 1, 0)
    drop = jnp.where(point > 0, above[last, each] - above[point, each], 1)
    share = jnp.minimum(above[last, each] / drop, 1)
    draws = curve.budgets[last] + share * (curve.budgets[point] - curve.budgets[last])
    # To miss the level by no more than sampling error, or rounding, is to reach it at the end.
    slack = jnp.maximum(3 * curve.error[-1], ROUNDING * above[0])
    never = jnp.where(above[-1] < slack, curve.budgets[-1], jnp.inf)
    return checks.tainted(jnp.where(reached.any(0), draws, never), above.sum(0))
