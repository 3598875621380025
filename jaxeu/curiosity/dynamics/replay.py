"""The transitions that a ``DynamicsModel`` keeps, and the scales that they set."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxeu.core.base.numerics import weighted_sum

# A step is wild if it is this many times the largest of the usual ones, which are all but this
# share and two more: a faulty reading spoils the step to it, and the step from it.
WILD, UNUSUAL = 30.0, 0.01


class Scaling(NamedTuple):
    centre: Float[Array, " size"]
    scale: Float[Array, " size"]

    @classmethod
    def of(
        cls, values: Float[Array, "rows size"], kept: Array, otherwise: Array | int
    ) -> "Scaling":
        """The means and standard deviations. A constant column's scale is ``otherwise``."""
        shares, origin = kept / jnp.maximum(kept.sum(dtype=values.dtype), 1), values[kept.argmax()]
        centre = origin + weighted_sum(shares, values - origin)
        std = jnp.sqrt(weighted_sum(shares, (values - centre) ** 2))
        return cls(
            centre, jnp.where(std > 8 * jnp.finfo(std.dtype).eps * abs(centre), std, otherwise)
        )

    def standardised(self, values: Array) -> Array:
        return (values - self.centre) / self.scale

    def first(self, size: int) -> "Scaling":
        return Scaling(self.centre[:size], self.scale[:size])


class Replay(NamedTuple):
    inputs: Float[Array, "rows inputs"]  # an observation, and then an action
    steps: Float[Array, "rows size"]  # the next observation, less that one
    kept: Bool[Array, " rows"]  # the other rows are zeros

    def scalings(self) -> tuple[Scaling, Scaling]:
        """Of the inputs, and of the steps. A step that has never varied takes its observation's."""
        inputs = Scaling.of(self.inputs, self.kept, 1)
        return inputs, Scaling.of(self.steps, self.kept, inputs.scale[: self.steps.shape[1]])

    def tame(self) -> "Replay":
        """Without the wild steps, any one of which would set the scale for all the others."""
        sizes = abs(self.steps)
        largest = jax.lax.top_k(sizes.T, min(len(sizes), 3 + int(UNUSUAL * len(sizes))))[0]
        usual = largest.take(self._unusual(), 1, mode="clip")
        kept = self.kept & ~((sizes > WILD * usual) & (usual > 0)).any(1)
        inputs, steps = (jnp.where(kept[:, None], each, 0) for each in (self.inputs, self.steps))
        return Replay(inputs, steps, kept)

    def _unusual(self) -> Array:
        return 2 + (UNUSUAL * self.kept.sum()).astype(int)

    def sides(self, low: Array, high: Array) -> Float[Array, "rows size"]:
        """1 where a step ends on the upper bound, and −1 on the lower; otherwise 0."""
        here = self.inputs[:, : len(low)]
        return jnp.float32(self.steps >= high - here) - (self.steps <= low - here)

    def respected(self, low: Array, high: Array) -> tuple[Array, Array]:
        """The bounds, less any that more steps pass than faulty readings would explain."""
        here, kept = self.inputs[:, : len(low)], self.kept[:, None]
        under = (kept & (self.steps < low - here)).sum(0) > self._unusual()
        over = (kept & (self.steps > high - here)).sum(0) > self._unusual()
        return jnp.where(under, -jnp.inf, low), jnp.where(over, jnp.inf, high)

    def joined(self, other: "Replay") -> "Replay":
        return jax.tree.map(lambda *parts: jnp.concatenate(parts), self, other)

    def thinned(self, key: PRNGKeyArray, priorities: Float[Array, " rows"], size: int) -> "Replay":
        """A weighted sample without replacement, by Gumbel's trick. The rows kept come first."""
        logs = jnp.log(jnp.fmax(priorities, jnp.finfo(priorities.dtype).tiny))
        scores = logs + jax.random.gumbel(key, logs.shape, logs.dtype)
        rows = jax.lax.top_k(jnp.where(self.kept, scores, -jnp.inf), size)[1]
        return jax.tree.map(lambda field: field[rows], self)

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> "Replay":
        rows = jax.random.randint(key, shape, 0, self.kept.sum(), jnp.int32)
        return jax.tree.map(lambda field: field[rows], self)
