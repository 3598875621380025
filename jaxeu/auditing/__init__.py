"""A user's estimator, scored against the exact epistemic term."""
