"""Trials → scores. Each is computed for every seed, and then averaged with its standard error."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from scipy.stats import rankdata, sem

STEADY = 0.01  # nats; a truth that moves less from the smallest size to the largest has not fallen
PRESENT = 0.1  # nats; a smaller truth is too near zero to decay falsely
CELLS = "size", "query"

Varied = Mapping[str, Sequence[int]]  # each setting's places along ``change``; 0 is no change


def scores(trials: xr.Dataset, varied: Varied) -> dict[str, Any]:
    """Over the problems in ``trials``, each of which has its unchanged trial."""
    base = trials.isel(change=0)
    largest = base.where(base.n == base.n.max("size")).max("size")
    falls = base.isel(size=0) - largest
    steady = (abs(falls.truth) < STEADY) & (base.truth.isel(size=0) > PRESENT) & (falls.n < 0)
    lawful = base.where(base.members > 0)
    cap = np.log(base.members.where(base.capped > 0))
    # Estimates that tie are picked alike, so a constant one picks at random.
    estimate = base.estimate.round(12)
    fall = base.worth.where(estimate == estimate.max("query")).mean("query")
    by_seed = {
        "error": errors(trials),
        "rank_correlation": _rank_correlation(base),
        "false_decay": falls.estimate.where(steady).mean(["problem", "query"]),
        "log_loss": _mean(lawful.log_loss),
        "excess_log_loss": _mean(lawful.log_loss - lawful.best_log_loss),
        "calibration": _mean(lawful.calibration),
        "error_from_cap": _mean((base.truth - cap).clip(0)),
        "fall": _mean(fall),
        "regret": _mean(base.worth.max("query") - fall),
    }
    movements = {}
    for name, places in varied.items():
        estimates = trials.estimate.isel(change=[0, *places])
        spans = estimates.max("change", skipna=False) - estimates.min("change", skipna=False)
        movements[name] = _summary(_mean(spans).where(spans.count() == base.truth.count()))
    summaries = {name: _summary(each) for name, each in by_seed.items()}
    return {
        **{name: mean for name, (mean, _) in summaries.items()},
        "cap": _summary(cap.mean(["problem", "size"]))[0],
        "movement": {name: mean for name, (mean, _) in movements.items()},
        "standard_errors": {name: error for name, (_, error) in summaries.items()}
        | {"movement": {name: error for name, (_, error) in movements.items()}},
    }


def errors(trials: xr.Dataset) -> xr.DataArray:
    """For each seed."""
    return _mean(abs(trials.estimate - trials.truth).isel(change=0))


def _mean(values: xr.DataArray) -> xr.DataArray:
    """Problems count alike, however many sizes and queries each has."""
    return values.mean([each for each in CELLS if each in values.dims]).mean("problem")


def _rank_correlation(base: xr.Dataset) -> xr.DataArray:
    """Spearman's, within each problem; pooling would reward knowing which problem it is.

    Where the estimate is constant it counts as 0, unless it is constant everywhere.
    """

    def centred_ranks(values: xr.DataArray) -> xr.DataArray:
        cells = values.stack(cell=CELLS)
        ranks = cells.copy(data=rankdata(cells, axis=-1, nan_policy="omit"))
        return ranks - ranks.mean("cell")

    # Truths that differ by less than a thousandth of a nat are ties, as are rounding errors.
    a, b = centred_ranks(base.estimate.round(12)), centred_ranks(base.truth.round(3))
    spreads = ((a * a).sum("cell") * (b * b).sum("cell")) ** 0.5
    each = (a * b).sum("cell") / spreads.where(spreads > 0)
    return (each.fillna(0) if each.count() else each).mean("problem")


def _summary(by_seed: xr.DataArray) -> tuple[float | None, float | None]:
    known = by_seed.dropna("seed").values
    mean = float(known.mean()) if len(known) else None
    return mean, float(sem(known)) if len(known) > 1 else None
