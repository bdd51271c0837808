"""Changes to a sample's audio that the plan draws."""
