"""Internal: the mathematics, as pure functions on pytrees."""
