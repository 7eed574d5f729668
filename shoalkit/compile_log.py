"""What this process has compiled. The kernels write here and the runtime reads, as neither
imports the other."""

# Pickled calls, each of which compiles one kernel or loads it from the cache.
recipes: list[bytes] = []
seconds = 0.0  # spent on that so far
