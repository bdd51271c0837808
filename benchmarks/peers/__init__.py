"""Other loaders, each set up to make our batches as fast as its documentation allows."""
