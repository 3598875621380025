"""Beliefs over finitely many hypotheses. Start at ``model``, the public class."""
