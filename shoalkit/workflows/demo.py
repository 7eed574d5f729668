"""Generated data in the shape of HIGGS, for the demo and the benchmarks."""

import numpy as np

GROUPS = 24
STEP = 16_384  # rows drawn at a time, so that temporaries stay in the cache


def mixture(n: int, d: int, seed: int = 0) -> np.ndarray:
    """Rows from 24 overlapping groups with unit noise; every third column is skewed."""
    rng = np.random.default_rng(seed)
    centers = rng.normal(0, 0.6, (GROUPS, d)).astype(np.float32)
    out = np.empty((n, d), np.float32)
    for start in range(0, n, STEP):
        rows = out[start : start + STEP]
        rng.standard_normal(dtype=np.float32, out=rows)
        rows += centers[rng.integers(GROUPS, size=len(rows))]
        rows[:, ::3] = np.exp(rows[:, ::3] / 2)
    return out
