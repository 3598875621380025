"""Poisson distributions, and their table on the nodes of ``count_nodes``.

The measures need no table, since ``poisson_sums`` gives each mixture its own nodes.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxeu.core.base import block_size, checks
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.pytree import Pytree
from jaxeu.core.measures.counts.count_nodes import extent, log_mass, nodes, summable, window
from jaxeu.core.measures.laws import Table, categorical

TRACED_NODES = 512  # from a rate of 0, they reach 13,000 in float32 and 3,400 in float64


class Poisson(Pytree):
    """A batch of Poisson distributions over the counts 0, 1, 2, …

    Args:
        rate: the mean counts, ``[*batch]``, which may be 0. If a model outputs log rates, give
            their exponential.

    Raises:
        ValueError: if a rate is negative or not finite. Under ``jit``, it gives NaN instead.

    >>> print(f"{Poisson(2.0).log_prob(3):.4f}")
    -1.7123
    """

    rate: Float[Array, " *batch"]

    def __init__(self, rate: Numbers) -> None:
        rates = checks.finite(rate, "rate", checks.float_dtype(rate))
        message = (
            "rate must not be negative, but holds {}; if these are log rates, give exp of them"
        )
        self._set(rate=jnp.asarray(checks.require(rates, rates >= 0, message)))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the batch of distributions."""
        return self.rate.shape

    def log_prob(self, outcome: Numbers) -> Float[Array, " *batch"]:
        """The log probability of the count ``outcome``, which broadcasts against the batch."""
        dtype = checks.float_dtype(self.rate, outcome)
        return _log_prob(checked_counts(outcome, "outcome", dtype), self.rate.astype(dtype))

    def support(self) -> tuple[Array, float]:
        """The range of counts outside which the probability is negligible, and a weight of 1.

        Its length depends on the rates, so it cannot be called under ``jit``. ``decompose`` and the
        other measures do not use it, and can be.
        """
        return count_support(self.rate), 1.0

    def __table__(self) -> Table:
        return count_table(_log_prob, self.rate)


def checked_counts(value: Numbers, name: str, dtype: DTypeLike) -> Any:
    counts = checks.finite(value, name, dtype)
    message = f"{name} must hold whole numbers from 0 up, but holds {{}}"
    return checks.require(counts, (counts >= 0) & (counts.round() == counts), message)


def count_support(rate: Array, dispersion: Array | float = 0.0) -> Array:
    if checks.is_traced(rate):
        raise ValueError("the support of a Poisson depends on its rates; call it outside jit")
    low, high = extent(np.asarray(summable(rate)), np.asarray(dispersion, rate.dtype))
    first, last = int(low.min()), int(high.max())
    block_size.check_fits(last - first, "the support", "give rates that lie closer together")
    return jnp.arange(first, last + 1, dtype=rate.dtype)


def count_table(log_prob: Callable[..., Array], rate: Array, *dispersion: Array) -> Table:
    """The table of ``log_prob(count, rate)``, or of ``log_prob(count, rate, dispersion)``.

    From about 40 on, a class stands for a run of counts, and its outcome is the middle one. Traced
    rates get a fixed number of classes, and a distribution that reaches past them is NaN.
    """
    rate = summable(rate)
    index: Array | np.ndarray
    if any(map(checks.is_traced, (rate, *dispersion))):
        first, last = window(*jax.lax.stop_gradient((rate, *dispersion)))
        start = jnp.nanmin(first) if first.size else 0
        index = start + jnp.arange(TRACED_NODES, dtype=rate.dtype)
        rate = checks.require(rate, last <= index[-1], "")
    else:
        index = _union(*window(*map(np.asarray, (rate, *dispersion)))).astype(rate.dtype)
    cure = "give fewer inputs at a time, or rates that lie closer together"
    block_size.check_fits(2 * len(index) * rate.size, "the law's table", cure)
    return _tabulate(log_prob, index, (rate, *dispersion))


def _union(first: np.ndarray, last: np.ndarray) -> np.ndarray:
    """The whole numbers that lie from some ``first`` to its ``last``, in order."""
    order = first.argsort(None)
    reached = np.maximum.accumulate(np.r_[-1, last.ravel()[order].astype(int)])
    starts = np.maximum(first.ravel()[order].astype(int), reached[:-1] + 1)
    lengths = reached[1:] + 1 - starts
    block_size.check_fits(int(lengths.sum()), "the law's table", "give smaller rates")
    return np.repeat(starts + lengths - lengths.cumsum(), lengths) + np.arange(lengths.sum())


@jax.jit
def _log_prob(count: Array, rate: Array) -> Array:
    return checks.tainted(log_mass(count, rate), count + rate)


@partial(jax.jit, static_argnums=0)
def _tabulate(log_prob: Callable[..., Array], index: Array, parameters: tuple[Array, ...]) -> Table:
    counts, weights = nodes(index)
    masses = jnp.exp(log_prob(counts, *(each[..., None] for each in parameters))) * weights
    classes = categorical(masses / masses.sum(-1, keepdims=True))
    return Table(classes, counts.round(), jnp.log(weights))
