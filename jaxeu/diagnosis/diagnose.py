"""More data, or different data? For a table of measurements.

``problem`` encodes the table, ``study`` fits a belief and looks ahead with it, and ``verdict``
reads the result. This module runs the three in turn.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxeu.core.base import precision
from jaxeu.core.base.progress import steps
from jaxeu.diagnosis import assumptions, gaps
from jaxeu.diagnosis.columns import name_key
from jaxeu.diagnosis.encoding import Encoding
from jaxeu.diagnosis.problem import Problem, pose
from jaxeu.diagnosis.ranges import Ranges
from jaxeu.diagnosis.result import Diagnosis
from jaxeu.diagnosis.runs import Runs
from jaxeu.diagnosis.study import STAGES, Study, study
from jaxeu.diagnosis.table import Table
from jaxeu.diagnosis.uses import Budgets, Uses
from jaxeu.diagnosis.verdict import PARTS, Reading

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
    """Whether to collect more of the same, to measure somewhere else, or to stop.

    Args:
        data: the measurements, with ``response`` among their columns.
        response: one column, or several. They then share one plan, and ``responses`` in the result
            holds each one's diagnosis.
        targets: the inputs at which predictions are needed; by default the region of ``ranges``,
            or else further rows like these.
        inputs: the columns to use; by default all the others, but for those that label the rows.
        pool: unlabelled inputs from the process behind the data. Without it, the worth of more
            rows is forecast from the rows themselves.
        candidates: the inputs that can be measured; by default the region, or else the targets.
        more: the budget of further rows; by default ten times the rows.
        probes: the most runs to choose; by default 10, or as many as ``budget`` pays for.
        tolerance: the half-width wanted of the 95% band, in the response's units; one for each.
        log: columns to model on a log scale.
        category: columns whose numbers are only labels.
        na: further words or numbers that mean a missing value.
        seed: for the draws of the model's settings, and the subsamples.
        likelihood: ``"normal"``, ``"binary"``, ``"classes"`` or ``"count"``; by default from the
            response's values.
        group: the column that labels rows which belong together: a subject, a batch or a site.
        error: the column that holds each row's standard error.
        ranges: a region, as ``{"oil": (10, 60, 5), "mould": ["tin", "glass"]}`` or as
            ``["oil=10:60:5", "mould=tin,glass"]``. A tuple is low, high and any step, and a list
            holds levels. Other inputs keep the data's range.
        constraints: linear ones on the region and the candidates, as ``"oil + 2*wax <= 90"``.
        cost: the column that holds what a run costs, or one number.
        budget: the most to spend on chosen runs; with no ``cost``, their number.
        pending: the inputs of runs that are under way.
        repeats: whether a candidate may be run more than once.
    """
    frames = {"targets": targets, "pool": pool, "candidates": candidates, "pending": pending}
    given = {"data": data} | {role: each for role, each in frames.items() if each is not None}
    if isinstance(pending, pd.DataFrame) and not len(pending):
        del given["pending"]
    tables = {role: Table(frame, role, _listed(na)) for role, frame in given.items()}
    columns = None if inputs is None else _listed(inputs), _listed(log), _listed(category)
    region = ranges, _listed(constraints or ())
    uses = Uses(_listed(response), *columns, likelihood, group, error, cost, *region)
    budgets = Budgets(more, probes, tolerance, budget, repeats, seed).checked(uses.responses)
    problems, advance = pose(tables, uses, budgets.seed), steps("diagnose", STAGES + 1)
    found = answer(problems, budgets, lambda _: advance(1))
    advance(1)
    return found


def _listed(names: Any) -> list[str]:
    return [str(name) for name in ([names] if np.isscalar(names) else names)]


def answer(
    problems: Sequence[Problem], budgets: Budgets, stage: Callable[[str], None]
) -> Diagnosis:
    with precision.float64():
        studies = study(problems, budgets, stage)
        shares = [gaps.importance(each.fitted) for each in studies]
        cautions = [assumptions.cautions(each.fitted) for each in studies]
    parts = zip(studies, budgets.tolerances, shares, cautions, strict=True)
    each = [
        _diagnosis(Reading(s, tolerance, budgets.budget), *rest) for s, tolerance, *rest in parts
    ]
    if len(each) == 1:
        return each[0]
    return replace(each[0], responses={found.response: found for found in each})


def _diagnosis(reading: Reading, importance: Any, cautions: Any) -> Diagnosis:
    found, fitted = reading.study, reading.study.fitted
    problem, data = fitted.problem, fitted.problem.tables["data"]
    table, everywhere = reading.per_target(), np.ones(len(fitted.off), bool)
    failures = assumptions.failed_checks(fitted)
    outliers = problem.places["data"].shown.index[fitted.model.outliers]
    labels = problem.tables.get("targets", data).frame.index[fitted.shown.index]
    errors = reading.now**reading.accuracy.power
    return Diagnosis(
        verdict=reading.verdict(everywhere),
        response=problem.response.name,
        rows=problem.rows,
        dropped=len(data.frame) - problem.rows,
        inputs=list(problem.encoding.kinds),
        more=found.more,
        probes=found.runs.planned,
        tolerance=reading.tolerance,
        aleatoric=fitted.present.aleatoric,
        **table[PARTS].mean().to_dict(),
        on_support=reading.group(table, off=False),
        off_support=reading.group(table, off=True),
        coverage=float(fitted.check.held.mean()),
        next=_next(problem, found.runs),
        notes=_notes(found),
        warnings=failures + cautions,
        per_target=_beside(fitted.shown, table).set_axis(labels),
        likelihood=problem.response.likelihood,
        group=problem.encoding.group and problem.encoding.group.name,
        forecast=reading.forecast(everywhere),
        failed_checks=failures,
        suspect_rows=data.labels({*problem.suspects, *outliers}),
        plan=reading.plan(),
        to_tolerance=reading.needs(everywhere),
        borderline=reading.borderline(everywhere),
        out_of_reach=int(reading.different.sum()),
        gaps=gaps.gaps(fitted, reading.different, errors),
        importance=importance,
        belief=fitted.model.belief(),
        _encode=partial(_encode, problem.encoding),
        _details={"efforts": reading.efforts(everywhere), "checked": fitted.check},
    )


def _next(problem: Problem, runs: Runs) -> pd.DataFrame:
    """The inputs as they were read, and then the candidates' other columns as they were given."""
    table = problem.tables[problem.offered]
    chosen = problem.places[problem.offered].shown.iloc[runs.picks[: runs.planned]]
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


