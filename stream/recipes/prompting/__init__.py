"""Choosing a prompt for a sample."""
