"""What an estimator of the epistemic term is given, and what it may give back."""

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
    """One data set, as ``audit`` gives it to an estimator.

    The arrays are NumPy's, or traced if the estimator is compiled.
    """

    x: Any  # [n, d]
    y: Any  # [n]: real numbers, or classes counted from 0
    queries: Any  # [q, d]
    classes: int | None  # None for regression
    noise_variance: float | None  # None for classes, and where the noise is unknown or uneven
    seed: Any  # for generators that take no JAX key
    _offer: Offer | None = field(default=None, repr=False)

    def __repr__(self) -> str:
        return labelled_fields(self)

    @property
    def sample_prior(self) -> Callable[..., DataSet]:
        """``x, y = task.sample_prior(key, rows=None, repeats=0)`` is a fresh data set from the
        problem's prior, by default of its largest size. ``repeats`` more rows at each of that set's
        queries come last. It can be compiled and vectorised, and is equal for all of a problem's
        tasks, so it can key a cache. Reading it moves the estimator to the track that is told the
        prior."""
        if self._offer is None:
            raise ValueError("this task has no prior; only those that audit makes have one")
        self._offer.taken = True
        return self._offer.sample


class Estimate(NamedTuple):
    """What an estimator returns if its law's members do not hold its whole epistemic term, as for
    a GP. ``law`` is scored as a prediction: it has the batch shape ``[queries]`` or ``[members,
    queries]``, or is a ``Mixture``. ``epistemic`` is in nats, ``[queries]``."""

    law: Any
    epistemic: Any

    def __repr__(self) -> str:
        return labelled_fields(self)
