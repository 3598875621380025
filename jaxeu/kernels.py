"""Covariance functions. Any callable from two inputs ``[d]`` to a scalar also serves."""

from jaxeu.core.beliefs.gp.kernels import (
    Constant,
    Linear,
    Matern32,
    Matern52,
    Periodic,
    Ramp,
    Scaled,
    SquaredExponential,
)

__all__ = [
    "Constant",
    "Linear",
    "Matern32",
    "Matern52",
    "Periodic",
    "Ramp",
    "Scaled",
    "SquaredExponential",
]
