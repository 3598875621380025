"""The test problems of Young (2026): Bayesian models that can also draw their own training data.

``two_region`` has a hidden bit and binary labels. The other four are mixtures of Gaussian process
priors, which differ in whether ordinary training data can tell their components apart.
"""

from jaxeu.core.paper.gp_problems import amplitude, lengthscale, output_scale, two_sided
from jaxeu.core.paper.two_region import two_region

__all__ = ["amplitude", "lengthscale", "output_scale", "two_region", "two_sided"]
