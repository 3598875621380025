"""From data to a belief, or to a fitted curve. This is host code, and cannot be traced."""
