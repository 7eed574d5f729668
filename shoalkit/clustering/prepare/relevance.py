"""Which columns carry groups, judged without clustering.

Groups make columns depend on each other, or give one column several modes. A noise column does
neither, whatever its shape. Each test has a known distribution on noise, and gives an *effect*:
about the share of the column's variance that the structure explains.
"""

import numpy as np
from scipy.special import chdtrc, expit, fdtrc, logit

from shoalkit.clustering.base.fit import Job
from shoalkit.clustering.base.streams import stream

ALPHA = 0.002  # the chance that one kind of test takes any noise column for informative
MODE_ALPHA = 0.01  # `valley_chance` errs on the high side by more than this allows for
FEWEST_ROWS = 20
PANEL = 512  # columns that are compared with each other
WAVES = (3, 8)  # cosines of the ranks, in tests of ever finer dependence
FOLDS, EM_STEPS = 6, 20
AMPLE = 0.2  # larger effects count as this, so that near copies do not outweigh other columns
ENOUGH = 0.5  # of the typical effect, for full weight
FAINT = 0.05  # lower weights are 0
VALLEY = 1.25  # the least ratio of the density on both sides to that between them
ROUGH_CLUSTERS = 32


def relevance(rows: np.ndarray, columns: np.ndarray, job: Job) -> np.ndarray:
    """Weights from 0 to 1 for the job's `columns`, of which `rows` is a uniform sample.

    All are 1 if none stands out.
    """
    (n, d), rng = rows.shape, stream(job.seed, "relevance")
    if n < FEWEST_ROWS:
        return np.ones(d)
    effects, statistic, freedom = np.zeros((3, d))
    for panel in np.array_split(rng.permutation(d), -(-d // PANEL)):
        waves, correlation = _rank_waves(rows[:, panel], rng)
        effects[panel] = _pair_effects(waves, correlation, ALPHA / d / max(len(panel) - 1, 1))
        statistic[panel], freedom[panel] = _component_test(correlation, n)
    if (doubtful := np.flatnonzero(effects < AMPLE)).size:
        # Unlike the uniform sample, this one holds rare, distant groups.
        sample, places = job.samples(ROUGH_CLUSTERS).small, np.flatnonzero(columns)
        for f in doubtful:
            if valley_chance(sample.rows[:, places[f]], sample.weights, rng) < MODE_ALPHA / d:
                effects[f] = AMPLE
    # Each correlation counts for two columns, so the pooled statistic has half the freedom.
    pooled = chdtrc(freedom.sum() / 2, statistic.sum() / 2)
    if not effects.any() and min(pooled, chdtrc(freedom, statistic).min() * d) > ALPHA:
        return np.ones(d)
    belief, excess = _posterior(statistic, freedom, effects > 0)
    effects = np.maximum(effects, excess / n).clip(max=AMPLE)
    # The typical effect is that of the columns which hold the upper half of all the evidence.
    order = np.argsort(effects)
    evidence = (effects * belief)[order].cumsum()
    typical = effects[order[np.searchsorted(evidence, evidence[-1] / 2)]]
    weights = belief * (effects / (ENOUGH * typical)).clip(max=1)
    weights = (weights / weights.max()).round(2)
    return np.where(weights < FAINT, 0, weights)


def _rank_waves(rows: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal cosines of each column's ranks (d, waves, n), and the rank correlations."""
    n, d = rows.shape
    turns = np.outer(np.arange(1, max(WAVES) + 1), np.arange(n) + 0.5) / n
    cosines = (np.sqrt(2 / n) * np.cos(np.pi * turns)).astype(np.float32)
    waves, scores = np.empty((d, len(cosines), n), np.float32), np.empty((d, n))
    shuffled = rng.permuted(np.tile(np.arange(n), (d, 1)), axis=1)
    for f, column in enumerate(rows.T):
        # Ties are broken at random, so that every column's ranks are even and noise stays noise.
        order = shuffled[f, np.argsort(column[shuffled[f]], kind="stable")]
        waves[f][:, order] = cosines
        # For correlations they share a rank, lest a column of few values be mostly chance.
        ordered = column[order]
        scores[f, order] = ordered.searchsorted(ordered) + ordered.searchsorted(ordered, "right")
    scores -= n
    scores /= np.maximum(np.linalg.norm(scores, axis=1, keepdims=True), 1)
    return waves, scores @ scores.T


def _pair_effects(waves: np.ndarray, correlation: np.ndarray, alpha: float) -> np.ndarray:
    """Each column's strongest dependence on another, of any shape; 0 if chance explains it."""
    d, most, n = waves.shape
    flat = waves.reshape(-1, n)
    squares = np.square(flat @ flat.T).reshape(d, most, d, most)
    tests = {count**2: squares[:, :count, :, :count].sum(axis=(1, 3)) for count in WAVES}
    effects = np.zeros(d)
    for freedom, pairs in {1: correlation**2, **tests}.items():
        strongest = (pairs * (1 - np.eye(d))).max(axis=1)
        clear = chdtrc(freedom, strongest * (n - 1)) * (len(tests) + 1) < alpha
        effects = np.maximum(effects, clear * (strongest - freedom / n))
    return effects


def _component_test(correlation: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """How closely each column follows the principal components of others, which pool weak columns.

    Gives a statistic that is chi-squared for noise, and its degrees of freedom.
    """
    d = len(correlation)
    statistic, freedom = np.zeros(d), np.ones(d)
    for fold in range(min(FOLDS, d)):
        held = np.arange(d) % FOLDS == fold
        spread, axes = np.linalg.eigh(correlation[~held][:, ~held])
        edge = (1 + np.sqrt(len(spread) / n)) ** 2  # where the spectrum of noise ends
        real = spread >= np.clip(spread[-1], 0.5, edge)
        loadings = correlation[held][:, ~held] @ axes[:, real]
        statistic[held], freedom[held] = (n - 1) * loadings**2 @ (1 / spread[real]), real.sum() or 1
    return statistic, freedom


def _posterior(
    statistic: np.ndarray, freedom: np.ndarray, clear: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The chance that each column is informative, and its statistic's excess if it is.

    Informative columns inflate the statistic by a common factor. That factor and their share are
    fitted to all columns, so that a faint one is believed in the company of many like it.
    """
    belief = np.where(clear, 1.0, 0.5)
    for _ in range(EM_STEPS):
        share = (belief.sum() + 0.5) / (len(belief) + 1)
        factor = max(belief @ statistic / (belief @ freedom), 1.01)
        odds = logit(share) + (statistic * (1 - 1 / factor) - freedom * np.log(factor)) / 2
        belief = np.where(clear, 1.0, expit(odds))
    kept = 1 - 1 / factor
    return belief, kept * (kept * statistic + freedom)


def valley_chance(values: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> float:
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
