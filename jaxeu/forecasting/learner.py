"""The model whose error is forecast: jaxeu's own belief, or one whose error is measured by refits.

A measured learner's loss at a target is the belief's, plus what it loses by departing from the
belief's prediction. Cross-validation sets the level of that sum. Within the data, more rows lower
it along the learning curve that subsamples show.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.optimize import nnls

from jaxeu.fitting.head import HeadFit
from jaxeu.forecasting.accuracy import Accuracy, held_out_losses, level_std
from jaxeu.forecasting.current_fit import CurrentFit
from jaxeu.forecasting.further_rows import Source
from jaxeu.forecasting.learning_curves import LearningCurve
from jaxeu.forecasting.predictions import Outcomes
from jaxeu.forecasting.scoring import Point, expected_losses, real_losses
from jaxeu.forecasting.subsamples import Subsample, Subsampler

# Of further rows over the present ones, at which a measured curve is tabulated.
GROWTH = np.r_[0, np.geomspace(0.01, 1e4, 25)]
# Of a measured curve. On embeddings, a model with a fixed penalty gains more slowly, for longer.
EXPONENT, SLOW_EXPONENT = 0.5, 0.25
LEAST_LOSS = 1e-9  # of the belief's, for a model that makes no error
# Beyond the data the belief may be the one that is wrong, so a departure from it counts for less.
# This left no bias on the settling half of the backtest.
DEPARTURE_BEYOND = 0.7


class Learner(NamedTuple):
    """Its curves hold terms in nats, which ``accuracy`` turns into errors."""

    accuracy: Accuracy
    by_rows: LearningCurve
    by_runs: LearningCurve  # it starts after any pending runs
    by_groups: dict[Source, LearningCurve]
    held_out: Outcomes


class Validated(NamedTuple):
    """The validated rows, as fits to about one number of other rows predict them."""

    size: float
    losses: Float[np.ndarray, " n"]
    predicted: Point


class Falls(NamedTuple):
    """Each target's loss after further data, over its loss today."""

    by_runs: Float[np.ndarray, "counts targets"]  # at the counts of the belief's curve
    rows: int  # further ones, after which ...
    by_rows: float  # ... the targets beyond the data have this ratio


def subsampler(current: CurrentFit, seed: int) -> Subsampler:
    groups = current.data.groups if current.grouped else np.arange(current.rows)
    classes = current.fit.y.astype(int) if current.predictions.response.classes else None
    categories = current.data.values[:, current.encoding.categorical].astype(int)
    numbered = np.unique(groups, return_inverse=True)[1]
    return Subsampler(seed, numbered, current.validation.rows, classes, categories)


def validated(
    current: CurrentFit, sampler: Subsampler, predicted: Mapping[Subsample, Point]
) -> Validated:
    """From each fit's predictions at all the validated rows. A row's loss is its mean over the
    fits that did not see it, and its prediction is the first of theirs."""
    response, y = current.predictions.response, current.fit.y[sampler.scored]
    training = [sampler.training(subsample) for subsample in predicted]
    unseen, points = np.array([*map(sampler.unseen, training)]), np.array([*predicted.values()])
    losses = [real_losses(response, y, each, current.rows) for each in points]
    first = points[unseen.argmax(0), np.arange(len(y))]
    return Validated(float(np.mean([*map(len, training)])), np.average(losses, 0, unseen), first)


class MeasuredCurve(NamedTuple):
    """The mean loss is floor + excess × (rows / size)^exponent (Cortes et al., 1994)."""

    rows: int
    floor: float
    excess: float
    exponent: float

    @classmethod
    def of(
        cls, sizes: list[Validated], rows: int, least: float, exponent: float
    ) -> "MeasuredCurve":
        """By least squares in relative errors. The floor is at ``least`` or above.

        >>> sizes = [Validated(n, np.array([1 + 20 / n**0.5]), None) for n in (25, 100)]
        >>> print(MeasuredCurve.of(sizes, 100, 0, 0.5).loss(400).round(6))
        2.0
        """
        losses = np.array([each.losses.mean() for each in sizes]).clip(1e-300)
        least = min(least, losses.min())
        shape = (rows / np.array([each.size for each in sizes])) ** exponent
        design = np.c_[np.ones(len(sizes)), shape] * losses.max() / losses[:, None]
        floor, excess = nnls(design, 1 - least / losses)[0] * losses.max()
        return cls(rows, least + floor, excess, exponent)

    def loss(self, size: np.ndarray | float) -> np.ndarray:
        return self.floor + self.excess * (self.rows / np.asarray(size)) ** self.exponent


