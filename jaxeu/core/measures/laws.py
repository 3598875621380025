"""Predictive distributions, which the code calls laws. Each object is a batch of them.

``Categorical`` and ``Normal`` are here, and jaxeu's other distributions have a file each. A user's
``Law`` is tabulated on its support, and is then treated as a categorical distribution.
"""

import math
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeu.core.base import block_size, checks, precision
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.numerics import einsum, log_or
from jaxeu.core.base.precision import in_beliefs_precision, in_labels_precision
from jaxeu.core.base.printing import labelled
from jaxeu.core.base.pytree import Pytree, unchecked

MASS_TOLERANCE = 1e-3  # how far from 1 the total probability on a stated support may be
BINARY_HEAD = (
    "For a binary head with one output, use Bernoulli, or give both classes: "
    "logits=concatenate([zeros_like(z), z], -1), or probs=concatenate([1 - p, p], -1)"
)


@runtime_checkable
class Law(Protocol):
    """The protocol for a batch of probability distributions over one number.

    Implement it to use a distribution that jaxeu lacks. Any class with these three members works in
    ``decompose``, ``entropy``, ``surprisal``, ``value`` and ``Mixture``, and need not inherit from
    this one. jaxeu evaluates ``log_prob`` at every outcome of ``support`` and sums over them. It
    raises ``ValueError`` if the total probability there differs from 1 by more than 0.001.

        class Geometric:
            def __init__(self, p):
                self.p = jnp.asarray(p)
                self.batch_shape = self.p.shape

            def log_prob(self, outcome):
                return outcome * jnp.log1p(-self.p) + jnp.log(self.p)

            def support(self):
                return jnp.arange(200), 1.0

        eu.decompose(Geometric([0.2, 0.6]))
    """

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the batch of distributions."""

    def log_prob(self, outcome: Any) -> Any:
        """The log probability or log density of ``outcome``, which broadcasts against the batch."""

    def support(self) -> tuple[Any, Any]:
        """The points over which to sum or integrate, shared by the whole batch.

        Returns:
            Increasing outcomes ``[k]`` that cover every distribution in the batch, and their
            weights: 1 for a discrete distribution, or a quadrature rule's ``[k]`` for a density.
        """


class Categorical(Pytree):
    """A batch of categorical distributions over the classes 0, 1, 2, …

    Give exactly one of the two arguments. For a binary classifier with one output, use
    ``Bernoulli``.

    Args:
        probs: class probabilities, ``[*batch, classes]``. Zeros are allowed. Each row must sum to 1
            within 0.009, and is then normalised.
        logits: unnormalised log probabilities, ``[*batch, classes]``. ``-inf`` is allowed.

    Raises:
        ValueError: if both arguments or neither are given, or a row is not a valid distribution.
            Under ``jit``, an invalid row gives NaN instead.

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
        values = class_probabilities(probs, "probs") if logits is None else _checked(logits)
        self._set(_values=values, _from_logits=logits is not None)

    @property
    def probs(self) -> Float[Array, "*batch classes"]:
        """The class probabilities, ``[*batch, classes]``."""
        return jax.nn.softmax(self._values) if self._from_logits else self._values

    @property
    def logits(self) -> Float[Array, "*batch classes"]:
        """The logits as they were given, or else the logs of ``probs``: ``[*batch, classes]``."""
        return self._values if self._from_logits else log_or(self._values, -math.inf)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the batch, which excludes the axis of classes."""
        return self._values.shape[:-1]

    def log_prob(self, outcome: Numbers) -> Float[Array, " *batch"]:
        """The log probability of the class index ``outcome``, which broadcasts with the batch."""
        log_probs = jax.nn.log_softmax(self.logits)
        label, factor = checks.indices(outcome, "outcome", log_probs.shape[-1], log_probs.dtype)
        return log_probs[*jnp.indices(self.batch_shape, sparse=True), label] * factor

    def support(self) -> tuple[Array, float]:
        """The class indices, and a weight of 1."""
        return jnp.arange(self._values.shape[-1]), 1.0

    def __repr__(self) -> str:
        return labelled("Categorical", {"logits" if self._from_logits else "probs": self._values})


def categorical(values: Array, from_logits: bool = False) -> Categorical:
    """Build a ``Categorical`` without checking its values."""
    return unchecked(Categorical, _values=values, _from_logits=from_logits)


def from_logits(law: Categorical) -> bool:
    """Whether ``law`` stores logits, so that reading ``law.probs`` allocates a new array."""
    return law._from_logits


def class_probabilities(value: Any, name: str) -> Array:
    given = checks.array(value, name, checks.float_dtype(value))
    if given.shape[-1:] == (1,):
        message = f"{name} has a single class, whose probability is {{}}. {BINARY_HEAD}"
        given = checks.require(given, abs(given - 1) <= checks.SUM_TOLERANCE, message)
    return checks.probabilities(given, name)


def _checked(logits: Numbers) -> Array:
    values = checks.array(logits, "logits", checks.float_dtype(logits))
    if not values.ndim or not values.shape[-1]:
        raise ValueError(f"logits needs classes on its last axis, but has shape {values.shape}")
    if values.shape[-1] == 1:
        raise ValueError(f"logits has shape {values.shape}, which is one class. {BINARY_HEAD}")
    top = values.max(-1, keepdims=True)
    message = "each row of logits needs a finite largest entry and no NaN, but one has {}"
    return jnp.asarray(checks.require(values, abs(top) < math.inf, message, shown=top))


class Normal(Pytree):
    """A batch of normal (Gaussian) distributions over one real number.

    Args:
        mean: the means, ``[*batch]``.
        std: the standard deviations, which broadcast against ``mean``. Both are kept as attributes,
            broadcast to the batch shape.

    Raises:
        ValueError: if a mean is not finite, a standard deviation is not positive, or the shapes do
            not broadcast. Under ``jit``, an invalid value gives NaN instead.

    >>> Normal([0.0, 1.0], 2.0).std.tolist()
    [2.0, 2.0]
    """

    mean: Float[Array, " *batch"]
    std: Float[Array, " *batch"]

    def __init__(self, mean: Numbers, std: Numbers) -> None:
        dtype = checks.float_dtype(mean, std)
        centres, stds = checks.finite(mean, "mean", dtype), checks.positive(std, "std", dtype)
        shape = common_shape(mean=centres.shape, std=stds.shape)
        given = checks.array(mean, "mean")
        precision.check_gaps(given, "the means", dtype, stds)
        if precision.needs_float64(given, stds, dtype):
            centres, stds = (np.broadcast_to(a, shape).astype(np.float64) for a in (given, stds))
            self._set(mean=centres, std=stds)
            return
        if checks.is_traced(centres):
            stds = checks.tainted(stds, centres)  # or a NaN mean would still have an entropy
        self._set(mean=jnp.broadcast_to(centres, shape), std=jnp.broadcast_to(stds, shape))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the batch of distributions."""
        return self.mean.shape

    @property
    def keeps_float64(self) -> bool:
        """Internal: see ``precision.in_beliefs_precision``."""
        return precision.is_numpy_float64(self.mean)

    @in_beliefs_precision
    def log_prob(self, outcome: Numbers) -> Float[Array, " *batch"]:
        """The log density at ``outcome``, which broadcasts against the batch."""
        dtype = checks.float_dtype(self.mean, outcome)
        gap = checks.finite(outcome, "outcome", dtype) - self.mean
        if (lost := precision.rounding(outcome, dtype)) is not None:
            gap += lost.astype(dtype)
        return -(normal_entropy(self.std) + ((gap / self.std) ** 2 - 1) / 2)

    @in_labels_precision
    def support(self) -> tuple[Array, Array]:
        """A grid of 4,001 points out to 9 standard deviations from every mean, and its spacing.

        This is the grid of Young (2026). jaxeu's own measures use adaptive quadrature instead.
        """
        low, high = (self.mean - 9 * self.std).min(), (self.mean + 9 * self.std).max()
        return jnp.linspace(low, high, 4001, retstep=True)


