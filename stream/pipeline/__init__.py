"""From the plan to batches in the trainer's hands."""
