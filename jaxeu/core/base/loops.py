"""JAX's loops and branches, made to work under a caller's ``jax.shard_map``.

There an array's type says over which mesh axes it varies, and a loop's carry must keep its type. A
sum that starts from zeros and adds sharded terms does not. These functions take the arguments of
their namesakes in ``jax.lax``, and first cast the carry to vary as the body makes it. Outside
``shard_map`` they are those namesakes, and trace nothing twice.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PyTree

from jaxeu.core.base.sharding import Axes, result_axes, varying

Carry = TypeVar("Carry")


def _returning(function: Callable[..., Carry], axes: Axes) -> Callable[..., Carry]:
    return (lambda *arguments: varying(function(*arguments), axes)) if axes else function


def while_loop(
    going: Callable[[Carry], Any], step: Callable[[Carry], Carry], start: Carry
) -> Carry:
    axes = result_axes(lambda carry: (going(carry), step(carry)), start)
    return jax.lax.while_loop(going, _returning(step, axes), varying(start, axes))


def fori_loop(
    lower: ArrayLike, upper: ArrayLike, step: Callable[[Any, Carry], Carry], start: Carry
) -> Carry:
    axes = result_axes(lambda index, _, carry: step(index, carry), lower, upper, start)
    return jax.lax.fori_loop(lower, upper, _returning(step, axes), varying(start, axes))


def scan(
    step: Callable[[Carry, Any], tuple[Carry, Any]],
    start: Carry,
    rows: PyTree = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Carry, Any]:
    def first_step(carry: Carry, rows: PyTree) -> Carry:
        return step(carry, jax.tree.map(_like_a_row, rows))[0]

    def cast_step(carry: Carry, row: PyTree) -> tuple[Carry, Any]:
        carry, result = step(carry, row)
        return varying(carry, axes), result

    axes = result_axes(first_step, start, rows)
    body = cast_step if axes else step
    return jax.lax.scan(body, varying(start, axes), rows, length, reverse, unroll)


def _like_a_row(rows: Array) -> Array:
    """An array of a row's type, even if there are no rows."""
    return jnp.zeros_like(rows, shape=rows.shape[1:]) if not len(rows) else rows[0]


def cond(which: ArrayLike, yes: Callable[[], Carry], no: Callable[[], Carry]) -> Carry:
    axes = result_axes(lambda _: (yes(), no()), which)
    return jax.lax.cond(which, _returning(yes, axes), _returning(no, axes))
