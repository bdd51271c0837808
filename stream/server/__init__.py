"""`shardstream serve`: ready batches, the dataset's files, and a page to see and hear them. See docs/server.md."""
