"""Reading corpora as utterances."""
