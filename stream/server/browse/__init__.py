"""What the page asks for: totals, search, samples, their sounds, and steps."""
