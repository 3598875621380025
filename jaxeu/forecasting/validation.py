"""Cross-validation of a fitted model, whose hyperparameters stay as they are."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int
from sklearn.model_selection import GroupKFold

from jaxeu.fitting.result import GPFit, NormalFit
from jaxeu.forecasting.predictions import Outcomes, Predictions, Quantities, predict
from jaxeu.tables.response import Response

VALIDATED_ROWS = 1024
FOLDS = 10


class Fold(NamedTuple):
    training: np.ndarray  # a mask over all the rows
    scored: Int[np.ndarray, " n"]


class Validation(NamedTuple):
    """Rows against their predictions from the other rows, or from the other groups. Outliers are
    named apart, and left out."""

    folds: list[Fold]
    rows: Int[np.ndarray, " n"]  # those that the folds score, in turn
    predictions: Predictions
    outcomes: Outcomes


def cross_validate(
    rng: np.random.Generator, fit: GPFit, response: Response, groups: np.ndarray | None
) -> Validation:
    """Normal labels are left out one at a time, in closed form. Groups and other labels take
    folds, since a row's own pseudo-label would flatter its prediction."""
    everything = np.arange(len(fit.y))
    folds = _folds(
        rng, everything if groups is None else groups, ~np.isin(everything, fit.outliers)
    )
    rows = np.concatenate([fold.scored for fold in folds])
    if isinstance(fit, NormalFit) and groups is None:
        predictions: Predictions = Quantities(response, *fit.leave_one_out(rows))
    else:  # every fold has the same shapes, so compiles once
        beliefs = (fit.given(everything, mask=fold.training) for fold in folds)
        each = [
            predict(response, fit, belief, fit.x[rows])[np.isin(rows, fold.scored)]
            for belief, fold in zip(beliefs, folds, strict=True)
        ]
        predictions = jax.tree.map(lambda *parts: np.concatenate(parts), *each)
    return Validation(folds, rows, predictions, predictions.outcomes(fit.y[rows]))


def _folds(rng: np.random.Generator, groups: np.ndarray, ordinary: np.ndarray) -> list[Fold]:
    """Each leaves out whole groups. They stop once they have scored enough rows."""
    labels, places = np.unique(groups, return_inverse=True)
    shuffled, folds, room = rng.permutation(labels)[places], [], VALIDATED_ROWS
    for training, held_out in GroupKFold(min(FOLDS, len(labels))).split(groups, groups=shuffled):
        if len(scored := rng.permutation(held_out[ordinary[held_out]])[:room]):
            folds.append(Fold(np.isin(np.arange(len(groups)), training) & ordinary, scored))
            room -= len(scored)
    return folds
