"""Text: reading it, and turning it into phoneme symbols."""
