"""The problem for arrays. Narrow ones are tables like any other, and wide ones are embeddings."""

import numpy as np
import pandas as pd
from pandas.api import types

from jaxeu.design.costs import costs
from jaxeu.diagnosis import problem
from jaxeu.diagnosis.options import Uses
from jaxeu.diagnosis.preparation import response_kind
from jaxeu.diagnosis.problem import Measurements, Problem, Rows
from jaxeu.diagnosis.rounds import Journal
from jaxeu.tables import numbers
from jaxeu.tables import response as responses
from jaxeu.tables import rows as cleaning
from jaxeu.tables.arrays import ROW, ArrayTable
from jaxeu.tables.copies import copies
from jaxeu.tables.encoding import Column, Encoding, Points
from jaxeu.tables.inputs import MAX_INPUTS
from jaxeu.tables.table import MAX_ROWS, Table

MAX_CLASSES, FEW_CLASSES, ROWS_A_CLASS = 100, 20, 5
BY_COLUMN = "inputs", "log", "category", "group", "error", "ranges", "constraints"


def pose(tables: dict[str, Table], uses: Uses, seed: int, journal: Journal | None) -> Problem:
    """For tables of either kind. Among arrays, a pool is also the default for the candidates."""
    data = tables["data"]
    if not isinstance(data, ArrayTable):
        return problem.pose(tables, uses, seed, journal)
    arrays = {role: table for role, table in tables.items() if isinstance(table, ArrayTable)}
    for role, table in arrays.items():
        if len(table.inputs) != len(data.inputs):
            raise ValueError(
                f"the data have {len(data.inputs):,} features, but the {role} have "
                f"{len(table.inputs):,}; give every array the shape [rows, features]"
            )
    if "pool" in arrays and not uses.ranges:
        arrays.setdefault("candidates", arrays["pool"])
    numbered = uses.likelihood is None and uses.classifies is None and _numbers_classes(data, uses)
    uses = uses._replace(classifies=True) if numbered else uses
    if data.wide:
        posed = _pose_embeddings(arrays, uses, seed)
    else:
        uses = uses._replace(inputs=uses.inputs or data.inputs)
        posed = problem.pose({**arrays}, uses, seed, journal)
    if numbered:
        posed.notes.append("If the labels are quantities, pass --likelihood normal or count.")
    if isinstance(offered := posed.tables[posed.offered], ArrayTable):
        posed.notes.append(f"A run is a label for one {ROW} of the {offered.role}, counted from 0.")
    return posed


def _numbers_classes(data: ArrayTable, uses: Uses) -> bool:
    """Whether the labels are numbers that stand for classes: digits in text, or whole numbers that
    recur. Those are small, or for embeddings they may be few."""
    y = pd.to_numeric(data.text(uses.responses[0]), errors="coerce").dropna().to_numpy(float)
    count = len(np.unique(y))
    if not 2 < count <= (MAX_CLASSES if data.wide else responses.MAX_CLASSES):
        return False
    if not types.is_numeric_dtype(data.cells(uses.responses[0])):
        return True
    if count > len(y) / ROWS_A_CLASS or (y != y.round()).any():
        return False
    small = y.min() >= 0 and y.max() < 2 * count
    if data.wide:
        return bool(small or count <= FEW_CLASSES)
    return bool(small and not responses.like_counts(y))


def _pose_embeddings(tables: dict[str, ArrayTable], uses: Uses, seed: int) -> Problem:
    responses.check_likelihood(uses.likelihood)
    if given := [name for name in BY_COLUMN if getattr(uses, name)]:
        raise ValueError(
            f"{given[0]} is for tables, and arrays of up to {MAX_INPUTS} columns; leave it out"
        )
    data = tables["data"]
    notes = [f"The belief is a Bayesian linear head (a GLM) on all {len(data.inputs):,} features."]

    def rows(role: str, positions: np.ndarray | None = None) -> Rows | None:
        return _rows(tables[role], positions) if role in tables else None

    own, targets = _measurements(data, uses), rows("targets")
    if targets is None and "pool" in tables:
        order = np.random.default_rng(seed).permutation(len(tables["pool"].features))
        targets = rows("pool", np.sort(order[: MAX_ROWS["targets"]]))
        tables["targets"] = tables["pool"]
        notes.append("The targets are the rows of the pool. To name others, pass --targets.")
    elif targets is None:
        notes.append(
            "The targets are further rows like yours: each row stands for one, and is predicted "
            "from the others. To learn which rows to label, pass unlabelled ones as --pool."
        )
    offered = next(role for role in ("candidates", "targets", "data") if role in tables)
    candidates = _rows(tables[offered])
    columns = [Column(name, "number", False, pd.Index([]), None) for name in data.inputs]
    encoding = Encoding(columns, None)
    return Problem(
        measurements=[own],
        encoding=encoding,
        columns=encoding.kinds,
        tables={**tables},
        targets=targets,
        pool=None,  # it may hold a class that more rows like the data's would never bring
        pending=rows("pending"),
        similar=None,
        candidates=candidates,
        offered=offered,
        costs=costs(uses.cost, {**tables}, offered, candidates.shown.index),
        suspects=[],
        notes=notes,
        failures=[],
        refitted=uses.refitted,
    )


def _rows(table: ArrayTable, positions: np.ndarray | None = None) -> Rows:
    kept = np.arange(len(table.features)) if positions is None else positions
    points = Points(table.features[kept].astype(float), np.full(len(kept), np.nan))
    return Rows(pd.DataFrame({ROW: kept}, kept), points)


def _measurements(data: ArrayTable, uses: Uses) -> Measurements:
    name, notes = data.find(uses.responses[0]), list[str]()
    kind = response_kind(data, name, set())
    if kind == "number" and numbers.without_limits(data.text(name))[1].any():
        raise ValueError("for embeddings, no label may be a limit such as <0.5; give numbers")
    labels = data.complete({name: kind}, notes)[name]
    copied = copies(data.features[labels.index], pd.factorize(labels)[0])
    if copied.any():
        notes.append(f"Copies of an earlier row count once: {data.lines(labels.index[copied])}.")
    cleaning.check_count((~copied).sum())
    response, y = responses.read(
        labels[~copied], kind, uses.likelihood, False, notes, uses.classifies, MAX_CLASSES
    )
    rows = _rows(data, labels.index[~copied].to_numpy())
    if not np.ptp(rows.points.values, axis=0).any():
        raise ValueError("no feature varies in the data; check how they were computed")
    return Measurements(response, kind, rows, y.astype(float), None, len(labels), notes)
