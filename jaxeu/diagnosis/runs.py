"""Chooses the runs, with ``choose``: by value for money, within a budget, for all the responses."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import ndtr

from jaxeu.core.beliefs.protocol import Belief
from jaxeu.core.planning.selection import choose
from jaxeu.design.failures import hopeful
from jaxeu.diagnosis.options import MAX_PROBES, Budgets
from jaxeu.diagnosis.problem import Measurements, Problem
from jaxeu.fitting.planner import local_belief
from jaxeu.fitting.result import GPFit
from jaxeu.forecasting.current_fit import SAMPLED_TARGETS, CurrentFit
from jaxeu.tables.encoding import Points

PROBES = 10  # runs in a plan, by default
HORIZON = 100  # runs that are looked ahead to, for a tolerance
WORTHLESS = 1e-4  # nats, if that is also under a hundredth of the best run's
LEAST_CHANCE = 1e-3
SHORTLIST = 768  # candidates, among which each pick is valued afresh


class Runs(NamedTuple):
    """In order. The first ``planned`` are the plan; any others show what a tolerance would take."""

    picks: np.ndarray  # positions among the candidates
    x: np.ndarray  # the inputs of any pending runs, and then of the picks
    values: np.ndarray
    costs: np.ndarray
    chances: np.ndarray  # that each gives a measured value
    planned: int

    @property
    def pending(self) -> int:
        return len(self.x) - len(self.picks)


def plan(problem: Problem, fits: Sequence[CurrentFit], budgets: Budgets) -> Runs:
    encoding, costs = problem.encoding, problem.costs.candidates
    candidates = encoding.array(problem.candidates.points)
    pending = encoding.array(problem.pending.points) if problem.pending else candidates[:0]
    shortlist = min(SHORTLIST, *(each.most_further_rows for each in fits))
    targets, weights = _weighted_targets(problem, fits[0], shortlist)
    kept = _available(problem, budgets)
    if problem.offered == "similar":
        kept = kept[on_support(fits[0], problem.candidates.points.take(kept))[:shortlist]]
    chances = np.ones(len(candidates))
    chances[kept] = _chances(problem, fits, candidates, kept)
    kept = kept[hopeful(chances[kept])]
    wanted = budgets.probes or (MAX_PROBES if budgets.budget else PROBES)
    if budgets.budget:
        wanted = min(wanted, int(budgets.budget / costs[kept].min() + 1e-9))
    count = max(wanted, HORIZON * any(budgets.tolerances))
    beliefs: list[Belief] = [each.planner for each in fits]
    if problem.refitted and isinstance(first := fits[0].fit, GPFit):
        rows = np.random.default_rng(budgets.seed).permutation(first.x)[: first.exact_rows]
        beliefs.append(local_belief(first.support.standardise, rows))
    batch = choose(
        jax.random.key(budgets.seed),
        beliefs if len(beliefs) > 1 else beliefs[0],
        candidates[kept],
        targets,
        count if budgets.repeats else min(count, len(kept)),
        weights=weights,
        repeats=bool(budgets.repeats),
        costs=costs[kept] / chances[kept],
        pending=pending,
        shortlist=max(shortlist, 2 * count),
    )
    picks, values = kept[np.asarray(batch.indices)], np.asarray(batch.values)
    planned = _affordable(costs[picks], budgets.budget or np.inf, wanted)
    if budgets.budget and not budgets.probes:  # a budget need not be spent
        planned &= values >= min(WORTHLESS, 0.01 * values[planned].max())
    order = np.flatnonzero(planned)
    if any(budgets.tolerances):
        order = np.r_[order, np.flatnonzero(~planned)]
    picks = picks[order]
    x = np.concatenate([pending, candidates[picks]])
    return Runs(picks, x, values[order], costs[picks], chances[picks], int(planned.sum()))


def _chances(
    problem: Problem, fits: Sequence[CurrentFit], candidates: np.ndarray, kept: np.ndarray
) -> np.ndarray:
    """That a run neither fails nor is censored. The responses count equally."""
    each = zip(problem.measurements, fits, strict=True)
    chances = np.mean([_uncensored(own, current, candidates[kept]) for own, current in each], 0)
    if problem.candidates.chances is not None:
        chances = chances * problem.candidates.chances[kept]
    return np.maximum(chances, LEAST_CHANCE)


def _uncensored(own: Measurements, current: CurrentFit, x: np.ndarray) -> np.ndarray:
    """A new run is taken to have the median of the data's limits on each side."""
    chances = np.ones(len(x))
    if own.sides is None:
        return chances
    law = current.fit.belief.predict(x).components
    for side in np.unique(own.sides[own.sides != 0]):
        limit = np.median(own.y[own.sides == side])
        chances -= ndtr(side * (np.asarray(law.mean) - limit) / np.asarray(law.std)).mean(0)
    return chances


def _weighted_targets(
    problem: Problem, current: CurrentFit, most: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """A sample of the targets. If those are the data's own rows, similar inputs take their place:
    the posterior variance at the training inputs is too low to represent new rows."""
    if current.own_rows and problem.similar is not None:
        rows = on_support(current, problem.similar.points)[: min(SAMPLED_TARGETS, most)]
        return problem.encoding.array(problem.similar.points.take(rows)), None
    samples = current.samples
    stand_for = [(current.off == current.off[own[0]]).sum() / len(own) for own in samples]
    return current.targets[np.concatenate(samples)], np.repeat(stand_for, list(map(len, samples)))


def on_support(current: CurrentFit, points: Points) -> np.ndarray:
    """The positions of those that are on it, or else of those that are nearest to it."""
    distance = current.support.distance(current.encoding.array(points))
    return np.flatnonzero(distance == distance.min())


def _available(problem: Problem, budgets: Budgets) -> np.ndarray:
    """The positions of the candidates that the budget pays for, and that may still be run."""
    costs = problem.costs.candidates
    kept = costs <= (budgets.budget or np.inf) * (1 + 1e-9)
    if not kept.any():
        raise ValueError(
            f"the budget is {budgets.budget:g}, but no run costs under {costs.min():g}; raise it"
        )
    if problem.pending and not budgets.repeats:
        waiting = {row.tobytes() for row in np.column_stack(problem.pending.points)}
        kept &= [row.tobytes() not in waiting for row in np.column_stack(problem.candidates.points)]
        if not kept.any():
            raise ValueError("every candidate is pending, and none may repeat; offer others")
    return np.flatnonzero(kept)


def _affordable(costs: np.ndarray, budget: float, most: int) -> np.ndarray:
    """Each in turn is taken if what is left still pays for it.

    >>> _affordable(np.array([4, 5, 2, 2]), 7, 9).tolist()
    [True, False, True, False]
    """
    taken = np.zeros(len(costs), bool)
    for index, cost in enumerate(costs):
        taken[index] = taken.sum() < most and costs[taken].sum() + cost <= budget * (1 + 1e-9)
    return taken
