"""``diagnose``: more data, or different data? For a table of measurements, or for arrays.

This module takes the arguments. ``problem`` encodes them, and ``answer`` does the work.
"""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from jaxeu.core.base.checks import Numbers
from jaxeu.design.ranges import Ranges
from jaxeu.diagnosis.answer import answer
from jaxeu.diagnosis.arrays import pose
from jaxeu.diagnosis.options import MAX_RESPONSES, Budgets, Uses
from jaxeu.diagnosis.result import Diagnosis
from jaxeu.diagnosis.rounds import read_journal
from jaxeu.refitting.user_model import UserModel
from jaxeu.tables.arrays import ArrayTable, as_labels, features, with_labels
from jaxeu.tables.table import Table

Names = str | Sequence[str]
Inputs: TypeAlias = pd.DataFrame | Numbers


def diagnose(
    data: Inputs,
    response: Names | Numbers,
    targets: Inputs | None = None,
    *,
    model: Any = None,
    inputs: Names | None = None,
    pool: Inputs | None = None,
    candidates: Inputs | None = None,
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
    pending: Inputs | None = None,
    repeats: bool | None = None,
    time_budget: float | None = None,
    workers: int | None = None,
    store: str | PathLike[str] | None = None,
    previous: str | PathLike[str] | None = None,
) -> Diagnosis:
    """Whether to collect more rows like yours, to measure somewhere else, or to stop.

    It fits a Gaussian process with ``fit_gp``, cross-validates it, and chooses the most informative
    runs with ``choose``. It then forecasts the prediction error at the targets after those runs,
    and after more rows like the data's. With a ``model``, those errors are that model's, which is
    refitted to measure them.

    Arrays take the place of every table. Their columns are called x0, x1, …, and the labels y. With
    over 50 columns they are embeddings, and a ``GLM`` takes the Gaussian process's place.

    Args:
        data: the measurements, with ``response`` among their columns; or an array of inputs,
            ``[rows, features]``, with up to 4,096 features.
        response: the column to predict, or several. They then share one plan, and ``responses`` in
            the result holds each one's diagnosis. Or the labels themselves, ``[rows]``.
        targets: the inputs at which you need predictions. By default they cover the region of
            ``ranges``, or else are further rows like the data's.
        model: a scikit-learn estimator or pipeline, which is cloned and never changed; or a
            function ``fit(x, y, seed)`` that returns a function ``predict(x)``. For classes, that
            gives a probability for each, in sorted order. ``x`` has the data's own input columns.
        inputs: the columns to predict from. By default all the others are used, except those that
            only label the rows.
        pool: unlabelled inputs from the process behind the data. Without it, the gain from more
            rows is extrapolated from subsamples of the data.
        candidates: the inputs that you could measure; by default the region, or else the targets.
            For arrays, the pool comes before the targets.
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
            By default an input that plainly marks subjects does; ``"none"`` prevents that.
        error: the column that holds each row's standard error.
        ranges: a region, as ``{"oil": (10, 60, 5), "mould": ["tin", "glass"]}`` or as
            ``["oil=10:60:5", "mould=tin,glass"]``. A tuple is low, high and any step, and a list
            holds levels. Other inputs keep the data's range.
        constraints: linear constraints on the region and the candidates, as
            ``"oil + 2*wax <= 90"``.
        cost: the column that holds what each run costs, or one number for every run.
        budget: the most to spend on chosen runs. With no ``cost``, it is their number.
        pending: the inputs of runs that are under way.
        repeats: whether a candidate may be run more than once. By default it may, unless it is a
            row of an array.
        time_budget: the seconds to spend on refits of ``model``. A larger budget buys more refits,
            up to three times the usual number. By default there are fewer only if the usual number
            would take over ten minutes.
        workers: how many processes refit ``model`` at once; by default one a core, up to 8.
        store: a folder in which to keep the refits, so that the same call resumes.
        previous: the folder in which ``save_diagnosis`` saved the last round. The result then says
            what the earlier plans forecast, and what happened.

    Returns:
        A ``Diagnosis``. Print it for the summary; its ``next`` holds the runs to make.

    Raises:
        ValueError: if a table or an option cannot be used, or a refit of ``model`` fails. The
            message names the cause. It spells options as the command does: ``--na`` is ``na``.

    Example::

        found = diagnose(data, "strength", ranges={"temperature": (1000, 1250, 10)})
        print(found.verdict, found.forecast.now, found.plan.after)
        save_diagnosis(found, "diagnosis")

        found = diagnose(data, "strength", targets, model=RandomForestRegressor())
        found = diagnose(embeddings, labels, pool=unlabelled)
    """
    others = {"targets": targets, "pool": pool, "candidates": candidates, "pending": pending}
    tables, responses = _tables(data, response, others, _listed(na))
    own = None if model is None else UserModel.of(model)
    uses = Uses(
        responses=responses,
        inputs=None if inputs is None else _listed(inputs),
        log=_listed(log),
        category=_listed(category),
        likelihood=likelihood,
        group=group,
        error=error,
        cost=cost,
        ranges=ranges,
        constraints=_listed(constraints or ()),
        refitted=own is not None,
        classifies=own and own.classifies,
        accepts=own.accepts if own else None,
    )
    budgets = Budgets(more, probes, tolerance, budget, repeats, seed, time_budget, workers)
    budgets = budgets.checked(responses, isinstance(tables["data"], ArrayTable))
    folder = None if store is None else Path(store)
    journal = None if previous is None else read_journal(Path(previous))
    return answer(pose(tables, uses, budgets.seed, journal), budgets, own, folder)


def _tables(
    data: Any, response: Any, others: dict[str, Any], na: list[str]
) -> tuple[dict[str, Table], list[str]]:
    """By role; and the names of the responses."""
    given = {role: each for role, each in others.items() if each is not None}
    if np.shape(given.get("pending", 0))[:1] == (0,):
        del given["pending"]
    if not isinstance(data, pd.DataFrame):
        x = features(data, "data")  # checked before the labels are
        arrays = {"data": ArrayTable(x, "data", as_labels(response).rename("y"), na)}
        return {**arrays, **{role: ArrayTable(a, role, na=na) for role, a in given.items()}}, ["y"]
    if np.ndim(response) and len(response) > MAX_RESPONSES and len(response) == len(data):
        labels = as_labels(response)
        if not isinstance(response, pd.Series) and labels.name in data:
            labels = labels.rename("response")
        data, response = with_labels(data, labels), labels.name
    frames = {"data": data} | given
    return {role: Table(each, role, na) for role, each in frames.items()}, _listed(response)


def _listed(names: Any) -> list[str]:
    return [str(name) for name in ([names] if np.isscalar(names) else names)]
