"""Discrete and bounded actions, each with the distribution that a policy puts on them.

A policy's ``outputs`` and some noise give a *choice*, and the choice gives the action.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base import checks

Outputs = Float[Array, "*batch size"]


class Discrete(NamedTuple):
    """The outputs are logits, and a choice is the action itself."""

    size: int

    def noise(self, key: PRNGKeyArray, batch: tuple[int, ...]) -> Outputs:
        return jax.random.gumbel(key, (*batch, self.size), jnp.float32)

    def uniform(self, key: PRNGKeyArray, batch: tuple[int, ...]) -> Array:
        return self.choose(self.noise(key, batch))

    def choose(self, noisy: Outputs) -> Array:
        return jnp.int32(noisy.argmax(-1))

    def action(self, choice: Array) -> Array:
        return choice

    def for_world(self, action: Array) -> Array:
        return action

    def evaluate(self, outputs: Outputs, choice: Array) -> tuple[Array, Array]:
        """The choice's log probability, and the entropy."""
        logs = jax.nn.log_softmax(outputs)
        taken = (logs * (choice[..., None] == jnp.arange(self.size))).sum(-1)
        return taken, -(jnp.exp(logs) * logs).sum(-1)


class Box(NamedTuple):
    """The outputs are the means of unit normals. A choice of ±1 or more is at the bounds."""

    low: Float[Any, " size"]
    high: Float[Any, " size"]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, space: Any) -> "Box":
        shape = tuple(np.atleast_1d(space.shape).astype(int).tolist())
        bounds = (checks.array(each, "an action's bound") for each in (space.low, space.high))
        message = "an action's bound is {}; give the action space finite bounds"
        low, high = (checks.require(a, abs(a) < math.inf, message) for a in bounds)
        low, high = (jnp.broadcast_to(jnp.float32(a), shape).ravel() for a in (low, high))
        return cls(low, high, shape)

    @property
    def size(self) -> int:
        return len(self.low)

    def noise(self, key: PRNGKeyArray, batch: tuple[int, ...]) -> Outputs:
        return jax.random.normal(key, (*batch, self.size), jnp.float32)

    def uniform(self, key: PRNGKeyArray, batch: tuple[int, ...]) -> Array:
        return jax.random.uniform(key, (*batch, self.size), jnp.float32, -1, 1)

    def choose(self, noisy: Outputs) -> Array:
        return noisy

    def action(self, choice: Array) -> Array:
        return self.low + (choice.clip(-1, 1) + 1) / 2 * (self.high - self.low)

    def for_world(self, action: Array) -> Array:
        """Weakly typed, so that it takes the precision of the world's own state."""
        return jax.lax.convert_element_type(action.reshape(self.shape), float)

    def evaluate(self, outputs: Outputs, choice: Array) -> tuple[Array, Array]:
        """The choice's log density, up to a constant. In the place of the entropy, which is fixed,
        comes the negative divergence from a policy whose means are zero."""
        return -((choice - outputs) ** 2).sum(-1) / 2, -(outputs**2).sum(-1) / 2


Actions = Discrete | Box
