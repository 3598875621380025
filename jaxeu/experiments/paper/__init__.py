"""The experiments that ``jaxeu reproduce`` runs, each with the claims that it checks."""
