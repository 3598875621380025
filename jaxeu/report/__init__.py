"""Internal: figures and pages, made from results alone."""
