"""Tables of any kind, as records with known columns."""
