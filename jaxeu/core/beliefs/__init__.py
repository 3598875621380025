"""Beliefs: what is known about a latent, and so about the label at any input."""
