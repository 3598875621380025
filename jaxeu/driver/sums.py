"""Sums that keep about twice the digits of their type, for devices with no float64.

This is double-word arithmetic, built on Knuth's two-sum. The order of the additions is fixed,
so a GPU repeats them exactly. ``program`` sums replicates with it.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array


class Sum(NamedTuple):
    """The number ``high + low``, where ``low`` is what rounding took from ``high``."""

    high: Any
    low: Any

    @classmethod
    def of(cls, values: Array) -> "Sum":
        """``values`` exactly, in the widest float that is enabled."""
        if jnp.issubdtype(values.dtype, jnp.integer) and values.dtype.itemsize >= 4:
            last_byte = values & 255  # without it, an int32 fits in a float32
            return cls((values - last_byte).astype(float), last_byte.astype(float))
        return cls(values.astype(float), jnp.zeros(values.shape, float))

    def plus(self, other: "Sum") -> "Sum":
        rounded = self.high + other.high
        share = rounded - self.high
        error = (self.high - (rounded - share)) + (other.high - share) + (self.low + other.low)
        finite = jnp.isfinite(rounded)  # or an infinite sum would turn into NaN
        high = jnp.where(finite, rounded + error, rounded)
        return Sum(high, jnp.where(finite, error - (high - rounded), 0))

    def over_first_axis(self) -> "Sum":
        """Pairwise. The axis's length is a power of two."""
        total = self
        while len(total.high) > 1:
            first, second = zip(*(jnp.split(part, 2) for part in total), strict=True)
            total = Sum(*first).plus(Sum(*second))
        return Sum(total.high[0], total.low[0])

    def on_host(self) -> np.ndarray:
        return np.add(np.asarray(self.high), np.asarray(self.low), dtype=np.float64)
