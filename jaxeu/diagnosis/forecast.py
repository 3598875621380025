"""What more rows of the same would remove, when their inputs are unknown.

Resampling a table's own inputs only repeats them, and so finds that more rows teach little.
Looking back works better: fit a power law to the curve under fewer rows, and run it forward.

The law is for the function's variance over the noise's, exp(2 × term) − 1. The term itself is a
logarithm, so its curve steepens, and a power law through it forecasts too little.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxeu.diagnosis.model import Model

SUBSAMPLES = 8
OTHER_ROWS = 32  # rows outside a subsample, which stand for ordinary targets


class Thinned(NamedTuple):
    """Each component's view of the epistemic term, given random subsamples of the rows."""

    sizes: Int[np.ndarray, " sizes"]
    at_targets: Float[np.ndarray, "subsamples components sizes targets"]
    at_rows: Float[np.ndarray, "subsamples components sizes"]


def thin(
    rng: np.random.Generator, model: Model, targets: np.ndarray, sizes: Sequence[int]
) -> Thinned:
    """``sizes`` rise, to fewer than the rows."""
    terms = []
    for index in range(SUBSAMPLES):
        if index % 2 == 0:
            order = rng.permutation(np.flatnonzero(~model.outliers))
        order = order[::-1]  # two subsamples from opposite ends balance each other's luck
        kept, others = order[: sizes[-1]], order[sizes[-1] :][:OTHER_ROWS]
        places = np.concatenate([targets, model.rows[others]])
        terms.append(np.stack([model.terms_given(kept, size, places) for size in sizes], 1))
    at_targets, at_rows = np.split(np.array(terms), [len(targets)], -1)
    return Thinned(np.array(sizes), at_targets, at_rows.mean(-1))


def exponent(
    sizes: Float[np.ndarray, " sizes"], terms: Float[np.ndarray, "*batch sizes"]
) -> Float[np.ndarray, " *batch"]:
    """The b of exp(2 × terms) − 1 ∝ sizes⁻ᵇ, by least squares, and at least 0.

    >>> print(exponent(np.array([1, 4, 16]), np.log1p([8.0, 4.0, 2.0]) / 2).round(6))
    0.5
    """
    centred = np.log(sizes) - np.log(sizes).mean()
    logs = np.log(np.maximum(np.expm1(2 * terms), 1e-300))
    return np.maximum(-logs @ centred / (centred @ centred), 0)


def extend(
    sizes: Float[np.ndarray, " sizes"],
    known: Float[np.ndarray, "*batch sizes"],
    rate: Float[np.ndarray, " *#batch"],
    size: float,
) -> Float[np.ndarray, " *batch"]:
    """A curve at ``size``: between the known points in log size, and by its power law beyond.

    It never falls faster than 1 / size, the rate of a model with few parameters.

    >>> term = extend(np.array([10, 20]), np.log1p([3.0, 2.0]) / 2, np.array(0.5), 80)
    >>> print(np.expm1(2 * term).round(6))
    1.0
    """
    shares = [np.interp(np.log(size), np.log(sizes), one) for one in np.eye(len(sizes))]
    last, shrink = known @ shares, min(1, sizes[-1] / size)
    return np.maximum(np.log1p(np.expm1(2 * last) * shrink**rate) / 2, last * shrink)
