"""From text to phoneme symbols."""
