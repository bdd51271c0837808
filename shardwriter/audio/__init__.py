"""Decoding, resampling and stretching, on mono float32 numpy arrays."""
