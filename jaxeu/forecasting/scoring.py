"""Losses of point predictions: the squared error in the response's units, or the log loss.

Predictions are ``[n, columns]``: one column for a quantity, or a probability for each class.
"""

import numpy as np
from jaxtyping import Float

from jaxeu.tables.response import Response

Point = Float[np.ndarray, "n columns"]
Losses = Float[np.ndarray, " n"]


def real_losses(response: Response, y: np.ndarray, predicted: Point, rows: int) -> Losses:
    """Against labels as the belief takes them. The model had so many ``rows``."""
    if response.classes:
        truth = np.eye(len(response.classes))[y.astype(int)]
    else:
        truth = (np.exp(y) if response.log else y.clip(*response.bounds))[:, None]
    return expected_losses(response, truth, predicted, rows)


def expected_losses(response: Response, truth: Point, predicted: Point, rows: int) -> Losses:
    """If ``truth`` is the right prediction. A squared error leaves out the noise.

    A forest can give a probability of 0, so none counts as less than Laplace's rule of succession
    gives to a class that the rows lack.
    """
    if not response.classes:
        return np.square(truth - predicted)[:, 0]
    return -(truth * np.log(np.maximum(predicted, 1 / (rows + len(response.classes))))).sum(1)
