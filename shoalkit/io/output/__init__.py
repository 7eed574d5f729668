"""Stores and tables of labels, written so that a killed run harms nothing."""
