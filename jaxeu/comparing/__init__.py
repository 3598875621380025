"""Methods compared over seeds: estimates, paired differences and ranks."""
