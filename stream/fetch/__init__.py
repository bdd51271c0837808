"""Reading byte ranges of datasets, and the cache of them."""
