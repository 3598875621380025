"""Internal: from a table of measurements to a verdict on what to collect."""
