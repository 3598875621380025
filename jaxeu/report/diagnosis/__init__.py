"""A diagnosis in words and pictures: the printed summary, and the saved report."""
