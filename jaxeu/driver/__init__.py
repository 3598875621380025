"""Internal: maps an experiment over seeds, replicates and devices."""
