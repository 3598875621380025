"""Bernoulli distributions. Divergences treat them as two classes; the rest uses the log-sigmoid."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base import checks
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.numerics import log_or
from jaxeu.core.base.printing import labelled
from jaxeu.core.base.pytree import Pytree
from jaxeu.core.measures.laws import Table, categorical


class Bernoulli(Pytree):
    """A batch of Bernoulli distributions over the outcomes 0 and 1.

    Use it for a binary classifier with one output: there is no axis of classes. Give exactly one of
    the two arguments.

    Args:
        probs: the probability of a 1, ``[*batch]``.
        logits: the log odds of a 1, ``[*batch]``, which may be infinite. They stay accurate where
            the probability would round to 1.

    Raises:
        ValueError: if both arguments or neither are given, a probability is outside [0, 1], or a
            logit is NaN. Under ``jit``, an invalid value gives NaN instead.

    >>> Bernoulli(logits=[0.0, float("inf")]).probs.tolist()
    [0.5, 1.0]
    """

    _static = ("_from_logits",)
    _values: Array
    _from_logits: bool

    def __init__(self, *, probs: Numbers | None = None, logits: Numbers | None = None) -> None:
        if (probs is None) == (logits is None):
            given = "neither" if probs is None else "both"
            raise ValueError(f"Bernoulli takes exactly one of probs and logits, but got {given}")
        if logits is None:
            values = checks.between(probs, "probs", 0, 1, checks.float_dtype(probs))
        else:
            values = checks.between(
                logits, "logits", -math.inf, math.inf, checks.float_dtype(logits)
            )
        self._set(_values=jnp.asarray(values), _from_logits=logits is not None)

    @property
    def probs(self) -> Float[Array, " *batch"]:
        """The probability of a 1, ``[*batch]``."""
        return jax.nn.sigmoid(self._values) if self._from_logits else self._values

    @property
    def logits(self) -> Float[Array, " *batch"]:
        """The log odds of a 1, ``[*batch]``."""
        if self._from_logits:
            return self._values
        no, yes = self._log_probs()
        return yes - no

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the batch of distributions."""
        return self._values.shape

    def log_prob(self, outcome: Numbers) -> Float[Array, " *batch"]:
        """The log probability of ``outcome``, 0 or 1, which broadcasts against the batch."""
        label, factor = checks.indices(outcome, "outcome", 2, self._values.dtype)
        no, yes = self._log_probs()
        return jnp.where(label == 1, yes, no) * factor

    def support(self) -> tuple[Array, float]:
        """The outcomes 0 and 1, and a weight of 1."""
        return jnp.arange(2), 1.0

    def _log_probs(self) -> tuple[Array, Array]:
        given = self._values
        if self._from_logits:
            return jax.nn.log_sigmoid(-given), jax.nn.log_sigmoid(given)
        no = jnp.where(given == 1, -math.inf, jnp.log1p(-jnp.where(given == 1, 0, given)))
        return no, log_or(given, -math.inf)

    def __table__(self) -> Table:
        both = self._log_probs() if self._from_logits else (1 - self._values, self._values)
        classes = categorical(jnp.stack(both, -1), self._from_logits)
        return Table(classes, jnp.arange(2), jnp.zeros(2, self._values.dtype))

    def __repr__(self) -> str:
        return labelled("Bernoulli", {"logits" if self._from_logits else "probs": self._values})


def bernoulli_entropy(law: Bernoulli) -> Float[Array, " *batch"]:
    """Computed from logs, so the likelier outcome counts even if its probability rounds to 1."""
    logs = jnp.stack([law.log_prob(0), law.log_prob(1)])
    logs = jnp.where(logs == -math.inf, 0, logs)
    return (jnp.exp(logs) * (0 - logs)).sum(0)
