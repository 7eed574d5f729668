"""Which columns carry groups, judged without clustering.

Groups make columns depend on each other, or give one column several modes. A noise column does
neither, whatever its shape. Each test has a known distribution on noise, and gives an *effect*:
about the share of the column's variance that the structure explains.
"""

from typing import Any

import numpy as np
from scipy.special import chdtrc, fdtrc

from shoalkit.clustering.job import Job
from shoalkit.clustering.streams import stream

ALPHA = 0.002  # the chance that one kind of test takes any noise column for informative
FEWEST_ROWS = 20
PANEL = 512  # columns that are compared with each other
WAVES = (1, 3, 8)  # cosines of the ranks, in tests of ever finer dependence
FOLDS = 4
AMPLE = 0.2  # an effect that earns full weight, however strong other columns are
FAINT = 0.03  # lower weights are 0
VALLEY = 1.25  # the least ratio of the density on both sides to that between them
ROUGH_CLUSTERS = 32


def relevance(rows: np.ndarray, columns: np.ndarray, job: Job) -> np.ndarray:
    """Weights from 0 to 1 for the job's `columns`, of which `rows` is a uniform sample.

    All are 1 if none stands out.
    """
    (n, d), rng = rows.shape, stream(job.seed, "relevance")
    if n < FEWEST_ROWS:
        return np.ones(d)
    effects = np.zeros(d)
    for panel in np.array_split(rng.permutation(d), -(-d // PANEL)):
        effects[panel] = dependence(rows[:, panel], ALPHA / d, rng)
    if (doubtful := np.flatnonzero(effects < AMPLE)).size:
        # Unlike the uniform sample, this one holds rare, distant groups.
        sample, places = job.samples(ROUGH_CLUSTERS).small, np.flatnonzero(columns)
        for f in doubtful:
            if valley_chance(sample.rows[:, places[f]], sample.weights, rng) < ALPHA / d:
                effects[f] = AMPLE
    if not effects.any():
        return np.ones(d)
    # Full weight goes to the columns that hold the upper half of all the evidence.
    ordered = np.sort(effects.clip(max=AMPLE))
    typical = ordered[np.searchsorted(ordered.cumsum(), ordered.sum() / 2)]
    weights = (effects / typical).clip(max=1).round(2)
    return np.where(weights < FAINT, 0, weights)


def dependence(rows: np.ndarray, alpha: float, rng: np.random.Generator) -> np.ndarray:
    """Each column's effect of depending on the others; 0 where chance would explain it."""
    n, d = rows.shape
    # Ties are broken at random, so that every column's ranks are even and noise stays noise.
    waves = np.sqrt(2 / n) * np.cos(
        np.pi / n * np.outer(np.arange(1, max(WAVES) + 1), np.arange(n) + 0.5)
    ).astype(np.float32)
    basis = np.empty((d, len(waves), n), np.float32)
    for f in range(d):
        shuffled = rng.permutation(n)
        basis[f][:, shuffled[np.argsort(rows[shuffled, f])]] = waves
    basis = basis.reshape(-1, n)
    products = (basis @ basis.T).reshape(d, len(waves), d, len(waves))
    products[np.arange(d), :, np.arange(d)] = 0

    effects = np.zeros(d)
    for count in (count for count in WAVES if count**2 <= n):
        strongest = np.square(products[:, :count, :, :count]).sum(axis=(1, 3)).max(axis=1)
        chance = chdtrc(count**2, strongest * (n - 1.0)) * (d - 1) * len(WAVES)
        effects = np.maximum(effects, (chance < alpha) * (strongest - count**2 / n))
    return np.maximum(effects, _shared(products[:, 0, :, 0] + np.eye(d), n, effects > 0, alpha))


def _shared(correlation: np.ndarray, n: int, clear: np.ndarray, alpha: float) -> np.ndarray:
    """Effects of following the other columns' principal components, which pool weak columns."""
    d = len(correlation)
    statistic, freedom = np.zeros(d), np.zeros(d)
    for fold in range(min(FOLDS, d)):
        held = np.arange(d) % FOLDS == fold
        spread, axes = np.linalg.eigh(correlation[~held][:, ~held])
        real = spread > (1 + np.sqrt(len(spread) / n)) ** 2  # where noise's spectrum ends
        loadings = correlation[held][:, ~held] @ axes[:, real]
        statistic[held], freedom[held] = (n - 1) * loadings**2 @ (1 / spread[real]), real.sum()
    excess = (statistic - freedom).clip(min=-freedom)
    clear = clear | ((freedom > 0) & (chdtrc(freedom.clip(1), statistic) < alpha))
    # Columns too weak to tell apart one by one may still be evident together. Each then gets the
    # common effect, and as much of its own as their spread beyond chance warrants.
    rest, pooled = excess[~clear], freedom[~clear].sum()
    excess[~clear] = 0
    if pooled and chdtrc(pooled / 2, statistic[~clear].sum() / 2) < ALPHA:
        noise = 2 * pooled / len(rest) + 4 * rest.mean()
        excess[~clear] = rest.mean() + (rest - rest.mean()) * (1 - noise / max(rest.var(), noise))
    return excess.clip(min=0) / n


def valley_chance(values: Any, weights: np.ndarray, rng: np.random.Generator) -> float:
    """About the chance that a column with one mode shows as deep a valley in its density."""
    values = values.astype(np.float64)
    steps = np.diff(np.sort(values))
    if not steps.any():
        return 1.0
    if not steps.all():  # rounded values are spread over their step, lest each be a mode
        values += rng.random(len(values)) * steps[steps > 0].min()
    order = np.argsort(values)
    values, weights = values[order], weights[order] / weights.max()
    n, mass = len(values), weights.cumsum()
    worth, chance, size = mass[-1] ** 2 / (weights @ weights) / n, 1.0, 4
    while 4 * size <= n:
        # The density in half-overlapping windows of `size` rows, from the first row to the last.
        ends = np.linspace(0, n - 1, 2 * (n - 1) // size + 1).round().astype(np.intp)
        widths = np.maximum(values[ends[2:]] - values[ends[:-2]], 1e-300)
        density = (mass[ends[2:]] - mass[ends[:-2]]) / widths + 1e-300
        left, right = np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1]
        if (depth := (np.minimum(left, right) / density).max()) > VALLEY:
            freedom = 2 * size * worth
            chance = min(chance, fdtrc(freedom, freedom, depth) * (n / size) ** 2)
        size *= 2
    return float(chance)
