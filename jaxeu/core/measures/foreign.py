"""Reads the distributions of torch, NumPyro and distrax, recognising them by class name.

None of those libraries is imported. Every distribution argument passes through ``native``.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxeu.core.base import checks
from jaxeu.core.measures.bernoulli import Bernoulli
from jaxeu.core.measures.counts.poisson import Poisson
from jaxeu.core.measures.dirichlet import Dirichlet
from jaxeu.core.measures.laws import Categorical, Normal
from jaxeu.core.measures.multivariate import MultivariateNormal

LIBRARIES = "torch", "numpyro", "distrax"
# Members that copy, check or summarise a distribution. A subclass may override these, and special
# methods such as ``__init__``, and still be the distribution that its parameters describe.
HARMLESS = frozenset(
    {"tree_flatten", "tree_unflatten", "expand", "infer_shapes"}
    | {"arg_constraints", "validate_args", "_validate_sample"}
    | {"mean", "median", "mode", "stddev", "variance", "entropy", "kl_divergence"}
)


def library_class(thing: Any) -> type | None:
    """The library's own class of a distribution, even if a user has derived another from it."""
    kinds = (kind for kind in type(thing).__mro__ if _package(kind) in LIBRARIES)
    return next(kinds, None) if hasattr(type(thing), "log_prob") else None


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def check_not_overridden(distribution: object) -> None:
    """Refuse a subclass that redefines a library's distribution, or one of jaxeu's own.

    The measures read the parameters alone, so they would describe the parent class.
    """
    classes = type(distribution).__mro__
    known = (kind for kind in classes if _package(kind) in (*LIBRARIES, "jaxeu"))
    if (parent := next(known, None)) is None or not hasattr(parent, "log_prob"):
        return
    overridden = [
        name
        for subclass in classes[: classes.index(parent)]
        for name, member in vars(subclass).items()
        if hasattr(parent, name) and _redefines(name, member)
    ]
    if "log_prob" in getattr(distribution, "__dict__", ()):
        overridden.append("log_prob")
    if overridden:
        raise ValueError(
            f"{type(distribution).__name__} overrides {', '.join(dict.fromkeys(overridden))} of "
            f"{_package(parent)}'s {parent.__name__}, so jaxeu cannot read it from its parameters; "
            f"write a plain class with the members of jaxeu.Law, or give a {parent.__name__} "
            "itself if the distribution is the same"
        )


def _redefines(name: str, member: object) -> bool:
    is_code = callable(member) or hasattr(member, "__get__")  # a method or a property
    return name == "support" or (is_code and name not in HARMLESS and not name.startswith("__"))


def kind_of(thing: Any) -> str:
    """Its ``library_class``'s name, or an empty one."""
    return getattr(library_class(thing), "__name__", "")


def part(distribution: Any, *names: str) -> Any:
    """An attribute that the libraries name differently."""
    return next(getattr(distribution, name) for name in names if hasattr(distribution, name))


def native(law: Any) -> Any:
    """A library's distribution converted to jaxeu's own; anything else unchanged."""
    if (kind := library_class(law)) is None or kind.__name__ in READERS:
        check_not_overridden(law)
    if kind is None:
        return law
    name = f"{_package(kind)}'s {kind.__name__}"
    if kind.__name__ == "MixtureSameFamily":
        raise ValueError(
            f"{name} is already a mixture, and cannot be a member; give its components"
        )
    if kind.__name__ not in READERS:
        if type(law) is not kind:
            name = f"{type(law).__name__}, a subclass of {name}"
        raise ValueError(
            f"jaxeu has no law for {name}; give a Normal, MultivariateNormal, Categorical, "
            "Bernoulli, Poisson, Dirichlet or Beta, or write a class with the members of jaxeu.Law"
        )
    return READERS[kind.__name__](law)


def _arrays(distribution: Any, *names: str) -> list[Any]:
    return [checks.array(getattr(distribution, name), name) for name in names]


def _chances(distribution: Any) -> dict[str, Any]:
    """``probs`` or ``logits``, whichever it was given and so stored first: the other is rounded,
    and torch also clamps it."""
    stored = vars(vars(distribution).get("_categorical", distribution))  # torch's one-hot laws
    given = (name.lstrip("_") for name, value in stored.items() if value is not None)
    name = next((name for name in given if name in ("probs", "logits")), "logits")
    return {name: _arrays(distribution, name)[0]}


def _beta(distribution: Any) -> Dirichlet:
    names = (
        ("beta", "alpha")
        if hasattr(distribution, "alpha")
        else ("concentration0", "concentration1")
    )
    both = _arrays(distribution, *names)
    xp: Any = jnp if any(map(checks.is_traced, both)) else np
    return Dirichlet(xp.stack(xp.broadcast_arrays(*both), -1))


def _multivariate(distribution: Any) -> MultivariateNormal:
    covariance = part(distribution, "covariance_matrix", "covariance")
    covariance = covariance() if callable(covariance) else covariance
    mean = checks.array(distribution.loc, "loc")
    return MultivariateNormal(mean, checks.array(covariance, "covariance"))


def _independent(distribution: Any) -> Any:
    base = native(part(distribution, "base_dist", "distribution"))
    if not (axes := distribution.reinterpreted_batch_ndims):
        return base
    if axes > 1 or not isinstance(base, Normal):
        raise ValueError(
            f"jaxeu has no joint law for an Independent {type(base).__name__} over {axes} of its "
            "axes, but only for a Normal over one; give its base, for each coordinate's own terms"
        )
    identity = jnp.eye(base.batch_shape[-1], dtype=base.std.dtype)
    return MultivariateNormal(base.mean, base.std[..., None] ** 2 * identity)


def _expanded(distribution: Any) -> Any:
    base, batch = native(distribution.base_dist), tuple(distribution.batch_shape)
    axes = len(base.batch_shape)
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, batch + leaf.shape[axes:]), base)


_READERS: dict[str, Callable[[Any], Any]] = {
    "Normal": lambda given: Normal(*_arrays(given, "loc", "scale")),
    "Categorical CategoricalProbs CategoricalLogits Softmax OneHotCategorical "
    "OneHotCategoricalStraightThrough": lambda given: Categorical(**_chances(given)),
    "Bernoulli BernoulliProbs BernoulliLogits": lambda given: Bernoulli(**_chances(given)),
    "Poisson": lambda given: Poisson(*_arrays(given, "rate")),
    "Dirichlet": lambda given: Dirichlet(*_arrays(given, "concentration")),
    "Beta": _beta,
    "MultivariateNormal LowRankMultivariateNormal MultivariateNormalDiag MultivariateNormalTri "
    "MultivariateNormalFullCovariance MultivariateNormalDiagPlusLowRank "
    "MultivariateNormalFromBijector": _multivariate,
    "Independent": _independent,
    "ExpandedDistribution": _expanded,
}
READERS = {name: reader for names, reader in _READERS.items() for name in names.split()}
