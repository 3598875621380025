"""Elementary functions that stay accurate, and differentiable, at their edges.

Every information measure is a sum of ``divergence``, which has no cancellation. The last two
functions serve Monte Carlo estimates.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

# GPUs and TPUs multiply float32 matrices at reduced precision unless told otherwise.
einsum = partial(jnp.einsum, precision="highest")
full_precision = partial(jax.default_matmul_precision, "highest")  # a context, for users' code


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
    if len(x) > 4 and operation is jnp.add:
        return weighted_sum(jnp.ones(len(x), x.dtype), x)
    if len(x) > 4:
        return operation.reduce(x, axis=0)
    result = x[0]
    for row in x[1:]:
        result = operation(result, row)
    return result


def weighted_sum(weights: Float[Array, " n"], x: Float[Array, "n *batch"]) -> Array:
    """On a CPU, jax 0.10 runs this product thirty times as fast as the same sum over axis 0."""
    return einsum("n,nb->b", weights, x.reshape(len(x), -1)).reshape(x.shape[1:])


def _bits(x: Array) -> Array:
    return jax.lax.bitcast_convert_type(x, jnp.dtype(f"int{8 * x.dtype.itemsize}"))


def _reciprocal(x: Array) -> Array:
    """1/x by Newton's method. XLA would not fuse a division with the polynomial that follows."""
    info = jnp.finfo(x.dtype)
    # Negating a float's bits nearly inverts it; 0.101 centres the error of that first guess.
    mirror = round((2 * (info.maxexp - 1) - 0.101) * 2**info.nmant)
    guess = jax.lax.bitcast_convert_type(mirror - _bits(x), x.dtype)  # within 5%
    for _ in range(4 if x.dtype == jnp.float64 else 3):
        guess += guess * (1 - x * guess)
    return guess


@jax.custom_jvp
def divergence(p: Array, m: Array) -> Array:
    """p log(p/m) − p + m: one outcome's share of KL(p ‖ m), never negative.

    With n = 2ᵏ m near p, and t = (p − n)/(p + n), log(p/m) is k log 2 + 2 atanh(t). The terms that
    cancel where p is near m are taken out by hand, so it keeps relative accuracy for disagreements
    that a difference of entropies rounds away.
    """
    dtype = jnp.result_type(p, m)
    info = jnp.finfo(dtype)
    p, m = (jnp.maximum(jnp.asarray(x, dtype), 4 * info.tiny) for x in (p, m))
    k = (_bits(p) - _bits(m) + 2 ** (info.nmant - 1)) >> info.nmant  # leaves |t| ≤ 0.2
    n = jax.lax.bitcast_convert_type(_bits(m) + (k << info.nmant), dtype)
    t = (p - n) * _reciprocal(p + n)
    series = 2 * t**3 * _atanh_tail(t * t, info.nmant // 5) + k.astype(dtype) * math.log(2)
    return t * (p - n) + p * series + (m - n)


@divergence.defjvp
def _divergence_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    p, m = primals
    excess = (p - m) / jnp.where(m == 0, 1, m)
    near = jnp.abs(p - m) < m / 2
    log_ratio = jnp.where(near, jnp.log1p(near * excess), log_or(p, 0) - log_or(m, 0))
    return divergence(p, m), log_ratio * tangents[0] - excess * tangents[1]


def systematic_resample(key: Array, chances: Float[Array, " n"], count: int) -> Array:
    """``count`` indices, each as often as its chance says to within one (Kitagawa, 1996)."""
    ends = jnp.cumsum(chances)
    places = (jnp.arange(count) + jax.random.uniform(key, (), chances.dtype, 0.01, 0.99)) / count
    return jnp.searchsorted(ends, places * ends[-1])


def with_score_gradient(sample: Array, log_chance: Any) -> Array:
    """``sample``, with the score-function (REINFORCE) term for its draw added to its gradient."""
    return sample * jnp.exp(log_chance - jax.lax.stop_gradient(log_chance)).astype(sample.dtype)
