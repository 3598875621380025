"""The fallback for a batch that has told all the members apart: picks that repel each other.

A candidate's score is its value alone, divided by its likeness to the earlier picks. Two inputs are
alike if the same members depart from the mean prediction there, and in the same way.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base.numerics import einsum, weighted_sum
from jaxeu.core.measures.laws import Normal

JITTER = 1e-4  # of the best value: among worthless candidates, chance does better than pool order
COPY, REPEAT = 0.999, 1e7  # a copy of a pick still beats the pick itself


def directions(laws: Any, weights: Array) -> Float[Array, "candidates features"]:
    """The members' departures from their mean, as unit vectors; zero where they all agree."""
    if isinstance(laws, Normal):
        laws = jnp.stack([laws.mean, laws.std], -1)
    gaps = (laws - weighted_sum(weights, laws)) * jnp.sqrt(weights)[:, None, None]
    gaps = gaps.swapaxes(0, 1).reshape(laws.shape[1], -1)
    lengths = jnp.linalg.norm(gaps, axis=1, keepdims=True)
    return gaps / jnp.where(lengths == 0, 1, lengths)


def likeness(directions: Array, pick: Array) -> Float[Array, " candidates"]:
    """r² / (1 − r²) for each correlation r with the pick: the ratio of signal to noise."""
    square = jnp.minimum(einsum("cx,x->c", directions, directions[pick]) ** 2, COPY)
    return (square / (1 - square)).at[pick].set(REPEAT)


def scores(key: PRNGKeyArray, now: Array, crowding: Array) -> Float[Array, " candidates"]:
    """``crowding`` is the sum of the picks' ``likeness``."""
    jitter = jax.random.uniform(key, now.shape, now.dtype, JITTER / 2, JITTER)
    return (now / jnp.maximum(now.max(), 1e-9) + jitter) / (1 + crowding)
