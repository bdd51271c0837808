"""Models and measures that listen to waves. They know nothing of datasets."""
