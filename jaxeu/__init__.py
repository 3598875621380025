"""Exact predictive uncertainty in JAX.

The names in ``__init__.pyi`` are the public interface, and each is imported on first use.
``kernels``, ``problems`` and ``curiosity`` list theirs in ``__all__``. All else is internal.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
