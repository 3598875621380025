"""A Gaussian belief over the weights of a model that is linear in them."""
