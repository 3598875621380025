"""Elementary functions that stay accurate, and differentiable, at their edges."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

# GPUs and TPUs multiply float32 matrices at reduced precision unless told otherwise.
einsum = partial(jnp.einsum, precision="highest")


def log_or(x: Array, at_zero: float) -> Array:
    """log x, with the given value and no gradient at zero."""
    zero = x == 0
    return jnp.where(zero, at_zero, jnp.log(jnp.where(zero, 1, x)))


def _atanh_tail(square: Array, terms: int) -> Array:
    """(atanh(t) − t) / t³, from t²."""
    tail: Array | float = 1 / (2 * terms + 1)
    for k in range(terms - 1, 0, -1):
        tail = tail * square + 1 / (2 * k + 1)
    return jnp.asarray(tail)


@jax.custom_jvp
def vector_log(x: Array) -> Array:
    """log x for finite x no smaller than ``finfo.tiny``, in operations that a CPU vectorises.

    In jax 0.10 a float64 ``log`` is a scalar call, and slows all that is fused with it.
    """
    if x.dtype != jnp.float64:
        return jnp.log(x)
    bits = jax.lax.bitcast_convert_type(x, jnp.int64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52  # leaves a fraction between √½ and √2
    fraction = jax.lax.bitcast_convert_type(bits - (exponent << 52), jnp.float64)
    t = (fraction - 1) / (fraction + 1)
    return exponent.astype(x.dtype) * math.log(2) + 2 * t * (1 + t * t * _atanh_tail(t * t, 9))


vector_log.defjvps(lambda tangent, _, x: tangent / x)


def root(square: Array) -> Array:
    """The square root, with a gradient of zero at zero, as a length needs."""
    zero = square == 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, square)))


def fold(operation: Any, x: Array) -> Array:
    """Reduce axis 0 with a ufunc. A short one is unrolled, which XLA fuses and vectorises."""
    if len(x) > 4:
        return operation.reduce(x, axis=0)
    result = x[0]
    for row in x[1:]:
        result = operation(result, row)
    return result


def divergence(p: Array, m: Array, log_ratio: Array) -> Array:
    """p log(p/m) − p + m: one outcome's share of KL(p ‖ m), never negative.

    Where p is near m the terms cancel, so a series in t = (p − m)/(p + m) takes over. It keeps
    relative accuracy for disagreements that a difference of entropies rounds away.
    """
    total = p + m
    near = jnp.abs(p - m) < 0.1 * total
    # The floor keeps the square of the divisor, which the gradient needs, from underflowing.
    near &= total > jnp.finfo(total.dtype).tiny ** 0.5
    t = (p - m) / jnp.where(near, total, 1)
    u = t * t
    direct = jnp.maximum(p * log_ratio - (p - m), 0)
    return jnp.where(near, total * u * (1 + (1 + t) * t * _atanh_tail(u, 6)), direct)


def evenly_chosen(key: Array, chances: Float[Array, " n"], count: int) -> Array:
    """``count`` indices, each as often as its chance says, to within one."""
    ends = jnp.cumsum(chances)
    places = (jnp.arange(count) + jax.random.uniform(key, (), chances.dtype, 0.01, 0.99)) / count
    return jnp.searchsorted(ends, places * ends[-1])


def scored(sample: Array, log_chance: Any) -> Array:
    """``sample``, with a gradient that also counts how its discrete draw's chance would change."""
    return sample * jnp.exp(log_chance - jax.lax.stop_gradient(log_chance)).astype(sample.dtype)
