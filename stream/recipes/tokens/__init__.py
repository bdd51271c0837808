"""What the recipes share whose items are one sequence of text and codes."""
