"""Laws over a label, and the information measures that are computed from laws alone."""
