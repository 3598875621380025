"""Covariance functions of two single inputs (Rasmussen and Williams, 2006, chapter 4).

``kernel_stack`` turns them into Gram matrices.
"""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeu.core.base import checks
from jaxeu.core.base.checks import Numbers
from jaxeu.core.base.numerics import root
from jaxeu.core.base.printing import summary
from jaxeu.core.base.pytree import Pytree, as_pytree, public_fields

Input = Float[Array, " d"]
Scalar = Float[Array, ""]
Covariance = Callable[[Input, Input], Any]


def _inputs(*points: Numbers) -> list[Array]:
    dtype = checks.float_dtype(*points)
    arrays = [jnp.atleast_1d(jnp.asarray(point, dtype)) for point in points]
    if any(a.shape != (arrays[0].size,) for a in arrays):
        shapes = " and ".join(str(a.shape) for a in arrays)
        raise ValueError(f"a kernel takes single inputs of one shape [d], not {shapes}; use vmap")
    return arrays


def _as_call(tree: Pytree) -> str:
    """Kernels nest, so each prints on one line, as the call that builds it."""
    arguments = (f"{name}={summary(value)}" for name, value in public_fields(tree).items())
    return f"{type(tree).__name__}({', '.join(arguments)})"


class Kernel(Pytree):
    """A covariance function that can be added to, or multiplied by, another or a number."""

    __array_ufunc__ = None  # so that a NumPy number on the left leaves the product to this class

    def __call__(self, a: Numbers, b: Numbers) -> Scalar:
        return self._evaluate(*_inputs(a, b))

    def _evaluate(self, a: Input, b: Input) -> Scalar:
        raise NotImplementedError

    def __add__(self, other: Covariance | Numbers) -> "Kernel":
        return Sum(self, other if callable(other) else Constant(other))

    def __mul__(self, other: Covariance | Numbers) -> "Kernel":
        return Product(self, other if callable(other) else Constant(other))

    __radd__ = __add__
    __rmul__ = __mul__
    __repr__ = _as_call


class Constant(Kernel):
    """The constant kernel, k(a, b) = variance: an unknown level that all inputs share.

    Args:
        variance: the prior variance of that level; a non-negative number.

    >>> print((2.0 * SquaredExponential() + Constant(0.5))(1.0, 1.0))
    2.5
    """

    variance: Any

    def __init__(self, variance: Numbers = 1.0) -> None:
        name = "a constant kernel's variance"
        given = checks.between(checks.finite(variance, name), name, 0, math.inf)
        self._set(variance=checks.scalar(given, name))

    def _evaluate(self, a: Input, b: Input) -> Scalar:
        return jnp.asarray(self.variance, a.dtype)


class _Pair(Kernel):
    left: Covariance
    right: Covariance

    def __init__(self, left: Covariance, right: Covariance) -> None:
        self._set(left=as_pytree(left, "a kernel"), right=as_pytree(right, "a kernel"))


class Sum(_Pair):
    def _evaluate(self, a: Input, b: Input) -> Scalar:
        return self.left(a, b) + self.right(a, b)


class Product(_Pair):
    def _evaluate(self, a: Input, b: Input) -> Scalar:
        return self.left(a, b) * self.right(a, b)


class _Basic(Kernel):
    """``variance`` times a function of inputs in units of ``lengthscale``."""

    lengthscale: Any
    variance: Any

    def __init__(self, lengthscale: Numbers = 1.0, variance: Numbers = 1.0) -> None:
        self._set(
            lengthscale=checks.positive(lengthscale, "lengthscale"),
            variance=checks.scalar(checks.positive(variance, "variance"), "variance"),
        )

    def _evaluate(self, a: Input, b: Input) -> Scalar:
        inverse = 1 / _per_input(self.lengthscale, "lengthscale", a)
        return jnp.asarray(self.variance, a.dtype) * self._unit(a, b, inverse)

    def _unit(self, a: Input, b: Input, inverse_lengthscale: Array) -> Scalar:
        raise NotImplementedError


def _per_input(setting: Any, name: str, point: Input) -> Array:
    value = jnp.asarray(setting, point.dtype)
    if value.shape not in ((), (1,), point.shape):
        raise ValueError(
            f"{name} has shape {value.shape}, but inputs have {len(point)} dimensions; "
            "give one number, or one for each dimension"
        )
    return value


def squared_exponential(square: Array) -> Array:
    """The correlation, from the squared distance in lengthscales; as are the next two."""
    return jnp.exp(-square / 2)


def matern32(square: Array) -> Array:
    s = math.sqrt(3) * root(square)
    return (1 + s) * jnp.exp(-s)


def matern52(square: Array) -> Array:
    s = math.sqrt(5) * root(square)
    return (1 + s + s * s / 3) * jnp.exp(-s)


class _Radial(_Basic):
    def _unit(self, a: Input, b: Input, inverse_lengthscale: Array) -> Scalar:
        return self._profile(jnp.sum(jnp.square((a - b) * inverse_lengthscale)))

    @staticmethod
    def _profile(square: Array) -> Array:
        raise NotImplementedError


