"""Internal: whatever trains a network."""
