"""Stored arrays and grids, opened lazily."""
