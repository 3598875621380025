"""A physical world with something to learn, something noisy, and something too fast to learn."""

import math
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

TIME_STEP, EPISODE = 0.05, 200  # seconds; steps
GRAVITY, FRICTION = 15.0, 0.3  # per second squared; per second
TOP_SPEED = 8.0  # radians a second: enough to pass over the top
LEVER = 1 / 3  # beyond this, one lever opens the vent, and the other engages the rotor
ROTOR_RATE = 1000.0


class Params(NamedTuple):
    torque: Any = 3.0  # the motor's greatest, as an angular acceleration
    noise: Any = 0.25  # the standard deviation of a gust, in radians a second


class State(NamedTuple):
    angle: Array  # from hanging straight down
    speed: Array
    rotor: Array
    time: Array


@dataclass(frozen=True)
class Rig:
    """A pendulum on a test rig, for comparing curiosity rewards. It has gymnax's interface.

    The pendulum can be learned, but is hard to explore: it starts at rest, and its motor has a
    fifth of the torque that would lift it, so it must be swung up. Two levers act when they are
    pushed past 1/3. One opens a vent, whose gusts are pure noise. The other engages a rotor that is
    deterministic, but turns too fast to be learned from so few steps.

    An observation is the angle's cosine and sine, the angular speed, and the rotor's reading. An
    action is the motor's drive and the two levers, each from −1 to 1. Episodes last 200 steps.
    ``default_params`` is a named tuple of the motor's ``torque`` and the gusts' ``noise``.

    >>> world = Rig()
    >>> observation, state = world.reset(jax.random.key(0))
    >>> observation, state, reward, terminated, truncated, info = world.step(
    ...     jax.random.key(1), state, jnp.array([1.0, 0.0, 0.0])
    ... )
    """

    default_params = Params()

    def observation_space(self, params: Params | None = None) -> Any:
        """The observations' ``low``, ``high`` and ``shape``, as a gymnax ``Box`` has them."""
        high = np.array([1, 1, np.inf, 1])
        return SimpleNamespace(low=-high, high=high, shape=(4,))

    def action_space(self, params: Params | None = None) -> Any:
        """The actions' ``low``, ``high`` and ``shape``."""
        return SimpleNamespace(low=-1.0, high=1.0, shape=(3,))

    def reset(self, key: PRNGKeyArray, params: Params | None = None) -> tuple[Array, State]:
        """Start an episode near rest, and return ``(observation, state)``."""
        angle, speed, rotor = jax.random.uniform(key, (3,), jnp.float32, -1, 1)
        state = State(0.1 * angle, 0.1 * speed, rotor, jnp.int32(0))
        return observed(state), state

    def step(
        self, key: PRNGKeyArray, state: State, action: Array, params: Params | None = None
    ) -> tuple[Array, State, Array, Array, Array, dict[str, Array]]:
        """Take ``action`` in ``state``.

        Returns:
            ``(observation, state, reward, terminated, truncated, info)``. The reward is always 0.
            When ``truncated`` is true the world has been reset, and the episode's last observation
            is ``info["final_observation"]``.
        """
        for_gust, for_reset = jax.random.split(key)
        gust = jax.random.normal(for_gust, (), jnp.float32)
        moved = stepped(state, jnp.clip(action, -1, 1), params or self.default_params, gust)
        truncated = moved.time >= EPISODE
        state = jax.tree.map(partial(jnp.where, truncated), self.reset(for_reset)[1], moved)
        info = {"final_observation": observed(moved)}
        return observed(state), state, jnp.float32(0), jnp.bool_(False), truncated, info


def observed(state: State) -> Float[Array, "*batch 4"]:
    return jnp.stack([jnp.cos(state.angle), jnp.sin(state.angle), state.speed, state.rotor], -1)


def levers(action: Array) -> tuple[Array, Array]:
    """Whether the vent is open, and whether the rotor is engaged."""
    return action[..., 1] > LEVER, action[..., 2] > LEVER


def stepped(state: State, action: Array, params: Params, gust: Array | float) -> State:
    """By the semi-implicit Euler method. A gust comes last, so without one this is the mean."""
    drive, (vent, rotor) = jnp.float32(action[..., 0]), levers(action)
    torque = jnp.float32(params.torque) * drive - GRAVITY * jnp.sin(state.angle)
    speed = state.speed + TIME_STEP * (torque - FRICTION * state.speed)
    return State(
        state.angle + TIME_STEP * speed,
        speed + jnp.where(vent, jnp.float32(params.noise) * gust, 0),
        jnp.where(rotor, jnp.sin(ROTOR_RATE * state.rotor + 1), state.rotor),
        state.time + 1,
    )


def everywhere(key: PRNGKeyArray, count: int) -> tuple[State, Float[Array, "count 3"]]:
    """States and actions that are uniform over the whole space."""
    draws = jax.random.uniform(key, (count, 6), jnp.float32, -1, 1)
    angle, speed, rotor = draws[:, :3].T
    return State(math.pi * angle, TOP_SPEED * speed, rotor, jnp.int32(0)), draws[:, 3:]
