"""One face for the worlds that ``explore`` takes: gymnax's, in any version, and integer ones."""

import math
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxeu.curiosity.count_model import Transitions
from jaxeu.curiosity.spaces import Actions, Box, Discrete

UNBOUNDED = -math.inf, math.inf


class Now(NamedTuple):
    observation: Array
    state: Any


class Step(NamedTuple):
    # It is ``done`` only if its true next observation was lost to a reset.
    transition: Transitions
    choice: Array
    reward: Array  # the world's own
    ended: Array  # the episode


class Environment:
    """Observations are single integers if it is ``tabular``, and otherwise float32 vectors."""

    actions: Actions

    def __init__(self, world: Any, params: Any = None, as_vectors: bool = False) -> None:
        integers = hasattr(world, "num_observations")
        spaces = ["num_actions"] if integers else ["observation_space", "action_space"]
        if missing := [name for name in (*spaces, "reset", "step") if not hasattr(world, name)]:
            raise ValueError(
                f"the world has no {missing[0]}; give a gymnax environment, as the first result of "
                "gymnax.make, or one with num_observations and num_actions, as curiosity.Rooms has"
            )
        if params is None:
            params = getattr(world, "default_params", None)
        without_params = params is None and (integers or not hasattr(world, "default_params"))
        self._world, self._params = world, () if without_params else (params,)
        if integers:
            self._count, self.actions = world.num_observations, Discrete(world.num_actions)
        else:
            observations = _space(world, "observation_space", params)
            self._count = getattr(observations, "n", None)
            space = _space(world, "action_space", params)
            self.actions = Discrete(int(space.n)) if hasattr(space, "n") else Box.of(space)
        self.tabular = bool(self._count) and isinstance(self.actions, Discrete) and not as_vectors
        first = jax.eval_shape(lambda key: world.reset(key, *self._params)[0], jax.random.key(0))
        if self._count and (first.shape or first.dtype.kind not in "iu"):
            raise ValueError(
                f"an observation must be one integer, but is {first.dtype}{list(first.shape)}; "
                "number the possible ones from 0, or give the world a Box as observation_space"
            )
        self.size = int(self._count or math.prod(first.shape))
        self.bounds = UNBOUNDED if self._count else _bounds(observations, first.shape)
        # What ``encoding`` reads: the sizes, and the world's own features if it has any.
        self.table = world
        if not integers:
            self.table = SimpleNamespace(num_observations=self.size, num_actions=self.actions.size)

    def _seen(self, observation: Any) -> Array:
        if self.tabular:
            return jnp.asarray(observation)
        if self._count:
            return jax.nn.one_hot(observation, self.size, dtype=jnp.float32)
        return jnp.asarray(observation, jnp.float32).ravel()

    def reset(self, key: PRNGKeyArray) -> Now:
        observation, state = self._world.reset(key, *self._params)
        return Now(self._seen(observation), state)

    def step(self, key: PRNGKeyArray, now: Now, choice: Array) -> tuple[Now, Step]:
        """gymnax returns one flag or two for the end of an episode, and resets by itself."""
        action = self.actions.action(choice)
        results = self._world.step(key, now.state, self.actions.for_world(action), *self._params)
        if len(results) not in (5, 6):
            raise ValueError(
                f"step returned {len(results)} values; return observation, state, reward, done and "
                "info, as gymnax does, or terminated and truncated in the place of done"
            )
        shown, state, reward, *flags, info = results
        shown = self._seen(shown).astype(now.observation.dtype)
        ended = jnp.logical_or(flags[0], flags[-1]).reshape(())
        transition = Transitions(now.observation, action, shown, ended)
        if isinstance(info, dict) and "final_observation" in info:
            last = jnp.where(ended, self._seen(info["final_observation"]), shown)
            transition = Transitions(now.observation, action, last, jnp.zeros((), bool))
        return Now(shown, state), Step(transition, choice, reward, ended)


def _bounds(space: Any, shape: tuple[int, ...]) -> tuple[Any, Any]:
    """Flattened. Some worlds declare a space of another shape than their observations'."""
    if {jnp.shape(space.low), jnp.shape(space.high)} - {(), shape}:
        return UNBOUNDED
    low, high = (jnp.broadcast_to(jnp.float32(a), shape).ravel() for a in (space.low, space.high))
    return low, high


def _space(world: Any, name: str, params: Any) -> Any:
    space = getattr(world, name)
    space = space(params) if callable(space) else space
    if not hasattr(space, "n") and not hasattr(space, "low"):
        raise ValueError(
            f"the world's {name} is a {type(space).__name__}; wrap the world so that it is one Box "
            "or one Discrete space"
        )
    return space
