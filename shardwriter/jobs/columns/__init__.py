"""A file for each kind of column."""
