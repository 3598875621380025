"""The learning curves of a linear head, from refits on subsamples.

With fewer rows than features, a head's prior widens as its rows grow, and its loss falls by far
more than its epistemic term. So its error is measured as a user's model's is.
"""

import numpy as np
from sklearn.metrics import pairwise_distances_argmin_min

from jaxeu.fitting.head import HeadFit
from jaxeu.forecasting.current_fit import CurrentFit
from jaxeu.forecasting.learner import Validated, subsampler, validated
from jaxeu.forecasting.learning_curves import LearningCurve, by_side, exponent
from jaxeu.forecasting.predictions import predict
from jaxeu.forecasting.subsamples import FRACTIONS, subsamples


def head_curves(current: CurrentFit, seed: int) -> tuple[list[Validated], LearningCurve]:
    """The validated rows' losses at each size, and the curve of the targets' epistemic terms."""
    fit, response, validation = current.fit, current.predictions.response, current.validation
    sampler, everything = subsampler(current, seed), np.arange(current.rows)
    sample, sizes, terms = np.concatenate(current.samples), [], []
    for fraction in FRACTIONS[:-1]:
        predicted, own = {}, []
        for subsample in subsamples(max(2, len(validation.folds)), 1, fraction):
            training = sampler.training(subsample)
            belief = fit.given(everything, np.isin(everything, training))
            held_out = predict(response, fit, belief, fit.x[validation.rows])
            predicted[subsample] = held_out.point
            if current.own_rows:
                own.append(
                    np.full(len(sample), held_out.epistemic[sampler.unseen(training)].mean())
                )
            else:
                own.append(np.asarray(belief.uncertainty(current.targets[sample]).epistemic))
        sizes.append(validated(current, sampler, predicted))
        terms.append(np.mean(own, 0))
    now = current.predictions.epistemic
    counts, past = np.r_[[each.size for each in sizes], current.rows], np.r_[terms, [now[sample]]]
    exponents = [exponent(counts, past[:, np.isin(sample, s)].mean(1)) for s in current.samples]
    curve = LearningCurve(current.rows, np.zeros(1, int), now[None], by_side(current, exponents))
    whole = Validated(validation.size, validation.outcomes.loss, validation.predictions.point)
    return [*sizes, whole], curve


def unexplained(current: CurrentFit, runs: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The share of their surprise that unfamiliar embeddings keep after the first ``counts`` of
    the runs. By the rule of succession it is 1 / (1 + the runs that lie among them)."""
    if not isinstance(fit := current.fit, HeadFit) or not current.off.any():
        return np.ones(len(counts))
    to_targets, to_rows = (
        pairwise_distances_argmin_min(fit.scaled(runs), fit.scaled(x))[1]
        for x in (current.targets[current.off], fit.x)
    )
    return 1 / (1 + np.r_[0, np.cumsum(to_targets < to_rows)][counts])
