"""SLURM, PBS and local set-ups as dask-jobqueue YAML, and starting them."""

from shoalkit.waiting import guard

__all__ = ["guard"]
