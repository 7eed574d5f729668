"""Web services grouped by their request curves, and placed on servers."""
