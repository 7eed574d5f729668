"""Whether series have more structure than one Gaussian process would give them.

White noise, random walks and one shape plus noise are all such processes, and have no groups.
"""

import numpy as np

from shoalkit.clustering.series.subclusters import products, unit

N_SURROGATES = 4
MIN_SERIES, MAX_SERIES = 5, 512  # that are compared; the cost grows with the cube
# Series are clumped if their nearest neighbours lie nearer than the surrogates' by MARGIN, plus
# SMALL_MARGIN / sqrt(n) for chance. Generated Gaussian processes stay within about half of that.
MARGIN, SMALL_MARGIN = 0.05, 0.25
MAX_GAIN = 5  # over the median, when series are rescaled; a constant one would get infinity


def clumped(series: np.ndarray, rng: np.random.Generator) -> bool:
    """Compare unit series with surrogates: random rotations that keep their mean and covariance."""
    if len(series) < MIN_SERIES:
        return False
    series = rng.permutation(series)[:MAX_SERIES]
    # Scaling to length 1 shrinks the walks that stray far, which alone makes them clump. Giving
    # all series steps of one size undoes that.
    steps = np.linalg.norm(np.diff(series), axis=1)
    restored = series / np.maximum(steps, np.median(steps) / MAX_GAIN + 1e-9)[:, None]
    mean, n = restored.mean(axis=0, dtype=np.float64), len(series)
    rotation = np.linalg.qr(rng.standard_normal((n, n)))[0]
    surrogates = [
        _log_spacing(unit(mean + (rotation * rng.choice([-1, 1], n)) @ (restored - mean)))
        for _ in range(N_SURROGATES)
    ]
    ratio = np.exp(_log_spacing(series) - np.mean(surrogates))
    return bool(ratio < 1 - MARGIN - SMALL_MARGIN / np.sqrt(n))


def _log_spacing(series: np.ndarray) -> float:
    """The mean logarithm of the distance to the nearest neighbour."""
    nearest = (products(series) - 4 * np.eye(len(series))).max(axis=1)
    return float(np.log(np.maximum(2 - 2 * nearest, 1e-6)).mean() / 2)
