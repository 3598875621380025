"""Internal: one experiment a file, with the runs and claims that reproduce the paper."""
