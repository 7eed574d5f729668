"""SLURM, PBS and local set-ups as dask-jobqueue YAML, and starting them."""

from shoalkit.cluster_configs.start import open_cluster
from shoalkit.waiting import guard

__all__ = ["guard", "open_cluster"]
