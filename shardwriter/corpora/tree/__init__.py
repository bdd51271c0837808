"""A corpus's files and folders."""
