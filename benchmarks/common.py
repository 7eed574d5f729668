"""Data, timing and printing that the benchmarks share."""

import time
from pathlib import Path

import numpy as np

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
STEP = 250_000


def _generate(n, d, dtype, draw):
    out = np.empty((n, d), dtype)
    for start in range(0, n, STEP):
        out[start : start + STEP] = draw(min(STEP, n - start))
    return out


def mixture(n, d, dtype=np.float32, seed=0):
    """Stand-in: 24 overlapping groups, with every third column skewed."""
    from shoalkit.workflows.demo import mixture

    return mixture(n, d, seed=seed).astype(dtype, copy=False)


def resampled_higgs(n, d, dtype=np.float32, seed=0):
    """Stand-in: real HIGGS rows drawn with replacement, plus noise."""
    rows = np.loadtxt(SHARED_DATA / "physics" / "higgs_sample.csv.gz", delimiter=",")[:, 1 : d + 1]
    rows, rng = rows.astype(np.float32), np.random.default_rng(seed)
    spread = 0.3 * rows.std(axis=0)

    def draw(m):
        noise = rng.standard_normal((m, d), np.float32)
        return rows[rng.integers(len(rows), size=m)] + spread * noise

    return _generate(n, d, dtype, draw)


def uniform(n, d, dtype=np.float32, seed=0):
    """No clusters at all: the worst case for bounds."""
    rng = np.random.default_rng(seed)
    return _generate(n, d, dtype, lambda m: rng.random((m, d), dtype))


def objective(X, centers):
    """The sum of squares, recomputed in float64 with NumPy alone."""
    centers, total = np.asarray(centers, np.float64), 0.0
    for start in range(0, len(X), 8192):
        rows = np.asarray(X[start : start + 8192], np.float64)
        nearest = ((centers**2).sum(axis=1) - 2 * rows @ centers.T).argmin(axis=1)
        total += ((rows - centers[nearest]) ** 2).sum()
    return total


def timed(call, repeats=1, enough=1.0):
    """The best time of up to `repeats` calls (fewer after `enough` seconds), and a result."""
    times = []
    while len(times) < repeats and sum(times) < enough:
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
    return min(times), result


def row(*cells):
    """Print one line of a Markdown table as soon as it is known."""
    texts = [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells]
    print("| " + " | ".join(texts) + " |", flush=True)


def header(title, *cells):
    print(f"\n{title}\n")
    row(*cells)
    row(*["---"] * len(cells))
