"""The layouts that `export` writes."""
