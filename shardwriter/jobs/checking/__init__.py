"""The steps of `shardwriter check`."""
