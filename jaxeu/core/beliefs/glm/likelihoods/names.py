"""From a likelihood's name and options to the likelihood."""

from typing import Any

from jaxeu.core.base import checks
from jaxeu.core.beliefs.glm.likelihoods.classes import ClassLikelihood
from jaxeu.core.beliefs.glm.likelihoods.counts import CountLikelihood
from jaxeu.core.beliefs.glm.likelihoods.normal import NormalLikelihood
from jaxeu.core.beliefs.glm.likelihoods.protocol import Likelihood

NAMES = "normal", "bernoulli", "categorical", "poisson"
MAX_CLASSES = 128


def check_name(name: Any) -> None:
    if not isinstance(name, str) or name not in NAMES:
        raise ValueError(
            f"likelihood must be one of {', '.join(map(repr, NAMES))}, but is {name!r}"
        )


def variance(value: Any, name: str) -> Any:
    """One positive number; or None, if the evidence is to choose it."""
    if value is None or (isinstance(value, str) and value == "evidence"):
        return None
    if isinstance(value, str):
        raise ValueError(f'{name} must be a positive number or "evidence", but is {value!r}')
    return checks.scalar(checks.positive(value, name), name)


def _dispersion(value: Any) -> Any:
    """One number from 0 up; or None, if the data are to choose it."""
    if value is None:
        return None
    if isinstance(value, str):
        raise ValueError(f"dispersion must be a number from 0 up, or None, but is {value!r}")
    number = checks.finite(value, "dispersion", checks.float_dtype(value))
    message = "dispersion must not be negative, but is {}; 0 gives Poisson counts"
    return checks.scalar(checks.require(number, number >= 0, message), "dispersion")


def likelihood_of(
    name: str, classes: int | None, noise_variance: Any, dispersion: Any = None
) -> Likelihood:
    check_name(name)
    if dispersion is not None and name != "poisson":
        raise ValueError(f'dispersion is for the "poisson" likelihood; leave it out for {name!r}')
    if noise_variance is not None and name != "normal":
        raise ValueError(
            f'noise_variance is for the "normal" likelihood; leave it out for {name!r}'
        )
    if classes is not None and name != "categorical" and (name, classes) != ("bernoulli", 2):
        raise ValueError(f'classes is for the "categorical" likelihood; leave it out for {name!r}')
    if name == "categorical":
        if classes is None:
            raise ValueError(
                'a "categorical" likelihood needs classes=, the number of all the classes, '
                "including any that the data lack"
            )
        if checks.count(classes, "classes", least=2) > MAX_CLASSES:
            raise ValueError(f"there are {classes:,} classes, but the limit is {MAX_CLASSES}")
        return ClassLikelihood(int(classes))
    if name == "normal":
        return NormalLikelihood(variance(noise_variance, "noise_variance"))
    return (
        ClassLikelihood(None) if name == "bernoulli" else CountLikelihood(_dispersion(dispersion))
    )
