"""Fits each response, chooses runs, and draws a learning curve for each source of more data."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxeu.core.base import precision
from jaxeu.core.planning.trichotomy import reducible_parts
from jaxeu.diagnosis.options import Budgets
from jaxeu.diagnosis.problem import Measurements, Problem
from jaxeu.diagnosis.runs import Runs, plan
from jaxeu.fitting.gp import fit_gp
from jaxeu.fitting.head import HeadFit, fit_head
from jaxeu.fitting.result import Fit
from jaxeu.forecasting import learning_curves
from jaxeu.forecasting.accuracy import Accuracy, discounted
from jaxeu.forecasting.current_fit import CurrentFit
from jaxeu.forecasting.further_rows import Source, known_inputs
from jaxeu.forecasting.head_curves import head_curves, unexplained
from jaxeu.forecasting.learner import Falls, Learner, measured_learner
from jaxeu.forecasting.learning_curves import LearningCurve, spaced_counts
from jaxeu.forecasting.reach import Reach, reach
from jaxeu.tables.encoding import Points
from jaxeu.tables.inputs import MAX_INPUTS

STAGES = 3  # after each of which ``study`` calls ``advance``
HORIZON = 100  # times the rows; no learning curve is followed further
LIKELIHOODS = {
    "normal": "normal",
    "count": "poisson",
    "binary": "bernoulli",
    "classes": "categorical",
}


class OrdinaryRows(NamedTuple):
    curve: LearningCurve
    with_runs: Float[np.ndarray, " targets"]  # the term after the plan too, if that can be known


class Study(NamedTuple):
    """Of one response."""

    measurements: Measurements
    current: CurrentFit
    more: int  # the budget of ordinary rows
    reach: Reach
    runs: Runs
    sources: dict[Source, OrdinaryRows]
    nats: dict[str, np.ndarray]  # each target's epistemic term, and its three parts
    belief: Learner  # by its own expectations
    learner: Learner  # the same; but a head's error is measured


def study(problem: Problem, budgets: Budgets, advance: Callable[[], None]) -> list[Study]:
    fits = [_fit(problem, each, budgets.seed) for each in problem.measurements]
    with precision.float64():
        advance()
        runs = plan(problem, fits, budgets)
        advance()
        each = zip(problem.measurements, fits, strict=True)
        studies = [_look_ahead(problem, own, current, runs, budgets) for own, current in each]
    advance()
    return studies


def _fit(problem: Problem, own: Measurements, seed: int) -> CurrentFit:
    encoding, targets = problem.encoding, problem.targets and problem.targets.points
    x, likelihood = encoding.array(own.rows.points), LIKELIHOODS[own.response.likelihood]
    fit: Fit
    if len(encoding.inputs) > MAX_INPUTS:
        fit = fit_head(x, own.y, likelihood)
    else:
        fit = fit_gp(
            jax.random.key(seed),
            x,
            own.y,
            likelihood,
            categorical=encoding.categorical,
            group=-1 if encoding.group else None,
            standard_errors=own.errors,
            censored=own.sides,
            targets=encoding.array(targets) if targets else None,
            keep_copies=True,  # the table's other columns have already told copies from replicates
            full_output=True,
        )
    with precision.float64():
        rng = np.random.default_rng(seed)
        return CurrentFit(rng, fit, own.response, encoding, own.rows.points, targets)


def _look_ahead(
    problem: Problem, own: Measurements, current: CurrentFit, runs: Runs, budgets: Budgets
) -> Study:
    more, pool = budgets.more or 10 * own.complete, problem.pool and problem.pool.points
    beyond_plan = np.geomspace(runs.planned, len(runs.picks), 7).round().astype(int)
    counts = np.union1d(spaced_counts(runs.planned), beyond_plan)
    terms = np.minimum.accumulate(current.after_labels(runs.x, runs.pending + counts))
    by_runs = LearningCurve(1, counts, terms, exponents=np.zeros(1))
    if (runs.chances < 1).any():  # so many runs are worth only as many as should give a result
        terms = np.array([*map(by_runs.after, np.r_[0, runs.chances.cumsum()][counts])])
        by_runs = by_runs._replace(epistemic=terms)
    alone, sizes = by_runs.after(runs.planned), None
    if isinstance(current.fit, HeadFit):
        sizes, curve = head_curves(current, budgets.seed)
        sources: dict[Source, OrdinaryRows] = {"subsamples": OrdinaryRows(curve, alone)}
    else:
        sources = _sources(current, pool, runs, more, alone)

    reached, now = reach(current, pool), current.predictions.epistemic
    accuracy = Accuracy.of(current, reached.beyond)
    best = min(sources.values(), key=lambda each: accuracy.losses(each.curve.after(more)).mean())
    rows = sources.get("pool", best)
    if reached.replicated:  # further replicates only average the noise
        stuck = rows.curve.after(HORIZON * current.rows) > now / 2
        reached = reached._replace(unreached=reached.unreached | stuck)
    parts = reducible_parts(now, rows.curve.after(more), alone, rows.with_runs)
    learner = belief = Learner(
        accuracy=accuracy,
        by_rows=rows.curve,
        by_runs=by_runs._replace(epistemic=discounted(current, reached.beyond, terms)),
        by_groups={name: each.curve for name, each in sources.items() if name.endswith("groups")},
        held_out=current.validation.outcomes,
    )
    if sizes is not None:
        falls = Falls(np.array([*map(accuracy.losses, terms)]) / accuracy.now, 1, 1.0)
        left = unexplained(current, runs.x, runs.pending + counts)
        learner, _ = measured_learner(
            current, belief, current.predictions.point, sizes, falls, left
        )
        learner = learner._replace(held_out=belief.held_out)
    nats = {"epistemic": now, **parts._asdict()}
    return Study(own, current, more, reached, runs, sources, nats, belief, learner)


def _sources(
    current: CurrentFit, pool: Points | None, runs: Runs, more: int, alone: np.ndarray
) -> dict[Source, OrdinaryRows]:
    """``alone`` holds the terms after the runs alone."""
    sources: dict[Source, OrdinaryRows] = {}
    for source, points in known_inputs(current, pool, max(more, runs.planned)).items():
        x = np.concatenate([current.encoding.array(points), runs.x[: runs.pending + runs.planned]])
        size = len(points.values)
        counts = np.union1d(spaced_counts(size), [min(size, runs.planned), min(size, more)])
        terms = current.after_labels(x, np.r_[counts, len(x)])
        curve = learning_curves.from_known_inputs(current, counts, terms[:-1], source != "pool")
        if current.grouped:  # a power law would run through the groups' own variation
            curve = curve._replace(limit=max(more, size))
        sources[source] = OrdinaryRows(curve, terms[-1] if size <= more else alone)
    return sources or {"subsamples": OrdinaryRows(learning_curves.from_subsamples(current), alone)}
