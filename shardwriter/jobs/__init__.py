"""The jobs that write datasets."""
