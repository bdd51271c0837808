"""Datasets, a recipe and options, and where a run on them stands."""
