"""Checks that download gigabytes. pytest collects one only when it is named, as `make check-image` does."""
