"""What is particular to a linear head on features: its default prior, and its large forms."""
