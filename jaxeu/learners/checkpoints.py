"""A training loop that records its state at checkpoints, for ensembles and for exploration.

Its trip counts are known when it is compiled. Otherwise a GPU stops after every step, until the
host has read the loop's condition.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxeu.core.base import checks, loops

State = TypeVar("State")


def with_checkpoints(
    step: Callable[[Array, State], State],
    start: State,
    marks: Any,
    record: Callable[[State], Any],
    costly: bool = False,
) -> tuple[State, Any]:
    """The last state, and ``record(state)`` at each of ``marks``, in calls of ``step(i, state)``.

    The marks rise; traced ones leave the trip count open. Steps run in stretches of one length, and
    each stretch records into the next mark's place, which the last one to do so leaves right. A
    ``costly`` record is made at the marks alone, for the price of a branch.
    """
    known = not checks.is_traced(marks)
    stretch = max(1, math.gcd(*marks)) if known else 1
    stretches = int(marks[-1]) // stretch if known else marks[-1]
    ends, record = jnp.asarray(marks), jax.jit(record)

    def advance(number: Array, both: tuple[State, Any]) -> tuple[State, Any]:
        state, history = both
        if stretch == 1:
            state = step(number, state)
        else:
            state = loops.fori_loop(0, stretch, lambda i, s: step(number * stretch + i, s), state)
        done = (number + 1) * stretch
        place = (ends < done).sum()

        def recorded() -> Any:
            return jax.tree.map(lambda all, now: all.at[place].set(now), history, record(state))

        if costly and (not known or stretches > len(marks)):
            return state, loops.cond(ends[place] == done, recorded, lambda: history)
        return state, recorded()

    starts_at_zero = not known or marks[0] == 0
    first = record(start) if starts_at_zero else jax.eval_shape(record, start)
    fill = (lambda a: a) if starts_at_zero else jnp.zeros_like
    history = jax.tree.map(lambda a: jnp.broadcast_to(fill(a), (len(marks), *a.shape)), first)
    return loops.fori_loop(0, stretches, advance, (start, history))
