"""From utterances to shards."""
