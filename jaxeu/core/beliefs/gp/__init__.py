"""Mixtures of Gaussian processes. Start at ``mixture``, the public class."""
