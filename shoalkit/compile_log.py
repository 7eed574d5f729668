"""What this process has compiled: kernels write here, and the runtime reads."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

# Unpickling one of these compiles a kernel, or loads it from the cache.
recipes: list[bytes] = []
_spent: tuple[float, float | None] = 0.0, None  # seconds so far, and when the current kernel began


def work_clock() -> float:
    """Seconds on a clock that stops during compiling, so that this does not look like slow work."""
    seconds, since = _spent
    return (since or time.perf_counter()) - seconds


@contextmanager
def compiling(recipe: bytes) -> Iterator[None]:
    """Stop `work_clock` meanwhile, and record the recipe. The caller holds the compiler's lock."""
    global _spent
    _spent = seconds, since = _spent[0], time.perf_counter()
    try:
        yield
    finally:
        _spent = seconds + time.perf_counter() - since, None
    recipes.append(recipe)
