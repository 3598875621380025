"""What an estimator of the epistemic term is given."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Task:
    """One data set, as ``audit`` gives it to an estimator.

    The arrays are NumPy's, or traced if the estimator is compiled.
    """

    x: Any  # [n, d]
    y: Any  # [n]: real numbers, or classes counted from 0
    queries: Any  # [q, d]
    classes: int | None  # None for regression
    noise_variance: float | None  # None for classification
    seed: Any  # for generators that take no JAX key
