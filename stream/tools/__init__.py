"""Looking at a run without training on it."""
