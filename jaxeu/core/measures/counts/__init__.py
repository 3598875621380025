"""Distributions of counts, and the sums that give their entropies and mutual information."""
