"""From a fitted model and further data to the error to expect, with a range."""
