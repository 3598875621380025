"""Pads arrays to a few round sizes, so that calls of similar sizes share a compiled program.

Padding is added and removed on the host, where a new shape costs nothing, and is never seen
outside the call. A traced call keeps its shapes, since it compiles once anyway.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxeu.core.base import checks

FEW, MANY = 16, 2**16  # fewer queries compile quickly, and more take longer to compute than that
BLOCK = 64  # queries


def bucket(count: int, least_step: int = 32, steps: int = 16) -> int:
    """``count``, rounded up to a multiple of the next power of two divided by ``steps``.

    >>> [bucket(rows) for rows in (0, 1, 32, 33, 100, 1000)]
    [0, 32, 32, 64, 128, 1024]
    """
    return count + -count % max(least_step, (1 << count.bit_length()) // steps)


def pool_bucket(count: int) -> int:
    """The bucket of a pool, which may lose a whole batch at a time, so needs coarser steps.

    >>> [pool_bucket(count) for count in (1, 3, 100, 200, 600, 1500, 10_000)]
    [1, 4, 128, 256, 768, 1536, 10240]
    """
    return min(1 << (count - 1).bit_length(), bucket(count, 256))


def on_host(*trees: Any) -> bool:
    """Whether these can pass through NumPy: none is traced, or was put on a device by its user."""
    leaves = jax.tree.leaves(trees)
    placed = (checks.is_traced(leaf) or getattr(leaf, "committed", False) for leaf in leaves)
    return not any(placed) and not checks.is_tracing()


def resized(
    tree: Any, size: int, axis: int = 0, *, zeros: bool = False, front: bool = False
) -> Any:
    """Each array of ``tree``, cut or padded to ``size`` entries along ``axis``.

    The padding repeats the outermost entry, unless ``zeros`` is set. Entries are added or cut at
    the end, unless ``front`` is set. An array that is not traced comes back in NumPy.

    >>> resized(np.array([1, 2]), 4), resized(np.array([1, 2]), 3, zeros=True, front=True)
    (array([1, 2, 2, 2]), array([0, 1, 2]))
    """

    def one(array: Any) -> Any:
        xp: Any = jnp if checks.is_traced(array) else np
        array = xp.asarray(array)
        extra = size - array.shape[axis]
        if extra <= 0:
            kept = slice(-extra, None) if front else slice(size)
            return array[(slice(None),) * (axis % array.ndim) + (kept,)]
        widths = [(0, 0)] * array.ndim
        widths[axis] = (extra, 0) if front else (0, extra)
        return xp.pad(array, widths, "constant" if zeros else "edge")

    return jax.tree.map(one, tree)


def over_queries(
    function: Callable[[Any], Any], queries: Any, axis: int = -1, least: int = 0
) -> Any:
    """``function(queries)``, whose results have an entry for each query on ``axis``. The queries
    are padded by up to an eighth, or up to the ``least`` number."""
    count = len(queries)
    size = max(least, bucket(count, 8) if FEW < count < MANY else count)
    if size == count or not count or not on_host(queries):
        return function(queries)
    results = function(resized(queries, size))
    if not on_host(results):
        return jax.tree.map(lambda a: jax.lax.slice_in_dim(a, 0, count, axis=axis), results)
    return jax.device_put(resized(results, count, axis))


def in_blocks(function: Callable[[Any], Any], queries: Any, block: int = BLOCK) -> Any:
    """``function(queries)`` in NumPy, a padded block at a time, so that one compiled program serves
    any number of queries. The results have an entry for each on their first axis."""
    starts = range(0, len(queries), block)
    results = [function(resized(queries[start : start + block], block)) for start in starts]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(queries)], *results)
