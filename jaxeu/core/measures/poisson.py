"""Poisson laws, and their table on the nodes of ``count_nodes``.

The measures need no table: ``poisson_sums`` gives each mixture its own nodes.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeu.core.base import block_size, checks
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.pytree import Pytree
from jaxeu.core.measures.count_nodes import extent, log_mass, nodes, summable, window
from jaxeu.core.measures.laws import Table, categorical

TRACED_NODES = 512  # from a rate of 0, they reach 13,000 in float32 and 3,400 in float64


class Poisson(Pytree):
    """Laws over the counts 0, 1, 2, …, with means ``rate``. A rate may be 0.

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
        return self.rate.shape

    def log_prob(self, outcome: Numbers) -> Float[Array, " *batch"]:
        dtype = checks.float_dtype(self.rate, outcome)
        count = checks.finite(outcome, "outcome", dtype)
        message = "outcome must hold whole numbers from 0 up, but holds {}"
        count = checks.require(count, (count >= 0) & (count.round() == count), message)
        return _log_prob(count, self.rate.astype(dtype))

    def support(self) -> tuple[Array, float]:
        """Every count that matters. That takes concrete rates; the measures do without it."""
        if checks.is_traced(self.rate):
            raise ValueError("the support of a Poisson depends on its rates; call it outside jit")
        low, high = extent(np.asarray(summable(self.rate)))
        first, last = int(low.min()), int(high.max())
        block_size.check_fits(last - first, "the support", "give rates that lie closer together")
        return jnp.arange(first, last + 1, dtype=self.rate.dtype), 1.0

    def __table__(self) -> Table:
        """From about 40 on, a class stands for a run of counts, and its outcome is the middle one.

        Traced rates get a fixed number of classes, and a law that reaches past them is NaN.
        """
        rate = summable(self.rate)
        index: Array | np.ndarray
        if checks.is_traced(rate):
            first, last = window(jax.lax.stop_gradient(rate))
            start = jnp.nanmin(first) if first.size else 0
            index = start + jnp.arange(TRACED_NODES, dtype=rate.dtype)
            rate = checks.require(rate, last <= index[-1], "")
        else:
            first, last = window(np.asarray(rate))
            each = np.unique(first)[:, None] + np.arange(np.max(last - first, initial=0) + 1)
            index = np.unique(each[each <= last.max(initial=0)]).astype(rate.dtype)
        cure = "give fewer inputs at a time, or rates that lie closer together"
        block_size.check_fits(2 * len(index) * rate.size, "the law's table", cure)
        return _tabulate(index, rate)


@jax.jit
def _log_prob(count: Array, rate: Array) -> Array:
    return checks.tainted(log_mass(count, rate), count + rate)


@jax.jit
def _tabulate(index: Array, rate: Array) -> Table:
    counts, weights = nodes(index)
    masses = jnp.exp(_log_prob(counts, rate[..., None])) * weights
    classes = categorical(masses / masses.sum(-1, keepdims=True))
    return Table(classes, counts.round(), jnp.log(weights))
