"""Measurements. docs/performance.md gives their results."""