def _encode(encoding: Encoding, frame: pd.DataFrame) -> np.ndarray:
    table, group = Table(frame, "pool"), encoding.group
    rows = pd.DataFrame({n: table.values(n, kind).array for n, kind in encoding.kinds.items()})
    if gaps := [name for name in rows if rows[name].isna().any()]:
        raise ValueError(f"{gaps[0]!r} has a missing value; fill it in, or drop the row")
    if group and table.has(group.name):
        rows[group.name] = table.values(group.name, "category").array
    return encoding.numbers(rows, 1)


def _beside(inputs: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """A result gives way to a user's column of the same name."""
    results = results.rename(columns=lambda name: f"jaxeu_{name}" if name in inputs else name)
    return pd.concat([inputs, results.set_axis(inputs.index)], axis=1)


def _notes(found: Study) -> list[str]:
    problem, more = found.fitted.problem, found.more
    notes = problem.notes + found.fitted.model.notes
    for kind, label in ("category", "Categories"), ("time", "Times"):
        if names := [name for name, its in problem.encoding.kinds.items() if its == kind]:
            notes.append(f"{label}: {', '.join(names)}.")
    if "forecast" in found.ways:
        notes.append("More rows are forecast from the rows themselves; --pool gives real inputs.")
    if "replicates" in found.ways:
        notes.append(
            "Nearly every input recurs, so more rows are taken as further replicates. If the rows "
            "at one input are a batch, give --group."
        )
    if "pool" in found.ways and (used := found.ways["pool"].curve.counts[-1]) < more:
        notes.append(f"The pool gave {used:,} of the further rows, and the rest are forecast.")
    if found.reach.untested.any():
        notes.append("Some targets lie between a column's only two levels, where it may curve.")
    return notes
