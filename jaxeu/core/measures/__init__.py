"""Probability distributions over a label, and the information measures computed from them."""
