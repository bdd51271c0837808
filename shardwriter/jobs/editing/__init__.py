"""Correcting and removing stored samples, by writing their shards again under new names."""
