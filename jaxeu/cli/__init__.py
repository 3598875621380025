"""Internal: arguments, progress bars and exit codes."""
