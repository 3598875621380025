"""What every calculation stands on: checks, pytrees, careful arithmetic and block sizes."""
