"""JAX's default random generator, bit for bit, in a form that a CPU runs several times as fast.

On a CPU, JAX compiles Threefry's rounds (Salmon et al., 2011) as a loop, which writes every
intermediate array to memory. Written out, they fuse into one vectorised pass. That takes longer to
compile, so it is only for code that spends much of its time drawing.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl, threefry_prng_impl
from jaxtyping import Array, PRNGKeyArray, UInt32

ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
PARITY = np.uint32(0x1BD11BDA)

Key = UInt32[Array, " 2"]


def _hash(key: Key, counter: UInt32[Array, "*shape"]) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds, for a counter whose high word is zero."""
    key = jax.lax.optimization_barrier(key)  # or XLA derives it again for every counter
    schedule = key[0], key[1], key[0] ^ key[1] ^ PARITY
    high, low = schedule[0], counter + schedule[1]
    for injection in range(1, 6):
        for bits in ROTATIONS[(injection - 1) % 2]:
            high += low
            low = high ^ (low << bits | low >> 32 - bits)
        high += schedule[injection % 3]
        low += schedule[(injection + 1) % 3] + np.uint32(injection)
    return high, low


def _counters(shape: tuple[int, ...]) -> Array:
    return jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)


def _split(key: Key, shape: tuple[int, ...]) -> Array:
    return jnp.stack(_hash(key, _counters(shape)), -1)


def _fold_in(key: Key, data: Any) -> Key:
    return jnp.stack(_hash(key, data.astype(jnp.uint32)))


def _random_bits(key: Key, width: int, shape: tuple[int, ...]) -> Array:
    high, low = _hash(key, _counters(shape))
    if width == 64:
        return high.astype(jnp.uint64) << 32 | low.astype(jnp.uint64)
    return (high ^ low).astype(f"uint{width}")


_UNROLLED = define_prng_impl(
    key_shape=(2,),
    seed=threefry_prng_impl.seed,
    split=_split,
    random_bits=_random_bits,
    fold_in=_fold_in,
    name="unrolled threefry2x32",
    tag="unrolled",
)


def unrolled(key: PRNGKeyArray) -> PRNGKeyArray:
    """A key with the same draws, for up to 2³² numbers at a time. Other generators' keys are
    returned as they are."""
    if jax.random.key_impl(key) != "threefry2x32" or not jax.threefry_partitionable.value:
        return key
    return jax.random.wrap_key_data(jax.random.key_data(key), impl=_UNROLLED)


def fold_in(key: PRNGKeyArray, data: Array) -> PRNGKeyArray:
    """``jax.random.fold_in``, with a result of the same type as ``key``."""
    folded = jax.random.key_data(jax.random.fold_in(unrolled(key), data))
    return jax.random.wrap_key_data(folded, impl=jax.random.key_impl(key))


def standard(key: PRNGKeyArray) -> PRNGKeyArray:
    """Undoes ``unrolled``, for ``jax.random.poisson``, which takes only JAX's own generator."""
    if jax.random.key_impl(key) != _UNROLLED:
        return key
    return jax.random.wrap_key_data(jax.random.key_data(key), impl="threefry2x32")
