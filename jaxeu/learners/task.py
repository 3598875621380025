"""What ``audit`` gives to an estimator of epistemic uncertainty, and what it may get back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jaxeu.core.base.printing import labelled_fields


class DataSet(NamedTuple):
    x: Any  # [n, d]
    y: Any  # [n]

    def __repr__(self) -> str:
        return labelled_fields(self)


@dataclass
class Offer:
    """The prior, and whether the estimator has asked for it."""

    sample: Callable[..., DataSet]
    taken: bool = False


@dataclass(frozen=True)
class Task:
    """One training set and its query inputs, as ``audit`` passes them to an estimator.

    The arrays are NumPy arrays, or traced JAX arrays if the estimator has ``compiled = True``.

    Attributes:
        x: the training inputs, ``[n, d]``.
        y: the training labels, ``[n]``: real numbers, or class indices from 0.
        queries: the inputs at which to estimate the epistemic uncertainty, ``[queries, d]``.
        classes: the number of classes, or ``None`` for regression.
        noise_variance: the true variance of the observation noise. It is ``None`` for
            classification, and where the noise is unknown or varies with the input.
        seed: an integer, for random generators that take no JAX key.

    For example, this estimator uses the distance to the nearest training input:

        def nearest(key, task):
            distances = np.linalg.norm(task.queries[:, None] - task.x, axis=-1)
            return np.log1p(distances.min(1))
    """

    x: Any
    y: Any
    queries: Any
    classes: int | None
    noise_variance: float | None
    seed: Any
    _offer: Offer | None = field(default=None, repr=False)

    def __repr__(self) -> str:
        return labelled_fields(self)

    @property
    def sample_prior(self) -> Callable[..., DataSet]:
        """A function that draws fresh data from the problem's prior, to tune or train on.

        Call it as ``x, y = task.sample_prior(key, rows=None, repeats=0)``. ``rows`` defaults to the
        problem's largest size. ``repeats`` appends that many further rows at each of the new data
        set's own queries. The function works under ``jit`` and ``vmap``. It compares equal across
        all the tasks of a problem, so it can serve as the key of a cache.

        An estimator that reads this property is marked as *told the prior*, and is ranked
        separately from those that are not.

        Raises:
            ValueError: if the task was not made by ``audit``.
        """
        if self._offer is None:
            raise ValueError("this task has no prior; only those that audit makes have one")
        self._offer.taken = True
        return self._offer.sample


class Estimate(NamedTuple):
    """A prediction and a separate estimate of its epistemic uncertainty, to return to ``audit``.

    An ensemble can return its members alone, since its estimate is their disagreement. Use this
    class for a method, such as a Gaussian process, that computes the two separately.

    Args:
        law: the predictive distribution, which is scored for log loss and calibration. It is a
            ``Normal``, ``Categorical`` or ``Bernoulli`` with batch shape ``[queries]`` or
            ``[members, queries]``, or a ``Mixture`` of those.
        epistemic: the estimated epistemic uncertainty in nats, ``[queries]``.

    For example, from a GP's posterior ``mean`` and ``variance`` of the function:

        noise = task.noise_variance
        eu.Estimate(eu.Normal(mean, np.sqrt(variance + noise)), np.log1p(variance / noise) / 2)
    """

    law: Any
    epistemic: Any

    def __repr__(self) -> str:
        return labelled_fields(self)
