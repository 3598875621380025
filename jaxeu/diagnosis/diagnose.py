"""``diagnose``: more data, or different data? For a table of measurements.

``problem`` encodes the table, ``study`` fits a belief and looks ahead with it, and ``verdict``
assesses the result. This module runs the three in turn.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxeu.core.base import precision
from jaxeu.core.base.progress import steps
from jaxeu.design.ranges import Ranges
from jaxeu.diagnosis import assumptions, gaps
from jaxeu.diagnosis.options import Budgets, Uses
from jaxeu.diagnosis.problem import Problem, pose
from jaxeu.diagnosis.result import Curves, Diagnosis
from jaxeu.diagnosis.runs import Runs
from jaxeu.diagnosis.study import STAGES, study
from jaxeu.diagnosis.verdict import PARTS, Assessment
from jaxeu.forecasting.baselines import baseline_losses, clear_winner
from jaxeu.tables.columns import name_key
from jaxeu.tables.table import Table

Names = str | Sequence[str]


def diagnose(
    data: pd.DataFrame,
    response: Names,
    targets: pd.DataFrame | None = None,
    *,
    inputs: Names | None = None,
    pool: pd.DataFrame | None = None,
    candidates: pd.DataFrame | None = None,
    more: int | None = None,
    probes: int | None = None,
    tolerance: float | Sequence[float] | Mapping[str, float] | None = None,
    log: Names = (),
    category: Names = (),
    na: Names = (),
    seed: int = 0,
    likelihood: str | None = None,
    group: str | None = None,
    error: str | None = None,
    ranges: Ranges | None = None,
    constraints: Names = (),
    cost: str | float | None = None,
    budget: float | None = None,
    pending: pd.DataFrame | None = None,
    repeats: bool = True,
) -> Diagnosis:
    """Whether to collect more rows like yours, to measure somewhere else, or to stop.

    It fits a Gaussian process with ``fit_gp``, cross-validates it, and chooses the most informative
    runs with ``choose``. It then forecasts the prediction error at the targets after those runs,
    and after more rows like the data's.

    Args:
        data: the measurements, with ``response`` among their columns.
        response: the column to predict, or several. They then share one plan, and ``responses`` in
            the result holds each one's diagnosis.
        targets: the inputs at which you need predictions. By default they cover the region of
            ``ranges``, or else are further rows like the data's.
        inputs: the columns to predict from. By default all the others are used, except those that
            only label the rows.
        pool: unlabelled inputs from the process behind the data. Without it, the gain from more
            rows is extrapolated from subsamples of the data.
        candidates: the inputs that you could measure; by default the region, or else the targets.
        more: how many further rows to forecast for; by default ten times the rows.
        probes: the most runs to choose; by default 10, or as many as ``budget`` pays for.
        tolerance: the half-width that you need of the 95% prediction interval, in the response's
            units. With several responses, give one for each.
        log: columns to model on a log scale.
        category: columns whose numbers are only labels.
        na: further words or numbers that mean a missing value.
        seed: for the posterior draws of the hyperparameters, and for the subsamples.
        likelihood: ``"normal"``, ``"binary"``, ``"classes"`` or ``"count"``. By default it is
            chosen from the response's values.
        group: the column that labels rows which belong together: a subject, a batch or a site.
        error: the column that holds each row's standard error.
        ranges: a region, as ``{"oil": (10, 60, 5), "mould": ["tin", "glass"]}`` or as
            ``["oil=10:60:5", "mould=tin,glass"]``. A tuple is low, high and any step, and a list
            holds levels. Other inputs keep the data's range.
        constraints: linear constraints on the region and the candidates, as
            ``"oil + 2*wax <= 90"``.
        cost: the column that holds what each run costs, or one number for every run.
        budget: the most to spend on chosen runs. With no ``cost``, it is their number.
        pending: the inputs of runs that are under way.
        repeats: whether a candidate may be run more than once.

    Returns:
        A ``Diagnosis``. Print it for the summary; its ``next`` holds the runs to make.

    Raises:
        ValueError: if a table or an option cannot be used. The message names the cause.

    Example::

        found = diagnose(data, "strength", ranges={"temperature": (1000, 1250, 10)})
        print(found.verdict, found.forecast.now, found.plan.after)
        save_diagnosis(found, "diagnosis")
    """
    frames = {"targets": targets, "pool": pool, "candidates": candidates, "pending": pending}
    given = {"data": data} | {role: each for role, each in frames.items() if each is not None}
    if isinstance(pending, pd.DataFrame) and not len(pending):
        del given["pending"]
    tables = {role: Table(frame, role, _listed(na)) for role, frame in given.items()}
    uses = Uses(
        responses=_listed(response),
        inputs=None if inputs is None else _listed(inputs),
        log=_listed(log),
        category=_listed(category),
        likelihood=likelihood,
        group=group,
        error=error,
        cost=cost,
        ranges=ranges,
        constraints=_listed(constraints or ()),
    )
    budgets = Budgets(more, probes, tolerance, budget, repeats, seed).checked(uses.responses)
    problem, advance = pose(tables, uses, budgets.seed), steps("diagnose", STAGES + 1)
    found = answer(problem, budgets, lambda _: advance(1))
    advance(1)
    return found


def _listed(names: Any) -> list[str]:
    return [str(name) for name in ([names] if np.isscalar(names) else names)]


def answer(problem: Problem, budgets: Budgets, stage: Callable[[str], None]) -> Diagnosis:
    studies = zip(study(problem, budgets, stage), budgets.tolerances, strict=True)
    with precision.float64():
        each = [
            _diagnosis(problem, Assessment(own, problem.costs, tolerance, budgets.budget))
            for own, tolerance in studies
        ]
    if len(each) == 1:
        return each[0]
    return replace(each[0], responses={found.response: found for found in each})


def _diagnosis(problem: Problem, assessment: Assessment) -> Diagnosis:
    found, everywhere, table = assessment.study, assessment.everywhere, assessment.per_target()
    current, own, data = found.current, found.measurements, problem.tables["data"]
    targets = (
        problem.targets.shown if problem.targets else own.rows.shown.iloc[current.validation.rows]
    )
    per_target = _beside(targets, table).sort_index()
    labels = problem.tables.get("targets", data).frame.index[per_target.index]
    failures = assumptions.failed_checks(problem, found)
    errors = assessment.accuracy.now**assessment.accuracy.power
    by_rows, by_runs = assessment.efforts(everywhere)
    losses = baseline_losses(current)
    baselines = {
        name: float(each.mean() ** current.predictions.power) for name, each in losses.items()
    }
    cautions = assumptions.cautions(current, baselines, clear_winner(current, losses))
    return Diagnosis(
        verdict=assessment.verdict(everywhere),
        response=own.response.name,
        rows=own.complete,
        dropped=len(data.frame) - own.complete,
        inputs=list(problem.encoding.kinds),
        more=found.more,
        probes=found.runs.planned,
        tolerance=assessment.tolerance,
        aleatoric=float(current.predictions.aleatoric.mean()),
        **table[PARTS].mean().to_dict(),
        on_support=assessment.group(table, ~current.off),
        off_support=assessment.group(table, current.off),
        coverage=float(current.validation.outcomes.covered.mean()),
        next=_next(problem, found.runs),
        notes=assumptions.notes(problem, found),
        warnings=failures + cautions,
        per_target=per_target.set_axis(labels),
        likelihood=own.response.likelihood,
        group=problem.encoding.group and problem.encoding.group.name,
        forecast=assessment.forecast(everywhere),
        failed_checks=failures,
        suspect_rows=data.labels({*problem.suspects, *own.rows.shown.index[current.fit.outliers]}),
        plan=assessment.plan(everywhere),
        to_tolerance=assessment.needs(everywhere),
        borderline=assessment.borderline(everywhere),
        out_of_reach=int(assessment.different.sum()),
        gaps=gaps.gaps(current, own.rows.shown, targets, assessment.different, errors),
        importance=gaps.importance(current),
        baselines=baselines,
        belief=current.fit.belief,
        _encode=problem.encoding.encode,
        _curves=Curves(by_rows, by_runs, current.validation.outcomes),
    )


def _next(problem: Problem, runs: Runs) -> pd.DataFrame:
    """The inputs as they were read, and then the candidates' other columns as they were given."""
    table = problem.tables[problem.offered]
    chosen = problem.candidates.shown.iloc[runs.picks[: runs.planned]]
    inputs = {name_key(name) for name in chosen}
    others = table.frame.iloc[chosen.index].set_axis(chosen.index)
    others = others.loc[:, ~others.columns.duplicated()]
    # A plan that is offered again as candidates has the old values in it.
    kept = [
        n
        for n in others
        if name_key(n) not in inputs | {"value_nats"} and not n.startswith("Unnamed: ")
    ]
    whole = pd.concat([chosen, others[kept]], axis=1).reset_index(drop=True)
    return _beside(whole, pd.DataFrame({"value_nats": runs.values[: runs.planned]}))


def _beside(inputs: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """A result gives way to a user's column of the same name."""
    results = results.rename(columns=lambda name: f"jaxeu_{name}" if name in inputs else name)
    return pd.concat([inputs, results.set_axis(inputs.index)], axis=1)
