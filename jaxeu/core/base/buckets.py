"""Rounds sizes up, so that a loop whose data grow or shrink by a row seldom compiles.

Padding is added and removed on the host, where a new shape costs nothing, and is never seen
outside the call. A traced call keeps its shapes, since it compiles once anyway.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxeu.core.base import checks

LEAST_STEP = 32  # of a data set's rows
POOL_STEP = 256  # the least, past that many; smaller pools go to a power of two
FEW, MANY = 16, 2**16  # queries that are left as they are


def bucket(rows: int) -> int:
    """
    >>> [bucket(rows) for rows in (0, 1, 32, 33, 100, 1000)]
    [0, 32, 32, 64, 128, 1024]
    """
    return rows + -rows % max(LEAST_STEP, 1 << rows.bit_length() >> 4)


def pool_bucket(count: int) -> int:
    """For a pool, which may lose a whole batch at a time, and whose programs compile slowly.

    >>> [pool_bucket(count) for count in (1, 3, 100, 200, 600, 1500, 10_000)]
    [1, 4, 128, 256, 768, 1536, 10240]
    """
    power = 1 << (count - 1).bit_length()
    return min(power, count + -count % max(POOL_STEP, power >> 4))


def on_host(*trees: Any) -> bool:
    """Whether these can pass through NumPy: none is traced, or was put on a device by its user."""
    leaves = jax.tree.leaves(trees)
    placed = (checks.is_traced(leaf) or getattr(leaf, "committed", False) for leaf in leaves)
    return not any(placed) and not checks.is_tracing()


def resized(array: Any, size: int, axis: int = 0) -> Any:
    """In NumPy, with zeros put before its entries along ``axis``, or with its first entries cut."""
    array = np.moveaxis(np.asarray(array), axis, 0)
    zeros = np.zeros((max(0, size - len(array)), *array.shape[1:]), array.dtype)
    return np.moveaxis(np.concatenate([zeros, array[max(0, len(array) - size) :]]), 0, axis)


def over_queries(function: Callable[[Any], Any], queries: Any, axis: int = -1) -> Any:
    """``function(queries)``, whose results have an entry for each on ``axis``. The last query is
    repeated, up to an eighth more."""
    count = len(queries)
    size = count + -count % max(8, 1 << count.bit_length() >> 4)
    if size == count or not FEW < count < MANY or not on_host(queries):
        return function(queries)
    results = function(np.asarray(queries).take(np.arange(size), 0, mode="clip"))
    if not on_host(results):
        return jax.tree.map(lambda a: jax.lax.slice_in_dim(a, 0, count, axis=axis), results)
    return jax.device_put(
        jax.tree.map(lambda a: np.asarray(a).take(np.arange(count), axis), results)
    )
