"""Cross-validation of a fitted model, whose hyperparameters stay as they are."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int
from sklearn.model_selection import GroupKFold

from jaxeu.fitting.head import HeadFit
from jaxeu.fitting.result import Fit, NormalFit
from jaxeu.forecasting.predictions import Outcomes, Predictions, Quantities, predict
from jaxeu.tables.response import Response

VALIDATED_ROWS = 1024
FOLDS, HEAD_FOLDS = 10, 5  # a head is fitted afresh in each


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
    size: float  # how many rows a prediction had, on average


def cross_validate(
    rng: np.random.Generator, fit: Fit, response: Response, groups: np.ndarray | None
) -> Validation:
    """Normal labels are left out one at a time, in closed form. Groups and other labels take
    folds, since a row's own pseudo-label would flatter its prediction."""
    everything = np.arange(len(fit.y))
    units, ordinary = everything if groups is None else groups, ~np.isin(everything, fit.outliers)
    folds = _folds(rng, units, ordinary, HEAD_FOLDS if isinstance(fit, HeadFit) else FOLDS)
    rows = np.concatenate([fold.scored for fold in folds])
    if isinstance(fit, NormalFit) and groups is None:
        predictions: Predictions = Quantities(response, *fit.leave_one_out(rows))
        size = len(fit.y) - 1.0
    else:  # every fold has the same shapes, so compiles once
        beliefs = (fit.given(everything, mask=fold.training) for fold in folds)
        each = [
            predict(response, fit, belief, fit.x[rows])[np.isin(rows, fold.scored)]
            for belief, fold in zip(beliefs, folds, strict=True)
        ]
        predictions = jax.tree.map(lambda *parts: np.concatenate(parts), *each)
        size = float(np.mean([fold.training.sum() for fold in folds]))
    return Validation(folds, rows, predictions, predictions.outcomes(fit.y[rows]), size)


def _folds(
    rng: np.random.Generator, groups: np.ndarray, ordinary: np.ndarray, count: int
) -> list[Fold]:
    """Each leaves out whole groups. They stop once they have scored enough rows."""
    labels, places = np.unique(groups, return_inverse=True)
    shuffled, folds, room = rng.permutation(labels)[places], [], VALIDATED_ROWS
    for training, held_out in GroupKFold(min(count, len(labels))).split(groups, groups=shuffled):
        if len(scored := rng.permutation(held_out[ordinary[held_out]])[:room]):
            folds.append(Fold(np.isin(np.arange(len(groups)), training) & ordinary, scored))
            room -= len(scored)
    return folds
