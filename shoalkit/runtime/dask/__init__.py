"""Passes on Dask workers."""
