"""Chooses the runs, with ``choose``: by value for money, within a budget, for all the responses."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxeu.core.planning.selection import choose
from jaxeu.diagnosis.model import Model, padded
from jaxeu.diagnosis.together import Together
from jaxeu.diagnosis.uses import MAX_PROBES, Budgets

PROBES = 10  # runs in a plan, by default
HORIZON = 100  # runs that are looked ahead to, for a tolerance
WORTHLESS = 1e-4  # nats, if that is also under a hundredth of the best run's
PRICED = 4  # shortlists of candidates at once


class Offer(NamedTuple):
    """One response's view of the choice, in its model's inputs."""

    model: Model
    candidates: np.ndarray
    pending: np.ndarray
    targets: np.ndarray


class Runs(NamedTuple):
    """In order. The first ``planned`` are the plan; any others show what a tolerance would take."""

    picks: np.ndarray
    values: np.ndarray
    costs: np.ndarray
    planned: int


def plan(
    offers: Sequence[Offer], importance: np.ndarray, costs: np.ndarray, budgets: Budgets
) -> Runs:
    models, *parts = zip(*offers, strict=True)
    candidates, pending, targets = map(np.hstack, parts)
    belief: Any = models[0].planner
    if len(offers) > 1:
        cuts = np.cumsum([offer.targets.shape[1] for offer in offers[:-1]])
        belief = Together([model.planner for model in models], tuple(cuts.tolist()))
    targets = padded(targets)
    importance = np.pad(importance, (0, len(targets) - len(importance)))

    kept = _available(offers[0], costs, budgets)
    wanted = budgets.probes or (MAX_PROBES if budgets.budget else PROBES)
    if budgets.budget:
        wanted = min(wanted, int(budgets.budget / costs[kept].min() + 1e-9))
    count = max(wanted, HORIZON * any(budgets.tolerances))
    if len(kept) > (most := max(min(model.shortlist for model in models), 2 * count)):
        kept = kept[_shortlist(belief, candidates[kept], targets, importance, costs[kept], most)]
    batch = choose(
        jax.random.key(0),  # the picks do not depend on it
        belief,
        candidates[kept],
        targets,
        count if budgets.repeats else min(count, len(kept)),
        weights=importance,
        repeats=budgets.repeats,
        costs=costs[kept],
        pending=pending,
    )
    picks = kept[batch.indices]
    planned = _affordable(costs[picks], budgets.budget or np.inf, wanted)
    if budgets.budget and not budgets.probes:  # a budget need not be spent
        values = np.asarray(batch.values)
        planned &= values >= min(WORTHLESS, 0.01 * values[planned].max())
    order = np.argsort(~planned, kind="stable")[
        : None if any(budgets.tolerances) else planned.sum()
    ]
    return Runs(
        picks[order], np.asarray(batch.values)[order], costs[picks][order], int(planned.sum())
    )


def _available(offer: Offer, costs: np.ndarray, budgets: Budgets) -> np.ndarray:
    kept = costs <= (budgets.budget or np.inf) * (1 + 1e-9)
    if not kept.any():
        raise ValueError(
            f"the budget is {budgets.budget:g}, but no run costs under {costs.min():g}; raise it"
        )
    if not budgets.repeats:
        waiting = {row.tobytes() for row in offer.pending}
        kept &= [row.tobytes() not in waiting for row in offer.candidates]
        if not kept.any():
            raise ValueError("every candidate is pending, and none may repeat; offer others")
    return np.flatnonzero(kept)


def _shortlist(
    belief: Any,
    candidates: np.ndarray,
    targets: np.ndarray,
    importance: np.ndarray,
    costs: np.ndarray,
    most: int,
) -> np.ndarray:
    """Each target's best candidate for its cost, and then the best for them all."""
    prices, step = belief.__lookahead__(targets).prices(belief), PRICED * most
    blocks = (candidates[start : start + step] for start in range(0, len(candidates), step))
    values = (
        np.concatenate([prices.value(block, targets).value for block in blocks]) / costs[:, None]
    )
    merit = values @ importance
    merit[values.argmax(0)] = np.inf
    return np.sort(np.argsort(-merit, kind="stable")[:most])


def _affordable(costs: np.ndarray, budget: float, most: int) -> np.ndarray:
    """Each in turn is taken if what is left still pays for it.

    >>> _affordable(np.array([4, 5, 2, 2]), 7, 9).tolist()
    [True, False, True, False]
    """
    taken = np.zeros(len(costs), bool)
    for index, cost in enumerate(costs):
        taken[index] = taken.sum() < most and costs[taken].sum() + cost <= budget * (1 + 1e-9)
    return taken
