"""Batches that keep memory bounded, and that cannot deadlock."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jaxtyping import Array


def without_batched_lapack(
    function: Callable[..., Any], shortcut: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """Make ``vmap`` of ``function`` a loop on CPUs, and leave it a batch elsewhere.

    In jax 0.10 a batched LAPACK call waits on the thread pool that it runs in, so two at once can
    wait for ever. They may come from one program, two threads or two devices.

    ``shortcut`` may compute a whole batch in place of the loop, or decline by returning None.
    The result cannot be differentiated without a ``custom_jvp`` around it.
    """
    wrapped = custom_vmap(function)

    def on_cpu(*stacked: Any) -> Any:
        return (shortcut and shortcut(*stacked)) or jax.lax.map(lambda row: wrapped(*row), stacked)

    @wrapped.def_vmap
    def rule(size: int, batched: list[Any], *trees: Any) -> tuple[Any, Any]:
        stacked = jax.tree.map(
            lambda a, is_batched: a if is_batched else jnp.broadcast_to(a, (size, *jnp.shape(a))),
            list(trees),
            list(batched),
        )
        result = jax.lax.platform_dependent(*stacked, cpu=on_cpu, default=jax.vmap(function))
        return result, jax.tree.map(lambda _: True, result)

    return wrapped


def in_slices(function: Callable[[Any], Any], tree: Any, most: int, axis: int = 0) -> Any:
    """``function(tree)``, on at most ``most`` entries of ``axis`` at a time.

    Its results hold those entries on axis 0. The last slice overlaps the one before, so the
    input is neither padded nor copied.
    """
    length = jax.tree.leaves(tree)[0].shape[axis]
    slices = -(-length // max(1, most))
    if slices <= 1:
        return function(tree)
    size = -(-length // slices)
    starts = np.minimum(size * np.arange(slices), length - size)

    def one(start: Array) -> Any:
        return function(
            jax.tree.map(lambda a: jax.lax.dynamic_slice_in_dim(a, start, size, axis), tree)
        )

    entry = np.arange(length)
    return jax.tree.map(
        lambda a: a[entry // size, entry - starts[entry // size]], jax.lax.map(one, starts)
    )
