"""The members' laws at some of an ensemble's inputs.

jaxeu's own laws are indexed, array by array. A user's may hold anything, so it is asked about all
the inputs, and its answers are indexed.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxeu.core.base import block_size, checks
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.control import control
from jaxeu.core.base.pytree import Pytree


def columns(law: Any, x: Numbers, name: str) -> Any:
    """From a law ``[members, inputs]``, the law ``[members, *x]``."""
    count = law.batch_shape[1]
    inputs, factor = checks.indices(x, name, count, jnp.float32)
    if not isinstance(law, Pytree):
        return Columns(law, inputs, factor)

    def take(leaf: Array) -> Array:
        size = 3 * leaf.size // count * inputs.size
        block_size.check_fits(size, f"members × {name}", "give fewer at a time")
        return leaf[:, inputs] * factor.reshape(factor.shape + (1,) * (leaf.ndim - 2))

    return jax.tree.map(take, law)


class Columns(Pytree):
    law: Any
    inputs: Array
    factor: Any  # NaN where a traced input is out of range

    def __init__(self, law: Any, inputs: Array, factor: Any) -> None:
        self._set(law=law, inputs=inputs, factor=factor)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.law.batch_shape[0], *self.inputs.shape

    def support(self) -> tuple[Any, Any]:
        return self.law.support()

    def log_prob(self, outcome: Any) -> Array:
        given = checks.array(outcome, "outcome")
        shape = np.broadcast_shapes(given.shape, self.batch_shape)
        given = given.reshape((1,) * (len(shape) - given.ndim) + given.shape)
        *outer, _ = leading = given.shape[: given.ndim - self.inputs.ndim]

        def at(outcome: Any, inputs: Any) -> Array:
            logs = self.law.log_prob(outcome.reshape(*leading, 1))
            return jnp.broadcast_to(logs, (*outer, *self.law.batch_shape))[..., inputs]

        if given.size == math.prod(leading):  # the same outcomes at every input
            return at(given, self.inputs) * self.factor
        if not self.inputs.size:
            return jnp.zeros(shape)
        xp: Any = jnp if checks.is_traced(given) else np
        each = xp.broadcast_to(given, leading + self.inputs.shape).reshape(-1, self.inputs.size).T
        scan = control(
            checks.is_tracing() or any(map(checks.is_traced, jax.tree.leaves(self)))
        ).scan
        _, logs = scan(lambda _, row: (None, at(*row)), None, (each, self.inputs.ravel()))
        return jnp.moveaxis(logs, 0, -1).reshape(shape) * self.factor
