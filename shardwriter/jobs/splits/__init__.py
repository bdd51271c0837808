"""Keeping splits apart."""
