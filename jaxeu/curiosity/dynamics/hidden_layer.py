"""The layer whose units are the features of a ``DynamicsModel``, and of a policy on vectors.

Most units are sinusoids. As drawn, they are random Fourier features (Rahimi and Recht, 2007), so a
linear head on them is close to a Gaussian process: far from its data, it returns to its prior. A
few units are linear, and carry a trend. The last is constant.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxeu.core.base.numerics import einsum

UNITS, MOST_LINEAR = 128, 16
FREQUENCY = 1.0  # the root mean square of a sinusoid's phase, for standardised inputs
GAIN_RATE = 3.0  # how much faster an optimiser moves the gains than the weights


class HiddenLayer(NamedTuple):
    log_gains: Float[Array, " inputs"]  # each input's relevance to all the sinusoids
    weights: Float[Array, "inputs sinusoids"]
    phases: Float[Array, " sinusoids"]
    linear: Float[Array, "inputs linear"]

    @classmethod
    def of(cls, key: PRNGKeyArray, inputs: int) -> "HiddenLayer":
        for_weights, for_phases, for_linear = jax.random.split(key, 3)
        linear = min(inputs, MOST_LINEAR)
        sinusoids = UNITS - linear - 1
        projection = jnp.eye(inputs, dtype=jnp.float32)
        if inputs > linear:
            projection = jax.random.normal(for_linear, (inputs, linear), jnp.float32) / inputs**0.5
        return cls(
            jnp.zeros(inputs, jnp.float32),
            jax.random.normal(for_weights, (inputs, sinusoids), jnp.float32),
            jax.random.uniform(for_phases, (sinusoids,), jnp.float32, 0, 2 * math.pi),
            projection,
        )

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch units"]:
        """The sinusoids, and the linear units, each have a mean square of about 1 in all."""
        (inputs, sinusoids), linear = self.weights.shape, self.linear.shape[1]
        gains = jnp.exp(GAIN_RATE * self.log_gains) * (FREQUENCY / inputs**0.5)
        # One product serves all three kinds, so that nothing is joined afterwards.
        matrix = jnp.hstack([gains[:, None] * self.weights, self.linear / linear**0.5])
        offsets = jnp.concatenate([self.phases, np.array([0] * linear + [0.5], np.float32)])
        sums = einsum("...i,iu->...u", x, jnp.pad(matrix, ((0, 0), (0, 1)))) + offsets
        return jnp.where(np.arange(UNITS) < sinusoids, _sine(sums) * (2 / sinusoids) ** 0.5, sums)


@jax.custom_jvp
def _sine(x: Array) -> Array:
    """To about 1e-5, by Taylor's series. XLA's own is a scalar call on a CPU."""
    half_turns = jnp.round(x / math.pi)
    angle = x - math.pi * half_turns
    square, sign = angle * angle, 1 - 2 * (half_turns - 2 * jnp.floor(half_turns / 2))
    series = 1 - square / 6 * (1 - square / 20 * (1 - square / 42 * (1 - square / 72)))
    return sign * angle * series


_sine.defjvps(lambda tangent, _, x: tangent * _sine(x + math.pi / 2))
