"""Passes on the threads of one process."""
