"""What makes phonemes, and what keeps a column of them to one convention and one table of ids."""
