"""SLURM, PBS and local set-ups as dask-jobqueue YAML, and starting them."""

from shoalkit.cluster_configs.start import open_cluster

__all__ = ["open_cluster"]
