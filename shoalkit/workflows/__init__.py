"""Whole jobs: open, fit, score, write, summarise."""
