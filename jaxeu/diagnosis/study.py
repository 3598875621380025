"""Fits each response, chooses runs, and draws a learning curve for each source of more data."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxeu.core.base import precision
from jaxeu.diagnosis.options import Budgets
from jaxeu.diagnosis.problem import Measurements, Problem
from jaxeu.diagnosis.runs import Runs, plan
from jaxeu.fitting.gp import fit_gp
from jaxeu.forecasting import learning_curves
from jaxeu.forecasting.current_fit import CurrentFit
from jaxeu.forecasting.further_rows import Source, known_inputs
from jaxeu.forecasting.learning_curves import LearningCurve, spaced_counts
from jaxeu.forecasting.reach import Reach, reach

STAGES = 3  # that ``study`` announces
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
    sources: dict[Source, OrdinaryRows]
    runs: Runs
    by_runs: LearningCurve  # it starts after any pending runs


def study(problem: Problem, budgets: Budgets, stage: Callable[[str], None]) -> list[Study]:
    stage("Fitting the model")
    fits = [_fit(problem, each, budgets.seed) for each in problem.measurements]
    with precision.float64():
        stage("Choosing runs")
        runs = plan(problem, fits, budgets)
        stage("Forecasting more rows")
        each = zip(problem.measurements, fits, strict=True)
        return [_look_ahead(problem, own, current, runs, budgets.more) for own, current in each]


def _fit(problem: Problem, own: Measurements, seed: int) -> CurrentFit:
    encoding, targets = problem.encoding, problem.targets and problem.targets.points
    fit = fit_gp(
        jax.random.key(seed),
        encoding.array(own.rows.points),
        own.y,
        LIKELIHOODS[own.response.likelihood],
        categorical=encoding.categorical,
        group=-1 if encoding.group else None,
        standard_errors=own.errors,
        targets=encoding.array(targets) if targets else None,
        keep_copies=True,  # the table's other columns have already told copies from replicates
        full_output=True,
    )
    with precision.float64():
        rng = np.random.default_rng(seed)
        return CurrentFit(rng, fit, own.response, encoding, own.rows.points, targets)


def _look_ahead(
    problem: Problem, own: Measurements, current: CurrentFit, runs: Runs, more: int | None
) -> Study:
    more, pool = more or 10 * own.complete, problem.pool and problem.pool.points
    beyond_plan = np.geomspace(runs.planned, len(runs.picks), 7).round().astype(int)
    counts = np.union1d(spaced_counts(runs.planned), beyond_plan)
    terms = np.minimum.accumulate(current.after_labels(runs.x, runs.pending + counts))
    by_runs = LearningCurve(1, counts, terms, exponents=np.zeros(1))
    planned, alone = runs.x[: runs.pending + runs.planned], by_runs.after(runs.planned)

    sources: dict[Source, OrdinaryRows] = {}
    for source, points in known_inputs(current, pool, max(more, runs.planned)).items():
        x = np.concatenate([problem.encoding.array(points), planned])
        size = len(points.values)
        counts = np.union1d(spaced_counts(size), [min(size, runs.planned), min(size, more)])
        terms = current.after_labels(x, np.r_[counts, len(x)])
        curve = learning_curves.from_known_inputs(current, counts, terms[:-1], source != "pool")
        if current.grouped:  # a power law would run through the groups' own variation
            curve = curve._replace(limit=max(more, size))
        sources[source] = OrdinaryRows(curve, terms[-1] if size <= more else alone)
    if not sources:
        sources["subsamples"] = OrdinaryRows(learning_curves.from_subsamples(current), alone)
    return Study(own, current, more, reach(current, pool), sources, runs, by_runs)
