"""A trained network as a ``GLM``: the linearised Laplace approximation."""