class SquaredExponential(_Radial):
    """The squared exponential (RBF) kernel, k(a, b) = variance · exp(−r²/2).

    Here r = ‖(a − b) / lengthscale‖. The functions are infinitely differentiable, so data inform
    predictions further away than under a Matérn kernel.

    Args:
        lengthscale: one positive number, or one for each dimension of the input, ``[d]``.
        variance: the function's prior variance at any input; a positive number.

    >>> print(f"{SquaredExponential(lengthscale=2.0)([0.0], [2.0]):.4f}")
    0.6065
    """

    _profile = staticmethod(squared_exponential)


class Matern32(_Radial):
    """The Matérn kernel of smoothness 3/2, k(a, b) = variance · (1 + s) exp(−s).

    Here s = √3 ‖(a − b) / lengthscale‖. The functions are once differentiable.

    Args:
        lengthscale: one positive number, or one for each dimension of the input, ``[d]``.
        variance: the function's prior variance at any input; a positive number.

    Example::

        kernel = eu.kernels.Matern32(lengthscale=0.5, variance=2.0)
    """

    _profile = staticmethod(matern32)


class Matern52(_Radial):
    """The Matérn kernel of smoothness 5/2, k(a, b) = variance · (1 + s + s²/3) exp(−s).

    Here s = √5 ‖(a − b) / lengthscale‖. The functions are twice differentiable, which is the usual
    choice for physical measurements.

    Args:
        lengthscale: one positive number, or one for each dimension of the input, ``[d]``.
        variance: the function's prior variance at any input; a positive number.

    Example::

        kernel = eu.kernels.Matern52(lengthscale=[1.0, 10.0])  # the second input matters less
    """

    _profile = staticmethod(matern52)


class Linear(_Basic):
    """The linear kernel, k(a, b) = variance · Σ a b / lengthscale², summed over the dimensions.

    It is Bayesian linear regression through the origin. Add a ``Constant`` for an intercept.

    Args:
        lengthscale: one positive number, or one for each dimension of the input, ``[d]``.
        variance: a positive number. Each slope has the prior variance ``variance / lengthscale²``.

    Example::

        kernel = eu.kernels.Linear() + eu.kernels.Constant()
    """

    def _unit(self, a: Input, b: Input, inverse_lengthscale: Array) -> Scalar:
        return jnp.sum(a * b * jnp.square(inverse_lengthscale))


class Periodic(_Basic):
    """The periodic kernel, k(a, b) = variance · exp(−2 Σ sin²(π (a − b) / period) / lengthscale²).

    The sum is over the dimensions. The functions repeat exactly (MacKay, 1998); multiply by a
    ``SquaredExponential`` to let the pattern drift.

    Args:
        lengthscale: one positive number, or ``[d]``. It has no unit, and a smaller one allows more
            detail within a period.
        variance: the function's prior variance at any input; a positive number.
        period: one positive number, or ``[d]``, in the units of the input.

    Example::

        seasons = eu.kernels.Periodic(period=12.0) * eu.kernels.SquaredExponential(120.0)
    """

    period: Any

    def __init__(
        self, lengthscale: Numbers = 1.0, variance: Numbers = 1.0, period: Numbers = 1.0
    ) -> None:
        super().__init__(lengthscale, variance)
        self._set(period=checks.positive(period, "period"))

    def _unit(self, a: Input, b: Input, inverse_lengthscale: Array) -> Scalar:
        sine = jnp.sin(math.pi * (a - b) / _per_input(self.period, "period", a))
        return jnp.exp(-2 * jnp.sum(jnp.square(sine * inverse_lengthscale)))


class Scaled(Kernel):
    """A kernel whose variance changes with the input: amplitude(a) · amplitude(b) · kernel(a, b).

    Args:
        kernel: any covariance function.
        amplitude: a function from one input ``[d]`` to a scalar, such as a ``Ramp``. It multiplies
            the function's standard deviation there.

    >>> print(f"{Scaled(SquaredExponential(), Ramp(0.25, 3.0))([7.0], [7.0]):.1f}")
    4.0
    """

    kernel: Covariance
    amplitude: Callable[[Input], Any]

    def __init__(self, kernel: Covariance, amplitude: Callable[[Input], Any]) -> None:
        self._set(kernel=as_pytree(kernel, "kernel"), amplitude=as_pytree(amplitude, "amplitude"))

    def _evaluate(self, a: Input, b: Input) -> Scalar:
        return self.amplitude(a) * self.amplitude(b) * self.kernel(a, b)


class Ramp(Pytree):
    """An amplitude for ``Scaled``, 1 + slope · max(‖x‖ − radius, 0): flat in a ball about 0.

    Args:
        slope: how fast the amplitude changes with distance outside the ball; a number.
        radius: the ball's radius; a non-negative number.

    Example::

        kernel = eu.kernels.Scaled(eu.kernels.Matern52(), eu.kernels.Ramp(slope=0.25, radius=3.0))
    """

    slope: Any
    radius: Any

    def __init__(self, slope: Numbers, radius: Numbers) -> None:
        self._set(
            slope=checks.scalar(checks.finite(slope, "slope"), "slope"),
            radius=checks.scalar(checks.between(radius, "radius", 0, math.inf), "radius"),
        )

    def __call__(self, x: Numbers) -> Scalar:
        (point,) = _inputs(x)
        excess = jnp.maximum(
            root(jnp.sum(point * point)) - jnp.asarray(self.radius, point.dtype), 0
        )
        return 1 + jnp.asarray(self.slope, point.dtype) * excess

    __repr__ = _as_call
