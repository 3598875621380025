"""Points that stand for a unit normal law: Sobol points in many dimensions, and a rule in one."""

import math
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


@lru_cache(maxsize=16)
def sobol_normals(d: int, least: int, sets: int = 1) -> Float[np.ndarray, "sets n d"]:
    """Sets of at least ``least`` and 4d points, in mirrored pairs, with an exact covariance."""
    from scipy.special import ndtri
    from scipy.stats import qmc  # slow to import

    half = 2 ** math.ceil(math.log2(max(least / 2, 2 * d)))
    uniform = qmc.Sobol(d, seed=0).random_base2(math.ceil(math.log2(sets * half)))
    z = ndtri(uniform[: sets * half] + 2.0**-31).reshape(sets, half, d)
    left, _, right = np.linalg.svd(z, full_matrices=False)
    z = left @ right * math.sqrt(half)  # the nearest points with an exact covariance
    return np.concatenate([z, -z], 1)


def sinh_nodes(centre: Any, scale: Any, low: Any, high: Any, count: int) -> tuple[Array, Array]:
    """Nodes from ``low`` to ``high``, and the widths that they stand for.

    It is the trapezoid rule in t, at ``centre + scale · sinh t``, so it resolves a sharp feature at
    the centre and still reaches far from it.
    """
    centre, scale, low, high = jax.lax.stop_gradient((centre, scale, low, high))
    first, last = jnp.arcsinh((jnp.stack(jnp.broadcast_arrays(low, high)) - centre) / scale)
    step = (last - first) / (count - 1)
    t = first + step * jnp.arange(count, dtype=step.dtype)
    rising, falling = scale / 2 * jnp.exp(t), scale / 2 * jnp.exp(-t)  # XLA's sinh is far slower
    return centre + (rising - falling), step * (rising + falling)


def sinh_rule(centre: Any, scale: Any, low: Any, high: Any, count: int) -> tuple[Array, Array]:
    """``sinh_nodes``, and the logs of their weights under a unit normal distribution."""
    nodes, widths = sinh_nodes(centre, scale, low, high, count)
    return nodes, jnp.log(widths / math.sqrt(2 * math.pi)) - nodes * nodes / 2
