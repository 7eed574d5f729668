"""From the user's containers to row blocks."""
