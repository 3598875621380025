"""Keeps batched LAPACK calls out of programs for the CPU.

In jax 0.10 such a call waits on the thread pool that it runs in, so two at once can wait for
ever. They may come from one program, two threads or two devices. An unbatched call never waits.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jaxtyping import Array


def without_batched_lapack(
    function: Callable[..., Any], shortcut: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """Make ``vmap`` of ``function`` a loop on CPUs, and leave it a batch elsewhere.

    ``shortcut`` may compute a whole batch in place of the loop, or decline by returning None.
    The result cannot be differentiated without a ``custom_jvp`` around it.
    """
    wrapped = custom_vmap(function)

    def on_cpu(*stacked: Array) -> Any:
        return (shortcut and shortcut(*stacked)) or jax.lax.map(lambda row: wrapped(*row), stacked)

    @wrapped.def_vmap
    def rule(size: int, batched: list[bool], *arrays: Array) -> tuple[Any, Any]:
        stacked = [
            a if is_batched else jnp.broadcast_to(a, (size, *a.shape))
            for a, is_batched in zip(arrays, batched, strict=True)
        ]
        result = jax.lax.platform_dependent(*stacked, cpu=on_cpu, default=jax.vmap(function))
        return result, jax.tree.map(lambda _: True, result)

    return wrapped
