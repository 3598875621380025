"""What to observe next, for any belief: ``choose`` and ``trichotomy``."""
