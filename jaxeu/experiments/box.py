"""Balls in a box: deterministic, and yet unpredictable to one who only counts them."""

import math
from itertools import combinations, product

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

# Each ball's column, row, and diagonal heading as two signs. No two share a cell.
State = Int[Array, "4 balls *batch"]


def state_bits(side: int, balls: int) -> float:
    """
    >>> print(f"{state_bits(16, 15):.0f}")
    109
    """
    return math.log2(math.comb(side * side, balls) * 4**balls)


def least_observations(side: int, balls: int) -> int:
    """No fewer counts can tell every state apart, since each has ``balls + 1`` values.

    >>> least_observations(16, 15)
    28
    """
    return math.ceil(state_bits(side, balls) / math.log2(balls + 1))


def _state(side: int, cells: Array, headings: Array) -> State:
    parts = cells % side, cells // side, headings % 2 * 2 - 1, headings // 2 * 2 - 1
    return jnp.stack(parts).astype(jnp.int16)


def draw(key: PRNGKeyArray, side: int, balls: int) -> State:
    for_cells, for_headings = jax.random.split(key)
    cells = jax.random.choice(for_cells, side * side, (balls,), replace=False)
    return _state(side, cells, jax.random.randint(for_headings, (balls,), 0, 4))


def every_state(side: int, balls: int) -> State:
    cells = np.array(list(combinations(range(side * side), balls))).T
    headings = np.array(list(product(range(4), repeat=balls))).T
    grids = jnp.broadcast_arrays(cells[..., None], headings[:, None])
    return _state(side, *(each.reshape(balls, -1) for each in grids))


def step(side: int, state: State) -> State:
    """Along each axis, a ball moves on, or bounces off a wall or another ball.

    Cells are paired off in two ways in turn, so no two balls want one cell. Every stage can be
    undone, which keeps the balls from settling into a short cycle.
    """
    place, heading = list(state[:2]), list(state[2:])
    for axis, stride in enumerate([1, side]):
        for pairing in 0, 1:
            cell, aim = place[0] + side * place[1], place[axis] + heading[axis]
            free = (aim >= 0) & (aim < side) & (jnp.minimum(aim, place[axis]) % 2 == pairing)
            free &= (cell + stride * heading[axis] != cell[:, None]).all(0)
            place[axis] = jnp.where(free, aim, place[axis])
            heading[axis] = jnp.where(free, -heading[axis], heading[axis])
        heading[axis] = -heading[axis]
    return jnp.stack(place + heading)


def counts(side: int, state: State, steps: int) -> Int[Array, "steps *batch"]:
    """How many balls are in the right half, now and after each step."""

    def observe(state: State, _: None) -> tuple[State, Array]:
        return step(side, state), (state[0] >= side // 2).sum(0, dtype=jnp.int8)

    return jax.lax.scan(observe, state, length=steps)[1]
