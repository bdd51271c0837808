"""The `shardwriter` command."""
