"""Neural audio codecs behind one protocol."""
