"""Row blocks on threads or on Dask workers. Knows no algorithm."""