def measured_learner(
    current: CurrentFit,
    belief: Learner,
    predicted: Point,
    sizes: list[Validated],
    falls: Falls,
    unexplained: np.ndarray,
    exponent: float = EXPONENT,
) -> tuple[Learner, np.ndarray]:
    """The learner that gives these predictions at the targets; and its cross-validated losses,
    scaled to as many rows as the belief had for its own.

    ``unexplained`` is the share of a new class's surprise that is left after each count of runs.
    """
    accuracy, validation, whole = belief.accuracy, current.validation, sizes[-1]
    noise = accuracy.losses(0 * accuracy.now)
    usual = held_out_losses(current)
    held_out = validation.predictions
    quiet = usual * held_out.loss(0 * usual) / held_out.loss(held_out.epistemic)
    least = quiet.mean() / 2  # since the noise is not known well
    curve = MeasuredCurve.of(sizes, current.rows, least, exponent)

    def at_size(size: float) -> np.ndarray:
        return whole.losses * curve.loss(size) / curve.loss(whole.size)

    expected = usual + _departure(current, held_out.point, whole.predicted)
    level = max(at_size(current.rows).mean() / expected.mean(), LEAST_LOSS)
    departure = _departure(current, current.predictions.point, predicted)
    now = level * (accuracy.now + departure)
    if not isinstance(current.fit, HeadFit):
        now = np.where(accuracy.beyond, accuracy.now + DEPARTURE_BEYOND * departure, now)
    surprise = _surprise(current, now)

    counts = GROWTH * current.rows
    within = curve.loss(current.rows + counts) / curve.loss(current.rows)
    beyond = _beyond_ratios(falls, current.rows, counts, (noise / now).clip(max=1).mean())
    by_rows = now * np.where(accuracy.beyond, beyond[:, None], within[:, None]) + surprise
    by_runs = now * falls.by_runs + surprise * unexplained[:, None]
    noise = np.minimum.reduce([noise, by_rows.min(0), by_runs.min(0)])

    predictions = current.predictions.of_learner(predicted, noise, now + surprise)
    std = level_std(whole.losses, predictions.power)
    checked = held_out.of_learner(whole.predicted, level * expected, level * expected)
    learner = Learner(
        accuracy=Accuracy(
            predictions, accuracy.beyond | current.shifted, 1.0, std, accuracy.noise_range
        ),
        by_rows=LearningCurve(current.rows, counts, predictions.term(by_rows), np.zeros(1)),
        by_runs=belief.by_runs._replace(epistemic=predictions.term(by_runs)),
        by_groups={},
        held_out=checked.outcomes(current.fit.y[validation.rows]),
    )
    return learner, at_size(validation.size)


def _departure(current: CurrentFit, believed: Point, predicted: Point) -> np.ndarray:
    """What the belief expects other predictions to lose, beyond its own."""
    response, rows = current.predictions.response, current.rows
    theirs, own = (expected_losses(response, believed, a, rows) for a in (predicted, believed))
    return np.maximum(theirs - own, 0)


def _beyond_ratios(falls: Falls, rows: int, counts: np.ndarray, least: float) -> np.ndarray:
    """A curve of the measured form through the one known point. A rise is not extrapolated."""
    progress = (1 - np.sqrt(rows / (rows + counts))) / (1 - np.sqrt(rows / (rows + falls.rows)))
    ratios = 1 - (1 - falls.by_rows) * progress
    return ratios.clip(min(least, falls.by_rows), max(1, falls.by_rows))


def _surprise(current: CurrentFit, losses: np.ndarray) -> np.ndarray:
    """The further log loss at embeddings that are unlike any row.

    They may be of known classes, with the loss that the model expects, or of a new one, with the
    loss of a class that the rows lack. Nothing tells which, so the forecast is the geometric mean.
    """
    classes = len(current.predictions.response.classes)
    if not classes or not isinstance(current.fit, HeadFit):
        return 0 * losses
    return current.off * np.maximum(np.sqrt(losses * np.log(current.rows + classes)) - losses, 0)
