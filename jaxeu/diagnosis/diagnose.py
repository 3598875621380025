"""More data, or different data? For a table of measurements.

``problem`` encodes the table, ``study`` fits a belief and looks ahead with it, and ``verdict``
reads the result. This module runs the three in turn.
"""

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binom

from jaxeu.core.base import checks, precision
from jaxeu.diagnosis.outlook import BAND_STDS
from jaxeu.diagnosis.problem import Problem, pose
from jaxeu.diagnosis.result import Diagnosis
from jaxeu.diagnosis.study import Study, study
from jaxeu.diagnosis.table import Table
from jaxeu.diagnosis.verdict import PARTS, Reading, overall
from jaxeu.fitting import gp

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
    """
    frames = {"data": data, "targets": targets}
    frames |= {k: v for k, v in {"pool": pool, "candidates": candidates}.items() if v is not None}
    tables = {role: Table(frame, role, _listed(na)) for role, frame in frames.items()}
    chosen = None if inputs is None else _listed(inputs)
    problem = pose(tables, response, chosen, _listed(log), _listed(category))
    return answer(tables, problem, more, probes, tolerance, seed)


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
    rows = len(problem.y)
    more = _within(10 * rows if more is None else more, "more", 1, MAX_MORE)
    probes, seed = _within(probes, "probes", 1, MAX_PROBES), _within(seed, "seed", 0, 2**32 - 1)
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 < tolerance < math.inf):
        raise ValueError(f"tolerance is {tolerance!r}; give a positive half-width")
    with precision.float64():
        found = study(problem, more, probes, seed, stage)

    reading = Reading(found, problem.scale, more, tolerance)
    table = reading.per_target()
    groups = [reading.group(table, off) for off in (False, True)]
    targets = problem.places["targets"].shown
    chosen = problem.places.get("candidates", problem.places["targets"]).shown.iloc[found.picks]
    noise = problem.scale.std * found.floor / BAND_STDS
    counts = np.unique(np.geomspace(1, more + 1, 40).round()) - 1
    return Diagnosis(
        verdict=overall([group for group in groups if group]),
        response=problem.response,
        rows=rows,
        dropped=len(tables["data"].frame) - rows,
        inputs=list(problem.kinds),
        more=more,
        probes=probes,
        tolerance=None if tolerance is None else float(tolerance),
        aleatoric=math.log(noise * math.sqrt(2 * math.pi * math.e)),
        **table[PARTS].mean().to_dict(),
        on_support=groups[0],
        off_support=groups[1],
        coverage=float(found.checked[2].mean()),
        next=_beside(chosen, pd.DataFrame({"value_nats": found.values})).reset_index(drop=True),
        notes=_notes(problem, found, more),
        warnings=_warnings(problem, found),
        per_target=_beside(targets, table).set_axis(tables["targets"].frame.index[targets.index]),
        _details={
            "off": found.off,
            "law": found.law,
            "floor": table["band_noise"].to_numpy(),
            "rows": (counts, np.array([reading.band_after_rows(count) for count in counts])),
            "probes": (found.probed.counts, reading.probed_bands),
            "checked": (*problem.scale.restore(found.checked[:2]), found.checked[2] == 1),
        },
    )


def _within(value: Any, name: str, least: int, most: int) -> int:
    if checks.count(value, name, least) > most:
        raise ValueError(f"{name} is {value:,}, but the limit is {most:,}")
    return int(value)


def _beside(inputs: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """A result gives way to a user's column of the same name."""
    results = results.rename(columns=lambda name: f"jaxeu_{name}" if name in inputs else name)
    return pd.concat([inputs, results.set_axis(inputs.index)], axis=1)


def _notes(problem: Problem, found: Study, more: int) -> list[str]:
    notes = list(problem.notes)
    for kind, label in ("category", "Categories"), ("time", "Times"):
        if names := [name for name, its in problem.kinds.items() if its == kind]:
            notes.append(f"{label}: {', '.join(names)}.")
    if "candidates" not in problem.places:
        notes.append("The candidates are the targets; --candidates says where you can measure.")
    if not (used := found.pooled.counts[-1]):
        notes.append("More rows are forecast from the rows themselves; --pool gives real inputs.")
    elif used < more:
        notes.append(f"The pool gave {used:,} of the further rows, and the rest are forecast.")
    if found.overstated is not None:
        notes.append(f"Past {gp.EXACT_ROWS:,} rows the GP has rank {gp.RANK:,} (FITC).")
    return notes


def _warnings(problem: Problem, found: Study) -> list[str]:
    warnings, held = [], found.checked[2]
    if held.mean() < 0.92 and binom.cdf(held.sum(), len(held), 0.95) < 0.05:
        warnings.append(
            "the bands are too narrow, so the model fits poorly. Check outliers and --log."
        )
    if found.rows < max(30, 5 * len(problem.kinds)):
        warnings.append("the rows are few for these inputs, so every figure leans on the prior.")
    on = ~found.off
    if found.overstated is not None and on.any() and found.overstated[on].mean() > 0.05:
        warnings.append(
            f"the low rank may overstate the epistemic term on the support, by up to about "
            f"{found.overstated[on].mean():.2f} nats. Rows near the targets alone would fit better."
        )
    return warnings
