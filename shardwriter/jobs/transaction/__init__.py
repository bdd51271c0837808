"""How a job changes a dataset wholly or not at all, and goes on after a stop."""
