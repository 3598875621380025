"""Worlds that are drawn from the belief, in which a model can be refitted beyond the data.

Each world is one function from the posterior. It labels the further inputs, with noise, and is the
truth at the targets.
"""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from scipy.special import expit, softmax

from jaxeu.core.beliefs.glm.model import GLM
from jaxeu.forecasting.current_fit import CurrentFit
from jaxeu.forecasting.predictions import predict
from jaxeu.forecasting.scoring import Point, expected_losses
from jaxeu.tables.response import Response


class Worlds(NamedTuple):
    response: Response
    rows: int  # of the data
    labels: Float[np.ndarray, "worlds further"]  # in the response's units, or classes' numbers
    truth: Float[np.ndarray, "worlds targets columns"]
    noise: Float[np.ndarray, " targets"]  # what a squared error has besides

    def losses(self, world: int, predicted: Point) -> Float[np.ndarray, " targets"]:
        return self.noise + expected_losses(self.response, self.truth[world], predicted, self.rows)


def draw_worlds(
    current: CurrentFit, further: np.ndarray, targets: np.ndarray, count: int
) -> Worlds:
    """Call it in float64."""
    rng, fit, response = current.rng, current.fit, current.predictions.response
    key, x = jax.random.key(rng.integers(2**32)), np.concatenate([further, targets])
    outputs = np.asarray(fit.belief.sample_functions(key, x, count))
    if response.classes:
        if response.likelihood == "binary":
            truth = np.stack([expit(-outputs), expit(outputs)], -1)
        else:
            truth = softmax(outputs, -1)
        labels = rng.multinomial(1, truth[:, : len(further)]).argmax(-1)
        return Worlds(
            response, current.rows, labels, truth[:, len(further) :], 0 * x[len(further) :, 0]
        )

    expected = predict(response, fit, fit.belief, x)
    if response.likelihood == "count":
        assert isinstance(fit.belief, GLM)
        means, dispersion = np.exp(outputs), max(float(fit.belief.dispersion), 1e-9)
        labels = rng.poisson(rng.gamma(1 / dispersion, dispersion * means))
    else:
        std = expected.noise_std
        means, labels = (_restored(current, a) for a in (outputs, rng.normal(outputs, std)))
    noise = expected.loss(0 * expected.epistemic)[len(further) :]
    truth = means[:, len(further) :, None]
    return Worlds(response, current.rows, labels[:, : len(further)], truth, noise)


def _restored(current: CurrentFit, values: np.ndarray) -> np.ndarray:
    """In the response's units and range. If the rows are positive, a model may take their logs."""
    response, least = current.predictions.response, current.fit.y.min()
    if response.log:
        return np.exp(values)
    return values.clip(least / 10 if least > 0 else response.bounds[0], response.bounds[1])
