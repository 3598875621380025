"""From a problem to its diagnosis. ``study`` fits a belief and looks ahead with it, ``own_model``
refits any model of the user's, and ``verdict`` assesses the result."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from jaxeu.core.base import precision
from jaxeu.core.base.progress import steps
from jaxeu.diagnosis import assumptions, follow_up, gaps
from jaxeu.diagnosis.options import Budgets
from jaxeu.diagnosis.own_model import ModelStudy, study_model
from jaxeu.diagnosis.problem import Problem
from jaxeu.diagnosis.result import Curves, Diagnosis, Group
from jaxeu.diagnosis.rivals import better_model, compare
from jaxeu.diagnosis.runs import Runs
from jaxeu.diagnosis.study import STAGES, Study, study
from jaxeu.diagnosis.verdict import PARTS, Assessment
from jaxeu.refitting.imputation import with_gaps
from jaxeu.refitting.running import Cluster, QueuedError, Running
from jaxeu.refitting.user_model import UserModel
from jaxeu.tables import sheet
from jaxeu.tables.arrays import ROW, ArrayTable
from jaxeu.tables.columns import name_key
from jaxeu.tables.table import UNNAMED


def answer(
    problem: Problem,
    budgets: Budgets,
    model: UserModel | None = None,
    store: Path | None = None,
    cluster: Cluster | None = None,
) -> Diagnosis:
    advance = steps("diagnose", STAGES + 1)
    studies = study(problem, budgets, partial(advance, 1))
    models: list[ModelStudy | None] = [None] * len(studies)
    if model is not None:
        running = Running(budgets.seconds, budgets.workers, store, cluster)
        models = [study_model(problem, each, model, running, budgets.seed) for each in studies]
        if None in models:
            raise QueuedError
    with precision.float64():
        each = [
            _diagnosis(problem, found, own, tolerance, budgets.budget)
            for found, own, tolerance in zip(studies, models, budgets.tolerances, strict=True)
        ]
        expected = {
            a.response: follow_up.expectation(own, a.forecast, a.plan)
            for a, own in zip(each, studies, strict=True)
        }
    runs = studies[0].runs
    records = follow_up.records(problem, runs.picks[: runs.planned], expected)
    each = [replace(found, _records=records) for found in each]
    advance(1)
    if len(each) == 1:
        return each[0]
    return replace(each[0], responses={found.response: found for found in each})


def _diagnosis(
    problem: Problem,
    found: Study,
    model: ModelStudy | None,
    tolerance: float | None,
    budget: float | None,
) -> Diagnosis:
    assessment = Assessment(found, (model or found).learner, problem.costs, tolerance, budget)
    everywhere, table = assessment.everywhere, assessment.per_target()
    current, own, data = found.current, found.measurements, problem.tables["data"]
    targets = (
        problem.targets.shown if problem.targets else own.rows.shown.iloc[current.validation.rows]
    )
    if (chances := (problem.targets or own.rows).chances) is not None:
        table["chance_of_result"] = chances if problem.targets else chances[current.validation.rows]
    source = problem.tables.get("targets", data)
    per_target = _beside(with_gaps(targets, source, problem.encoding.kinds), table).sort_index()
    labels = source.frame.index[per_target.index]
    failures, rivals = assumptions.failed_checks(problem, found), compare(found, model)
    errors, held_out = table.error_now.to_numpy(), assessment.learner.held_out

    def group(members: np.ndarray) -> Group | None:
        side = assessment.group(table, members)
        if side is None or model is None:
            return side
        return replace(side, better_model=better_model(rivals, assessment, members))

    runs, number = (
        _next(problem, found.runs),
        problem.prepared.history.number if problem.prepared else 1,
    )
    return Diagnosis(
        verdict=assessment.verdict(everywhere),
        response=own.response.name,
        rows=own.complete,
        dropped=len(data.frame) - own.complete,
        inputs=list(problem.encoding.kinds),
        more=found.more,
        probes=found.runs.planned,
        tolerance=tolerance,
        aleatoric=float(current.predictions.aleatoric.mean()),
        **table[PARTS].mean().to_dict(),
        on_support=group(~current.off),
        off_support=group(current.off),
        coverage=float(held_out.covered.mean()),
        next=runs,
        notes=(model.notes if model else []) + assumptions.notes(problem, found, bool(model)),
        warnings=failures + assumptions.cautions(current, rivals, bool(model)),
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
        baselines=rivals.errors,
        model=model.name if model else None,
        better_model=better_model(rivals, assessment, everywhere) if model else None,
        belief=current.fit.belief,
        sheet=_sheet(problem, runs, number),
        round=number,
        rounds=follow_up.earlier_rounds(problem, own.response.name),
        failed_runs=assumptions.on_failed_runs(problem, found.runs),
        _records=[],
        _encode=_encoder(problem),
        _curves=Curves(*assessment.efforts(everywhere), held_out),
    )


def _encoder(problem: Problem) -> Callable[..., np.ndarray]:
    if isinstance(problem.tables["data"], ArrayTable):
        return problem.encoding.encode_array
    return problem.encoding.encode


def _next(problem: Problem, runs: Runs) -> pd.DataFrame:
    """The inputs as they were read, and then the candidates' other columns as they were given."""
    table = problem.tables[problem.offered]
    chosen = problem.candidates.shown.iloc[runs.picks[: runs.planned]]
    inputs = {name_key(name) for name in chosen} | sheet.OWN_COLUMNS
    others = table.frame.iloc[chosen.index].set_axis(chosen.index)
    others = others.loc[:, ~others.columns.duplicated()]
    # A plan that is offered again as candidates has the old values in it.
    kept = [n for n in others if name_key(n) not in inputs and not n.startswith(UNNAMED)]
    whole = pd.concat([chosen, others[kept]], axis=1).reset_index(drop=True)
    whole = sheet.spelled(whole, problem.encoding.kinds, problem.tables["data"], table)
    if isinstance(problem.tables["data"], ArrayTable) and ROW in whole:
        whole = whole[[ROW, *whole.columns.drop([ROW, "y"], errors="ignore")]]
        whole = whole.set_axis(whole[ROW].to_numpy())
    return _beside(whole, pd.DataFrame({sheet.VALUE: runs.values[: runs.planned]}))


def _sheet(problem: Problem, runs: pd.DataFrame, number: int) -> pd.DataFrame:
    data, responses = problem.tables["data"], [a.response.name for a in problem.measurements]
    if isinstance(data, ArrayTable):
        return runs.assign(**dict.fromkeys(responses, np.nan))
    return sheet.run_sheet(runs, problem.columns, responses, data, number)


def _beside(inputs: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """A result gives way to a user's column of the same name."""
    results = results.rename(columns=lambda name: f"jaxeu_{name}" if name in inputs else name)
    return pd.concat([inputs, results.set_axis(inputs.index)], axis=1)
