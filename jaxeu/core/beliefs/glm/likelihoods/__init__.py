"""How labels depend on a model's outputs, and what follows when those are Gaussian."""
