"""Sets the model beside its rivals: would a better model help more than any data?"""

from typing import NamedTuple

import numpy as np

from jaxeu.diagnosis.own_model import ModelStudy
from jaxeu.diagnosis.result import BetterModel, Rival
from jaxeu.diagnosis.study import Study
from jaxeu.diagnosis.verdict import Assessment, is_worthwhile
from jaxeu.forecasting.accuracy import optimism
from jaxeu.forecasting.baselines import baseline_losses, clearly_lower


class Rivals(NamedTuple):
    errors: dict[str, float]  # in cross-validation: of the "model", and of the baselines
    best: Rival
    best_error: float
    wins: bool  # clearly, and by a margin that is worth having
    belief_error: float


def compare(study: Study, model: ModelStudy | None) -> Rivals:
    """With a user's model, jaxeu's belief is one of its rivals."""
    current, power = study.current, study.current.predictions.power
    belief, rivals = current.validation.outcomes.loss, baseline_losses(current)
    own = belief if model is None else model.losses

    def error(losses: np.ndarray) -> float:
        return float(losses.mean() ** power)

    errors = {name: error(each) for name, each in ({"model": own} | rivals).items()}
    belief = belief * (1 + optimism(current))
    if model is not None:
        rivals["belief"] = belief
    best = min(rivals, key=lambda name: rivals[name].mean())
    wins = is_worthwhile(error(own), error(rivals[best])) and clearly_lower(
        current, rivals[best], own
    )
    return Rivals(errors, best, error(rivals[best]), bool(wins), error(belief))  # type: ignore[arg-type]


def better_model(rivals: Rivals, users: Assessment, members: np.ndarray) -> BetterModel:
    """The best rival's error at these targets. Within the data it is the belief's, scaled by their
    ratio in cross-validation. Only the belief has a forecast beyond them."""
    study = users.study
    learner, accuracy = study.learner, study.learner.accuracy
    ratio = (rivals.best_error / rivals.belief_error) ** (1 / accuracy.power)
    learner = learner._replace(accuracy=accuracy.times(np.where(study.reach.beyond, 1, ratio)))
    theirs = Assessment(study, learner, users.costs, None, None)

    levels_off = False
    if (within := ~study.reach.beyond).any():
        own, other = users.forecast(within), theirs.forecast(within)
        levels_off = not is_worthwhile(own.now, own.after) and own.low > other.high
    forecast = theirs.forecast(members)
    return BetterModel(
        name=rivals.best,
        is_limit=rivals.wins or levels_off,
        wins=rivals.wins,
        cross_validated=rivals.best_error,
        error=forecast.now,
        low=forecast.now_low,
        high=forecast.now_high,
        after_rows=forecast.after,
    )
