"""Cross-validation of a fitted model, whose hyperparameters stay as they are."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from jaxeu.fitting.result import GPFit, NormalFit
from jaxeu.forecasting.predictions import Outcomes, Predictions, Quantities, predict
from jaxeu.tables.response import Response

VALIDATED_ROWS = 1024
FOLDS = 10


class Validation(NamedTuple):
    """Rows against their predictions from the other rows, or from the other groups. Outliers are
    named apart, and left out."""

    rows: Int[np.ndarray, " n"]
    predictions: Predictions
    outcomes: Outcomes


def cross_validate(
    rng: np.random.Generator, fit: GPFit, response: Response, groups: np.ndarray | None
) -> Validation:
    """Normal labels are left out one at a time, in closed form. Groups and other labels take
    folds, since a row's own pseudo-label would flatter its prediction."""
    if isinstance(fit, NormalFit) and groups is None:
        rows = rng.permutation(len(fit.y))[:VALIDATED_ROWS]
        predictions: Predictions = Quantities(response, *fit.leave_one_out(rows))
    else:
        groups = np.arange(len(fit.y)) if groups is None else groups
        rows, predictions = _by_folds(rng, fit, response, groups)
    kept = ~np.isin(rows, fit.outliers)
    rows, predictions = rows[kept], predictions[kept]
    return Validation(rows, predictions, predictions.outcomes(fit.y[rows]))


def _by_folds(
    rng: np.random.Generator, fit: GPFit, response: Response, groups: np.ndarray
) -> tuple[np.ndarray, Predictions]:
    from sklearn.model_selection import GroupKFold  # it takes a second to load

    labels, places = np.unique(groups, return_inverse=True)
    splits = GroupKFold(min(FOLDS, len(labels))).split(
        groups, groups=rng.permutation(labels)[places]
    )
    folds: list[np.ndarray] = []
    for _, held_out in splits:
        if (room := VALIDATED_ROWS - sum(map(len, folds))) > 0:
            folds.append(rng.permutation(held_out)[:room])
    rows, everything, each = np.concatenate(folds), np.arange(len(groups)), []
    for fold in folds:  # every fold has the same shapes, so compiles once
        belief = fit.given(everything, mask=~np.isin(groups, groups[fold]))
        each.append(predict(response, belief, fit.x[rows])[np.isin(rows, fold)])
    return rows, jax.tree.map(lambda *parts: np.concatenate(parts), *each)
