"""Fuzzy c-means, seeded by harmony search."""
