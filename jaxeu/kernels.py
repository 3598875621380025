"""Covariance functions for ``GPMixture`` (Rasmussen and Williams, 2006, chapter 4).

A kernel is called on two single inputs ``[d]``, and returns their covariance. Kernels can be added
to, or multiplied by, each other and non-negative numbers. Any other callable from two inputs to a
scalar also serves as a kernel.
"""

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
