"""Predictive laws: batches of distributions over a label."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeu.core.base import checks
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.numerics import log_or
from jaxeu.core.base.pytree import Pytree


class Categorical(Pytree):
    """Laws over classes, which lie on the last axis. Give ``probs`` or ``logits``.

    Zero probabilities and logits of ``-inf`` are allowed.

    >>> Categorical(logits=[0.0, 0.0, -float("inf")]).probs.tolist()
    [0.5, 0.5, 0.0]
    """

    _static = ("_from_logits",)
    _values: Array
    _from_logits: bool

    def __init__(self, *, probs: Numbers | None = None, logits: Numbers | None = None) -> None:
        if (probs is None) == (logits is None):
            given = "neither" if probs is None else "both"
            raise ValueError(f"Categorical takes exactly one of probs and logits, but got {given}")
        values = checks.probabilities(probs, "probs") if logits is None else _checked(logits)
        self._set(_values=values, _from_logits=logits is not None)

    @property
    def probs(self) -> Float[Array, "*batch classes"]:
        return jax.nn.softmax(self._values) if self._from_logits else self._values

    @property
    def logits(self) -> Float[Array, "*batch classes"]:
        """The logits as given, or the logarithms of ``probs``."""
        return self._values if self._from_logits else log_or(self._values, -math.inf)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self._values.shape[:-1]

    def __repr__(self) -> str:
        return f"Categorical({'logits' if self._from_logits else 'probs'}={self._values})"


def _checked(logits: Numbers) -> Array:
    values = checks.array(logits, "logits", checks.float_dtype(logits))
    if not values.ndim or not values.shape[-1]:
        raise ValueError(f"logits needs classes on its last axis, but has shape {values.shape}")
    top = values.max(-1, keepdims=True)
    message = "each row of logits needs a finite largest entry and no NaN, but one has {}"
    return jnp.asarray(checks.require(values, abs(top) < math.inf, message, shown=top))


class Normal(Pytree):
    """Gaussian laws. ``mean`` and ``std`` broadcast against each other.

    >>> Normal([0.0, 1.0], 2.0).std.tolist()
    [2.0, 2.0]
    """

    mean: Float[Array, " *batch"]
    std: Float[Array, " *batch"]

    def __init__(self, mean: Numbers, std: Numbers) -> None:
        dtype = checks.float_dtype(mean, std)
        centre, spread = checks.finite(mean, "mean", dtype), checks.positive(std, "std", dtype)
        shape = common_shape(mean=centre.shape, std=spread.shape)
        if checks.is_traced(centre):
            spread = spread + 0 * centre  # or a law whose mean is NaN would still have an entropy
        self._set(mean=jnp.broadcast_to(centre, shape), std=jnp.broadcast_to(spread, shape))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.mean.shape


Law = Categorical | Normal


class Mixture(Pytree):
    """A weighted mixture of ``components``, a law with the components on axis 0.

    >>> Mixture(Normal([0.0, 1.0], 1.0), weights=[1, 3]).weights.tolist()
    [0.25, 0.75]
    """

    components: Law
    weights: Float[Array, " components"]

    def __init__(self, components: Law, weights: Numbers | None = None) -> None:
        check_law(components, "components")
        if not components.batch_shape or not components.batch_shape[0]:
            raise ValueError(
                f"there are no members to mix in a law of batch shape {components.batch_shape}; "
                "stack one or more along an axis"
            )
        dtype = jax.tree.leaves(components)[0].dtype
        weights = jnp.asarray(checks.weights(weights, components.batch_shape[0], dtype))
        self._set(components=components, weights=weights)


def check_law(law: object, name: str) -> None:
    if not isinstance(law, Law):
        raise ValueError(
            f"{name} must be a law, but is a {type(law).__name__}; wrap it in "
            "Categorical(probs=...), Categorical(logits=...) or Normal(mean, std)"
        )


def common_shape(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        named = " and ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"the shapes of {named} do not broadcast together") from None
