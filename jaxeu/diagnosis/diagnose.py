"""More data, or different data? For a table of measurements.

``problem`` encodes the table, ``study`` fits a belief and looks ahead with it, and ``verdict``
reads the result. This module runs the three in turn.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from jaxeu.core.base import checks, precision
from jaxeu.diagnosis import assumptions
from jaxeu.diagnosis.accuracy import Accuracy
from jaxeu.diagnosis.encoding import Encoding
from jaxeu.diagnosis.problem import Problem, Uses, pose
from jaxeu.diagnosis.result import Diagnosis
from jaxeu.diagnosis.study import Study, study
from jaxeu.diagnosis.table import Table
from jaxeu.diagnosis.verdict import PARTS, Reading

MAX_PROBES = 256
MAX_MORE = 10**9

Names = str | Sequence[str]


def diagnose(
    data: pd.DataFrame,
    response: str,
    targets: pd.DataFrame,
    *,
    inputs: Names | None = None,
    pool: pd.DataFrame | None = None,
    candidates: pd.DataFrame | None = None,
    more: int | None = None,
    probes: int = 10,
    tolerance: float | None = None,
    log: Names = (),
    category: Names = (),
    na: Names = (),
    seed: int = 0,
    likelihood: str | None = None,
    group: str | None = None,
    error: str | None = None,
) -> Diagnosis:
    """Whether to collect more of the same, to measure somewhere else, or to stop.

    Args:
        data: the measurements, with ``response`` among their columns.
        targets: the inputs at which predictions are needed.
        inputs: the columns to use; by default all the others, but for those that label the rows.
        pool: unlabelled inputs from the process behind the data. Without it, the worth of more
            rows is forecast from the rows themselves.
        candidates: the inputs that can be measured; by default the targets.
        more: the budget of further rows; by default ten times the rows.
        probes: the budget of chosen measurements.
        tolerance: the half-width wanted of the 95% band, in the response's units.
        log: columns to model on a log scale.
        category: columns whose numbers are only labels.
        na: further words or numbers that mean a missing value.
        seed: for the draws of the model's settings, and the subsamples.
        likelihood: ``"normal"``, ``"binary"``, ``"classes"`` or ``"count"``; by default from the
            response's values.
        group: the column that labels rows which belong together: a subject, a batch or a site.
        error: the column that holds each row's standard error.
    """
    frames = {"data": data, "targets": targets}
    frames |= {k: v for k, v in {"pool": pool, "candidates": candidates}.items() if v is not None}
    tables = {role: Table(frame, role, _listed(na)) for role, frame in frames.items()}
    chosen = None if inputs is None else _listed(inputs)
    uses = Uses(response, chosen, _listed(log), _listed(category), likelihood, group, error)
    return answer(tables, pose(tables, uses), more, probes, tolerance, seed)


def _listed(names: Any) -> list[str]:
    return [str(name) for name in ([names] if np.isscalar(names) else names)]


def answer(
    tables: dict[str, Table],
    problem: Problem,
    more: int | None,
    probes: int,
    tolerance: float | None,
    seed: int,
    stage: Callable[[str], None] = lambda _: None,
) -> Diagnosis:
    rows, data = problem.rows, tables["data"]
    more = _within(10 * rows if more is None else more, "more", 1, MAX_MORE)
    probes, seed = _within(probes, "probes", 1, MAX_PROBES), _within(seed, "seed", 0, 2**32 - 1)
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 < tolerance < math.inf):
        raise ValueError(f"tolerance is {tolerance!r}; give a positive half-width")
    with precision.float64():
        found = study(problem, more, probes, seed, stage)

    reading = Reading(found, Accuracy(found, bool(problem.response.classes)), more, tolerance)
    table, everywhere = reading.per_target(), np.ones(len(found.off), bool)
    targets = problem.places["targets"].shown
    chosen = problem.places.get("candidates", problem.places["targets"]).shown.iloc[found.picks]
    counts = np.unique(np.geomspace(1, more + 1, 40).round()) - 1
    failures = assumptions.failed_checks(problem, found, data)
    outliers = problem.places["data"].shown.index[found.model.outliers]
    return Diagnosis(
        verdict=reading.verdict(everywhere),
        response=problem.response.name,
        rows=rows,
        dropped=len(data.frame) - rows,
        inputs=list(problem.encoding.kinds),
        more=more,
        probes=probes,
        tolerance=None if tolerance is None else float(tolerance),
        aleatoric=found.present.aleatoric,
        **table[PARTS].mean().to_dict(),
        on_support=reading.group(table, off=False),
        off_support=reading.group(table, off=True),
        coverage=float(found.check.held.mean()),
        next=_beside(chosen, pd.DataFrame({"value_nats": found.values})).reset_index(drop=True),
        notes=_notes(problem, found, more),
        warnings=failures + assumptions.cautions(problem, found),
        per_target=_beside(targets, table).set_axis(tables["targets"].frame.index[targets.index]),
        likelihood=problem.response.likelihood,
        group=problem.encoding.group and problem.encoding.group.name,
        forecast=reading.forecast(everywhere),
        failed_checks=failures,
        suspect_rows=data.labels({*problem.suspects, *outliers}),
        belief=found.model.belief(),
        _encode=partial(_encode, problem.encoding),
        _details={
            "off": found.off,
            "floor": table["band_noise"].to_numpy(),
            "rows": (counts, np.array([reading.band_after_rows(count) for count in counts])),
            "probes": (found.probed.counts, reading.probed_bands),
            "checked": found.check,
        },
    )


def _encode(encoding: Encoding, frame: pd.DataFrame) -> np.ndarray:
    table, group = Table(frame, "pool"), encoding.group
    rows = pd.DataFrame({n: table.values(n, kind).array for n, kind in encoding.kinds.items()})
    if gaps := [name for name in rows if rows[name].isna().any()]:
        raise ValueError(f"{gaps[0]!r} has a missing value; fill it in, or drop the row")
    if group and table.has(group.name):
        rows[group.name] = table.values(group.name, "category").array
    return encoding.numbers(rows, 1)


def _within(value: Any, name: str, least: int, most: int) -> int:
    if checks.count(value, name, least) > most:
        raise ValueError(f"{name} is {value:,}, but the limit is {most:,}")
    return int(value)


def _beside(inputs: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """A result gives way to a user's column of the same name."""
    results = results.rename(columns=lambda name: f"jaxeu_{name}" if name in inputs else name)
    return pd.concat([inputs, results.set_axis(inputs.index)], axis=1)


def _notes(problem: Problem, found: Study, more: int) -> list[str]:
    notes = problem.notes + found.model.notes
    for kind, label in ("category", "Categories"), ("time", "Times"):
        if names := [name for name, its in problem.encoding.kinds.items() if its == kind]:
            notes.append(f"{label}: {', '.join(names)}.")
    if "candidates" not in problem.places:
        notes.append("The candidates are the targets; --candidates says where you can measure.")
    if "forecast" in found.ways:
        notes.append("More rows are forecast from the rows themselves; --pool gives real inputs.")
    if "replicates" in found.ways:
        notes.append(
            "Nearly every input recurs, so more rows are taken as further replicates. If the rows "
            "at one input are a batch, give --group."
        )
    if "pool" in found.ways and (used := found.ways["pool"].curve.counts[-1]) < more:
        notes.append(f"The pool gave {used:,} of the further rows, and the rest are forecast.")
    if found.untested.any():
        notes.append("Some targets lie between a column's only two levels, where it may curve.")
    return notes
