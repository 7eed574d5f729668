"""Incremental clustering of time series: compress into subclusters, then cluster those."""
