"""The problems, closed forms and hypothesis test of Young (2026)."""
