"""Gradient descent and gradient flow on linear least squares.

The loss is half the mean of the squared errors. Both methods move the weights by a filter on
the singular values of the inputs, so any iterate costs one SVD.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base import block_size, checks, loops, precision
from jaxeu.core.base.batching import without_batched_lapack
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.numerics import einsum

# The fraction of the residual removed along a direction, from its curvature, the learning rate,
# and the time or number of steps.
Progress = Callable[[Array, Array, Array], Array]


def gradient_flow(x: Numbers, y: Numbers, start: Numbers, time: Numbers) -> Float[Array, "... d"]:
    """The weights of a linear model after gradient flow on least squares, in closed form.

    Gradient flow is the continuous-time limit of gradient descent, here on the loss
    ½ mean((x w − y)²). It costs one SVD of ``x``, whatever the time. At ``time=inf`` it gives the
    least-squares solution nearest to ``start``: the part of ``start`` in the null space of ``x`` is
    never trained away (Young, 2026, Theorem 6).

    Args:
        x: the inputs, ``[n, d]``.
        y: the labels, ``[n]``.
        start: the initial weights, ``[*batch, d]``; a batch is an ensemble of starting points.
        time: how long to flow, from 0 to ``inf``. It corresponds to learning rate × steps.

    Returns:
        The weights, ``[*batch, d]``.

    Raises:
        ValueError: if the shapes disagree, an array is not finite, or ``time`` is negative.

    >>> gradient_flow([[1.0, 0.0]], [2.0], start=[0.0, 5.0], time=math.inf).tolist()
    [2.0, 5.0]
    """
    inputs, labels, weights = _checked(x, y, start)
    span = checks.scalar(checks.between(time, "time", 0, math.inf, inputs.dtype), "time")
    return _jump(_flow_progress, inputs, labels, weights, jnp.ones_like(span), span)


def gradient_descent(
    x: Numbers, y: Numbers, start: Numbers, rate: Numbers, steps: Numbers, *, literal: bool = False
) -> Float[Array, "... d"]:
    """The weights of a linear model after full-batch gradient descent on least squares.

    The loss is ½ mean((x w − y)²). The result is computed in closed form from one SVD of ``x``, so
    its cost does not grow with ``steps``. It diverges, as the iteration does, if the learning rate
    exceeds 2 over the largest eigenvalue of xᵀx / n.

    Args:
        x: the inputs, ``[n, d]``.
        y: the labels, ``[n]``.
        start: the initial weights, ``[*batch, d]``; a batch is an ensemble of starting points.
        rate: the learning rate.
        steps: the number of steps.
        literal: whether to take the steps one by one instead. ``steps`` must then be a Python
            integer.

    Returns:
        The weights, ``[*batch, d]``.

    Raises:
        ValueError: if the shapes disagree, an array is not finite, ``rate`` is not positive, or
            ``steps`` is not a whole number from 0.

    >>> print(f"{gradient_descent([[1.0]], [1.0], [0.0], rate=0.5, steps=3)[0]:.3f}")
    0.875
    """
    inputs, labels, weights = _checked(x, y, start)
    size = checks.scalar(checks.positive(rate, "rate", inputs.dtype), "rate")
    if literal:
        return _walk(inputs, labels, weights, size, checks.count(steps, "steps"))
    count = checks.scalar(checks.finite(steps, "steps", inputs.dtype), "steps")
    whole = (count >= 0) & (count.round() == count)
    count = checks.require(count, whole, "steps must be a whole number, 0 or more, but is {}")
    return _jump(_descent_progress, inputs, labels, weights, size, count)


def _checked(x: Numbers, y: Numbers, start: Numbers) -> tuple[Any, Any, Any]:
    dtype = checks.float_dtype(x, y, start)
    inputs, labels = checks.finite(x, "x", dtype), checks.finite(y, "y", dtype)
    weights = checks.finite(start, "start", dtype)
    if labels.ndim != 1 or inputs.shape != labels.shape + weights.shape[-1:] or not weights.ndim:
        raise ValueError(
            "x, y and start need shapes [n, d], [n] and [..., d], "
            f"but have {inputs.shape}, {labels.shape} and {weights.shape}"
        )
    if not inputs.size:
        raise ValueError(f"x has shape {inputs.shape}; give at least one row and one column")
    precision.check_columns(x, "x", dtype)
    precision.check_columns(y, "y", dtype)
    size = 2 * len(labels) * math.prod(weights.shape[:-1])
    block_size.check_fits(size, "starts × rows", "give fewer starts at a time")
    return inputs, labels, weights


@partial(jax.jit, static_argnums=4)
def _walk(x: Array, y: Array, start: Array, rate: Array, steps: int) -> Array:
    def step(_: int, weights: Array) -> Array:
        errors = einsum("nd,...d->...n", x, weights) - y
        return weights - rate / len(y) * einsum("nd,...n->...d", x, errors)

    return loops.fori_loop(0, steps, step, start)


def _flow_progress(curvature: Array, rate: Array, time: Array) -> Array:
    forever = time == jnp.inf
    return jnp.where(forever, 1, -jnp.expm1(-curvature * rate * jnp.where(forever, 0, time)))


def _descent_progress(curvature: Array, rate: Array, steps: Array) -> Array:
    """1 − (1 − rate · curvature)^steps, accurate for small curvatures too."""
    bite = rate * curvature
    gentle = bite < 0.5
    by_logs = -jnp.expm1(steps * jnp.log1p(-jnp.where(gentle, bite, 0)))
    base = jnp.where(gentle | (steps == 0), 1, 1 - bite)  # 0⁰ would have a derivative of NaN
    by_powers = 1 - base ** jax.lax.stop_gradient(steps)
    return jnp.where(gentle, by_logs, by_powers)


@partial(jax.jit, static_argnums=0)
def _jump(progress: Progress, x: Array, y: Array, start: Array, rate: Array, span: Array) -> Array:
    residual = y - einsum("nd,...d->...n", x, start)
    return start + einsum("nd,...n->...d", _filtered(progress, x, rate, span), residual)


_svd = without_batched_lapack(lambda x: tuple(jnp.linalg.svd(x, full_matrices=False)))


def _is_real(shape: tuple[int, ...], s: Array) -> Array:
    """Which singular values are more than rounding.

    Rounding measured at most 0.3 √rows · eps of the largest on tall matrices. The usual cut-off,
    rows · eps, would freeze all below 1% of the largest for 100,000 rows in float32.
    """
    return s > min(max(shape), 4 * math.sqrt(max(shape))) * jnp.finfo(s.dtype).eps * s[0]


def _gains(progress: Progress, shape: tuple[int, ...], s: Array, rate: Array, span: Array) -> Array:
    """progress / s. Singular values that are only rounding move nothing."""
    real = _is_real(shape, s)
    curvature = jnp.where(real, s * s / shape[0], 0)
    return jnp.where(real, progress(curvature, rate, span) / jnp.where(real, s, 1), 0)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _filtered(progress: Progress, x: Array, rate: Array, span: Array) -> Array:
    """``x`` with each singular value replaced by its gain."""
    u, s, vt = _svd(x)
    return einsum("nk,k,kd->nd", u, _gains(progress, x.shape, s, rate, span), vt)


@_filtered.defjvp
def _filtered_jvp(
    progress: Progress, primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    # The SVD's own derivative is infinite where singular values repeat, though this one is not.
    (x, rate, span), (d_x, d_rate, d_span) = primals, tangents
    u, s, vt = _svd(x)
    eps = jnp.finfo(s.dtype).eps
    gains = partial(_gains, progress, x.shape)
    g, d_g = jax.jvp(partial(gains, s), (rate, span), (d_rate, d_span))
    derivative = jax.jvp(lambda s: gains(s, rate, span), (s,), (jnp.ones_like(s),))[1]
    # At a zero singular value the gain's derivative is the time elapsed over n, if that is finite.
    null = ~_is_real(x.shape, s)
    derivative = jnp.where(null, jnp.where(span == jnp.inf, 0, rate * span) / len(x), derivative)

    def quotient(rise: Array, run: Array, scale: Array, limit: Array) -> Array:
        apart = jnp.abs(run) > eps ** (1 / 3) * scale
        return jnp.where(apart, rise / jnp.where(apart, run, 1), limit)

    mean_slope, pair = (derivative[:, None] + derivative) / 2, s[:, None] + s
    s = jnp.where(null, 0, s)
    even = quotient(g[:, None] - g, s[:, None] - s, pair, mean_slope)
    odd = quotient(g[:, None] + g, s[:, None] + s, pair, mean_slope)
    outer = quotient(g, s, s, derivative)
    inner = einsum("ni,nd,jd->ij", u, d_x, vt)
    core = (even * (inner + inner.T) + odd * (inner - inner.T)) / 2 + jnp.diag(d_g)
    core -= inner * (outer[:, None] + outer)
    change = (
        einsum("ni,ij,jd->nd", u, core, vt)
        + einsum("nc,kc,k,kd->nd", d_x, vt, outer, vt)
        + einsum("nk,k,ck,cd->nd", u, outer, u, d_x)
    )
    return einsum("nk,k,kd->nd", u, g, vt), change
