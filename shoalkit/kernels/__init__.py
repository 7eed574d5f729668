"""Compiled loops over bare arrays. All are serial and release the GIL."""
