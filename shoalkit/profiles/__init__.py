"""The ranks of a parallel run, grouped by their bottlenecks."""