def normal_entropy(std: Array) -> Array:
    return jnp.log(std) + math.log(2 * math.pi * math.e) / 2


BuiltIn = Categorical | Normal


class Table(NamedTuple):
    """A distribution tabulated as a categorical, with one class for each outcome of its support."""

    classes: Categorical
    outcomes: Float[Array, " k"]
    log_weights: Float[Array, " k"]

    @classmethod
    def of(cls, law: Law) -> "Table":
        if hasattr(law, "__table__"):
            return law.__table__()
        outcomes, weights = (checks.array(part, "support()") for part in law.support())
        if outcomes.ndim != 1 or weights.shape not in ((), outcomes.shape):
            raise ValueError(
                "support() must give outcomes [k], and one weight or k of them, but gave shapes "
                f"{outcomes.shape} and {weights.shape}"
            )
        rising = (outcomes[1:] > outcomes[:-1]).all()
        message = "the outcomes of support() must rise; sort them, and their weights"
        weights = checks.require(
            checks.positive(weights, "the support's weights"), rising, message, 0
        )
        log_weights = jnp.broadcast_to(jnp.log(weights), outcomes.shape)
        if isinstance(law, Categorical):
            return cls(law, outcomes, log_weights)
        batch = tuple(law.batch_shape)
        cure = "give fewer inputs at a time, or a shorter support"
        block_size.check_fits(4 * len(outcomes) * math.prod(batch), "the law's table", cure)
        logs = jnp.asarray(law.log_prob(outcomes.reshape(-1, *(1,) * len(batch))))
        logs = jnp.moveaxis(jnp.broadcast_to(logs, (len(outcomes), *batch)), 0, -1)
        masses = jnp.exp(logs + log_weights)
        total = masses.sum(-1, keepdims=True)
        message = "a distribution has mass {} on its support(), and not 1; make that wider or finer"
        total = checks.require(total, abs(total - 1) < MASS_TOLERANCE, message)
        return cls(categorical(masses / total), jnp.asarray(outcomes), log_weights)

    def mean_log_weight(self) -> Float[Array, " *batch"]:
        """The distribution's entropy minus that of ``classes``. Divergences need no correction."""
        return einsum("...k,k->...", self.classes.probs, self.log_weights)


def check_law(law: object, name: str) -> None:
    if not isinstance(law, BuiltIn) and not isinstance(law, Law):
        kind = f"{type(law).__module__.partition('.')[0]}.{type(law).__name__}"
        raise ValueError(
            f"{name} must be a law, but is a {kind}; wrap it in Categorical(probs=...), "
            "Categorical(logits=...), Normal(mean, std) or another of jaxeu's distributions, or "
            "give it the members of jaxeu.Law"
        )


def common_shape(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        shape = np.broadcast_shapes(*shapes.values())
    except ValueError:
        named = " and ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"the shapes of {named} do not broadcast together") from None
    what = f"{' and '.join(shapes)}, broadcast to {shape},"
    block_size.check_fits(2 * math.prod(shape), what, "check their axes")
    return shape
