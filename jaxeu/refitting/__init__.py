"""Refits a user's own model, as an experiment on the driver."""
