"""What kind of response a table has, and the range that it keeps to."""

import re
from typing import Literal, NamedTuple, get_args

import numpy as np
import pandas as pd

from jaxeu.tables.columns import Kind, name_key
from jaxeu.tables.wording import quoted, some

Likelihood = Literal["normal", "binary", "classes", "count"]

MAX_CLASSES = 12
LEAST_OF_CLASS = 3  # rows
LEAST_MEASURED = 5  # rows that are not censored
FEW_VALUES = 5  # whole numbers, which may only be labels
# Each ceiling, with what a response that has it is often called.
CEILINGS = {
    1.0: r"\b(fraction|frac|proportion|share|probability)\b",
    100.0: r"%|\b(percent\w*|pct|yield|conversion|purity|recovery)\b",
}


class Response(NamedTuple):
    name: str
    likelihood: Likelihood
    log: bool = False
    bounds: tuple[float, float] = (-np.inf, np.inf)
    classes: tuple[str, ...] = ()  # in sorted order


def check_likelihood(likelihood: str | None) -> None:
    if likelihood is not None and likelihood not in get_args(Likelihood):
        raise ValueError(
            f"likelihood is {likelihood!r}; give one of {', '.join(get_args(Likelihood))}"
        )


def read(
    values: pd.Series,
    kind: Kind,
    likelihood: str | None,
    log: bool,
    notes: list[str],
    classifies: bool | None = None,
    most_classes: int = MAX_CLASSES,
    sides: np.ndarray | None = None,
) -> tuple[Response, np.ndarray]:
    """The response and its labels: after any log, and with a class as its position in ``classes``.

    ``likelihood`` is the user's, if any, and ``classifies`` is said by their model. A value is only
    a limit where ``sides`` is not 0. Whatever is assumed goes into the ``notes``.
    """
    name = str(values.name)
    if values.nunique() == 1:
        raise ValueError(f"the response {name!r} is constant; name one that varies")
    if log and (kind != "number" or likelihood not in (None, "normal")):
        raise ValueError(f"--log is for a normal response; leave {name!r} off it")
    if censored := 0 if sides is None else int(np.count_nonzero(sides)):
        _check_censored(
            name, censored, len(values), classifies or likelihood not in (None, "normal")
        )
        notes.append(
            f"{name} is censored in {some(censored, 'row')}. Such a value is fitted as lying past "
            "its limit, and the chart draws it at its expected value. Runs count for less where "
            "their results would be censored too."
        )
        classifies = False
    if classifies is None:
        classifies = kind == "category" or values.nunique() == 2
    if likelihood in ("binary", "classes") or (likelihood is None and not log and classifies):
        return _classes(values, likelihood, most_classes, notes)
    if kind != "number":
        raise ValueError(
            f"the response {name!r} does not hold numbers, so it is taken as classes; leave out "
            "--likelihood and --log, and if you give a model, give a classifier"
        )
    y = values.to_numpy(float)
    if log:
        return Response(name, "normal", log=True), logged(values.astype(float)).to_numpy()
    if likelihood == "normal":
        return Response(name, "normal"), y
    whole, bounds = bool((y == y.round()).all()), _bounds(name, y)
    if likelihood == "count" and not (whole and y.min() >= 0):
        odd = y[(y < 0) | (y != y.round())][0]
        raise ValueError(
            f"counts are whole numbers from 0 up, but {name!r} holds {odd:g}; correct it, give "
            "--na if it means missing, or leave out --likelihood"
        )
    if likelihood == "count" or (whole and not censored and bounds[1] == np.inf and like_counts(y)):
        notes.append(f"{name} is taken as a count, which may be overdispersed.")
        return Response(name, "count", bounds=(0, np.inf)), y
    if whole and values.nunique() <= FEW_VALUES:
        notes.append(
            f"{name} is taken as a quantity. If its values are labels, pass --likelihood classes."
        )
    if np.isfinite(bounds[0]):
        within = f"between 0 and {bounds[1]:g}" if np.isfinite(bounds[1]) else "at 0 or above"
        notes.append(
            f"{name} is taken to stay {within}. To allow any value, pass --likelihood normal."
        )
    return Response(name, "normal", bounds=bounds), y


def _check_censored(name: str, censored: int, rows: int, other_likelihood: bool) -> None:
    if other_likelihood:
        raise ValueError(
            f"{name!r} has limits such as <0.5, which need a normal response; leave out "
            "--likelihood, and if you give a model, give a regressor"
        )
    if rows - censored < LEAST_MEASURED:
        raise ValueError(
            f"{name!r} is past a limit in all but {rows - censored} rows, and a fit needs "
            f"{LEAST_MEASURED} measured values; predict instead whether it is past the limit"
        )


def logged(values: pd.Series) -> pd.Series:
    if values.min() <= 0:
        raise ValueError(
            f"--log needs positive numbers, but {values.name!r} holds {values.min():g}; "
            "shift the column, or leave it off --log"
        )
    return np.log(values)


def like_counts(y: np.ndarray) -> bool:
    """Scores on a scale are whole too, but vary less, and have no long tail above zero."""
    skewness = ((y - y.mean()) ** 3).mean() / y.std() ** 3
    return bool(y.min() == 0 and y.var() > 0.7 * y.mean() and skewness > 0.5)


def _bounds(name: str, y: np.ndarray) -> tuple[float, float]:
    """A ceiling must show in the name, or in values that crowd beneath it.

    >>> _bounds("Yield (%)", np.array([3.0, 60])), _bounds("load", np.array([3.0, 60]))
    ((0, 100.0), (0, inf))
    """
    if y.min() < 0:
        return -np.inf, np.inf
    for ceiling, names in CEILINGS.items():
        crowded = (y > 0.95 * ceiling).sum() >= max(3, 0.02 * len(y)) and y.min() < 0.8 * ceiling
        if y.max() <= ceiling and (crowded or re.search(names, name_key(name).replace("_", " "))):
            return 0, ceiling
    return 0, np.inf


def _classes(
    values: pd.Series, likelihood: str | None, most: int, notes: list[str]
) -> tuple[Response, np.ndarray]:
    name, numbers = str(values.name), pd.to_numeric(values, errors="coerce")
    if numbers.notna().all():
        codes, found = pd.factorize(numbers, sort=True)
        classes = tuple(f"{each:.15g}" for each in found)
    else:
        classes = tuple(sorted(values.unique(), key=lambda label: (label.casefold(), label)))
        codes = pd.Index(classes).get_indexer(values)
    shown = quoted(classes, 6)
    if len(classes) > (most := 2 if likelihood == "binary" else most):
        raise ValueError(
            f"the response {name!r} has {len(classes):,} values ({shown}), but the limit is {most} "
            "classes; merge some. If it is a quantity and you give a model, give a regressor"
        )
    if len(classes) == 1:
        raise ValueError(f"the response {name!r} is constant; name one that varies")
    if rare := [c for c, n in zip(classes, np.bincount(codes), strict=True) if n < LEAST_OF_CLASS]:
        listed = quoted(rare, MAX_CLASSES)
        notes.append(f"{name} is seldom {listed}: correct a misspelling, or give --na for it.")
    if len(classes) == 2 and likelihood != "classes":
        notes.append(
            f"{name} is taken as yes or no; predictions are the probability of {classes[1]!r}."
        )
        return Response(name, "binary", classes=classes), codes
    notes.append(f"{name} is taken as {len(classes)} classes, in no order: {shown}.")
    return Response(name, "classes", classes=classes), codes
