"""The problems of Young (2026): models that can also draw their own training data."""

from jaxeu.core.paper.gp_problems import amplitude, lengthscale, output_scale, two_sided
from jaxeu.core.paper.two_region import two_region

__all__ = ["amplitude", "lengthscale", "output_scale", "two_region", "two_sided"]
