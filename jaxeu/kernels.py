"""Covariance functions. Any callable from two inputs ``[d]`` to a scalar also serves."""

from jaxeu.core.beliefs.gp.kernels import (
    Linear,
    Matern32,
    Matern52,
    Periodic,
    Ramp,
    Scaled,
    SquaredExponential,
)

__all__ = ["Linear", "Matern32", "Matern52", "Periodic", "Ramp", "Scaled", "SquaredExponential"]
