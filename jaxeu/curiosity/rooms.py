"""A grid world with something to learn, something noisy, and something intractable."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxeu.core.base import checks
from jaxeu.curiosity.tally import scramble

# S is the start, T the television, and F and N the hash's far and near places.
MAP = """\
T....#....#....#....#....#
#S........#.........#....F
#....#.........#.........#
N....#....#....#....#....#"""
MOVES = np.array([[-1, 0], [0, 1], [1, 0], [0, -1]])  # up, right, down, left
SLIP = 0.1
EPISODE = 64
REGISTERS = 2**16

Layout = Literal["far", "near", "none"]


class State(NamedTuple):
    cell: Array
    register: Array
    time: Array


@dataclass(frozen=True)
class Rooms:
    """A grid world for comparing curiosity rewards, with gymnax's ``reset`` and ``step``.

    It has three kinds of place. Five connected rooms have dynamics that can be learned: the four
    actions are up, right, down and left, and one move in ten goes in a random direction. A noisy
    television beside the start shows a random channel. A *hash* cell shows a 16-bit register that
    is drawn at reset and scrambled by each action; it is deterministic, but its observations
    almost never repeat.

    An observation is one integer, which identifies a room's cell, a channel or a register value.
    Episodes last 64 steps.

    Args:
        channels: the number of channels that the television can show.
        layout: where the hash is: ``"far"``, beyond the last room; ``"near"``, by the start; or
            ``"none"``.

    Raises:
        ValueError: if ``channels`` is less than 1, or ``layout`` is none of those.

    >>> world = Rooms()
    >>> observation, state = world.reset(jax.random.key(0))
    >>> observation, state, reward, done, info = world.step(jax.random.key(1), state, 1)
    """

    channels: int = 4
    layout: Layout = "far"

    num_actions = len(MOVES)

    def __post_init__(self) -> None:
        checks.count(self.channels, "channels", 1)
        if self.layout not in ("far", "near", "none"):
            raise ValueError(f'layout must be "far", "near" or "none", but is {self.layout!r}')

    @cached_property
    def _places(self) -> Int[np.ndarray, "cells 2"]:
        """Each cell's row and column: the rooms' cells, the television, and the hash."""
        chart = np.array([list(line) for line in MAP.splitlines()])
        kinds = "S", ".", "T", "N" if self.layout == "near" else "F"
        return np.vstack([np.argwhere(chart == kind) for kind in kinds])

    @property
    def _television(self) -> int:
        return len(self._places) - 2

    @property
    def _first_register(self) -> int:
        return self._television + self.channels

    @property
    def num_observations(self) -> int:
        """The number of possible observations: room cells, channels and register values."""
        return self._first_register + REGISTERS

    @cached_property
    def _moves(self) -> Int[np.ndarray, "cells actions 5"]:
        """Where an action leads under each slip, and without one. Slips stay within the rooms."""
        reachable = self._places[: -1 if self.layout == "none" else None].tolist()
        cells = {tuple(place): cell for cell, place in enumerate(reachable)}
        destinations = np.array(
            [[cells.get(tuple(p + m), i) for m in MOVES] for i, p in enumerate(self._places)]
        )
        own = np.arange(len(destinations))[:, None]
        slips = np.where(destinations < self._television, destinations, own)[:, None]
        slips = np.where(own[..., None] < self._television, slips, destinations[..., None])
        return np.dstack([slips, destinations]).astype(np.int32)

    def reset(self, key: PRNGKeyArray, params: Any = None) -> tuple[Array, State]:
        """Start an episode, and return ``(observation, state)``. ``params`` is ignored."""
        zero = jnp.int32(0)
        return zero, State(zero, jax.random.bits(key, (), jnp.uint32) % REGISTERS, zero)

    def step(
        self, key: PRNGKeyArray, state: State, action: Any, params: Any = None
    ) -> tuple[Array, State, Array, Array, dict[str, Any]]:
        """Take ``action``, from 0 to 3, in ``state``. ``params`` is ignored.

        Returns:
            ``(observation, state, reward, done, info)``. The reward is always 0. When ``done`` is
            true, the world has been reset, and the observation is the next episode's first.
        """
        high, low = jnp.divmod(jax.random.bits(key, (), jnp.uint32), REGISTERS)
        slip = jnp.minimum(high // round(SLIP * REGISTERS / 4), 4)
        cell = jnp.asarray(self._moves)[state.cell, action, slip]
        inside = state.cell > self._television
        register = jnp.where(inside, self._hashed(state.register, action), state.register)
        done = state.time + 1 >= EPISODE
        moved, fresh = State(cell, register, state.time + 1), (0, low, 0)
        state = jax.tree.map(partial(jnp.where, done), State._make(fresh), moved)
        channel = (low % self.channels).astype(jnp.int32) * (state.cell == self._television)
        shown = self._first_register + state.register.astype(jnp.int32)
        observation = jnp.where(state.cell > self._television, shown, state.cell + channel)
        return observation, state, jnp.float32(0), done, {}

    @property
    def feature_sizes(self) -> tuple[int, ...]:
        """The number of values that each of the five ``features`` can take."""
        return self._first_register + 1, 16, 16, 16, 16

    def features(self, observation: Array) -> Int[Array, "*batch 5"]:
        """Encode observations ``[*batch]`` as five categorical features, ``[*batch, 5]``.

        The first is the cell or channel, and the others are the register's hexadecimal digits.
        """
        register = jnp.maximum(observation - self._first_register, 0)
        digits = (register >> shift & 15 for shift in (0, 4, 8, 12))
        return jnp.stack([jnp.minimum(observation, self._first_register), *digits], -1)

    def _hashed(self, register: Array, action: Any) -> Array:
        return scramble(4 * register + jnp.uint32(action) + 1) % REGISTERS

    def _learnable(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, Float[np.ndarray, " 5"]]:
        """Pairs that stay in the rooms: cells, actions, five outcomes each, and probabilities."""
        inner = self._moves[: self._television]
        cells, actions = np.nonzero(inner[..., -1] < self._television)
        return cells, actions, inner[cells, actions], np.array([SLIP / 4] * 4 + [1 - SLIP])


class Judge:
    """Scores a world model against the world's true dynamics."""

    def __init__(self, world: Rooms, registers: Array) -> None:
        self.world, first = world, world._first_register
        actions = np.array([0, 2])[:, None]  # up and down stay in the hash
        self.hashes = (
            first + jnp.int32(registers),
            actions,
            first + jnp.int32(world._hashed(registers, actions)),
        )

    def progress(self, model: Any, visits: Array) -> dict[str, Array]:
        cells, actions, outcomes, chances = self.world._learnable()
        truth = (outcomes[:, None] == outcomes[..., None]) @ chances
        excess = np.log(truth) + model.surprisal(cells[:, None], actions[:, None], outcomes)
        return {
            "model_error": (excess * chances).sum(1).mean(),
            "coverage": (visits[cells, actions] > 0).mean(),
            "intractable_epistemic": model.uncertainty(*self.hashes[:2]).epistemic.mean(),
            "intractable_log_loss": model.surprisal(*self.hashes).mean(),
        }

    def by_cell(self, by_observation: Array) -> Array:
        rooms, *others = jnp.split(
            by_observation, [self.world._television, self.world._first_register]
        )
        return jnp.r_[rooms, *(each.sum() for each in others)]

    def epistemic(self, model: Any) -> Array:
        """Each cell's mean term."""
        observations = jnp.r_[: self.world._first_register, self.hashes[0]][:, None]
        terms = model.uncertainty(observations, np.arange(self.world.num_actions)).epistemic.mean(1)
        return self.by_cell(terms) / self.by_cell(jnp.ones_like(terms))

    def on_map(self, by_cell: Array) -> Array:
        lines = MAP.splitlines()
        return jnp.zeros((len(lines), len(lines[0]))).at[*self.world._places.T].set(by_cell)
