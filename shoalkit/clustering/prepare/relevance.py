"""Which columns carry groups, judged without clustering.

Groups make columns depend on each other, or give one column several modes. A noise column does
neither, whatever its shape. Each test has a known distribution on noise, and gives an *effect*:
about the share of the column's variance that the structure explains.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from scipy.special import chdtrc, expit, fdtrc, logit

from shoalkit.clustering.base.center_fit import CenterFit
from shoalkit.clustering.base.streams import stream
from shoalkit.resources import single_threaded_blas, thread_count

# All of these are empirical. `python -m benchmarks fuzzy --only weights` measures their effect.
# The family-wise error rate of each kind of test: the chance that it passes any noise column.
DEPENDENCE_ALPHA = 0.002
MODE_ALPHA = 0.01  # higher, because `valley_chances` overestimates its p-value
MIN_ROWS = 20  # with fewer rows, every column gets weight 1
MAX_BATCH_COLUMNS = 512  # columns are tested in pairs within batches, at quadratic cost
COSINE_ORDERS = (3, 8)  # the cosine terms in a coarse and in a fine test of dependence
MAX_FINE_WORK = 2**29  # rows times pairs of columns; the fine test costs 7 times the coarse
FOLDS, EM_STEPS = 6, 20  # for `_component_test` and `_posterior`
MAX_EFFECT = 0.2  # effects are capped, so that two near copies do not outweigh other columns
FULL_WEIGHT_RATIO = 0.5  # a column gets weight 1 from this multiple of the median effect
MIN_WEIGHT = 0.05  # lower weights become 0
MIN_PEAK_RATIO = 1.25  # two modes count if the lower is this many times as dense as the valley
MODE_COLUMNS = 32  # tested for modes at once, so that their arrays stay in the cache
CORESET_CLUSTERS = 32  # the k for which the coreset of the test for modes is built


def relevance(rows: np.ndarray, columns: np.ndarray, fit: CenterFit) -> np.ndarray:
    """Weights from 0 to 1 for the fit's `columns`, of which `rows` is a uniform sample.

    All are 1 if none stands out.
    """
    (n, d), rng = rows.shape, stream(fit.seed, "relevance")
    if n < MIN_ROWS:
        return np.ones(d)
    effects, statistic, freedom = np.zeros((3, d))
    most = COSINE_ORDERS[n * d * min(d, MAX_BATCH_COLUMNS) <= MAX_FINE_WORK]
    batches = np.array_split(rng.permutation(d), -(-d // MAX_BATCH_COLUMNS))
    found = _side_by_side(partial(_dependence, most, d), rows, batches, fit)
    order = np.concatenate(batches)
    effects[order], statistic[order], freedom[order] = np.hstack(found)
    if (weak := np.flatnonzero(effects < MAX_EFFECT)).size:
        # Unlike the uniform sample, the coreset holds rare, distant groups.
        sample, places = fit.samples(CORESET_CLUSTERS).small, np.flatnonzero(columns)
        batches = np.array_split(places[weak], -(-len(weak) // MODE_COLUMNS))
        test = partial(valley_chances, weights=sample.weights)
        chances = np.concatenate(_side_by_side(test, sample.rows, batches, fit))
        effects[weak[chances < MODE_ALPHA / d]] = MAX_EFFECT
    # Each correlation counts for two columns, so the pooled statistic has half the degrees
    # of freedom.
    pooled = chdtrc(freedom.sum() / 2, statistic.sum() / 2)
    if not effects.any() and min(pooled, chdtrc(freedom, statistic).min() * d) > DEPENDENCE_ALPHA:
        return np.ones(d)
    posterior, excess = _posterior(statistic, freedom, effects > 0)
    effects = np.maximum(effects, excess / n).clip(max=MAX_EFFECT)
    # The median effect, with each column weighted by its effect times its posterior.
    order = np.argsort(effects, kind="stable")
    evidence = (effects * posterior)[order].cumsum()
    typical = effects[order[np.searchsorted(evidence, evidence[-1] / 2)]]
    weights = posterior * (effects / (FULL_WEIGHT_RATIO * typical)).clip(max=1)
    weights = (weights / weights.max()).round(2)
    return np.where(weights < MIN_WEIGHT, 0, weights)


def _side_by_side(
    test: Callable[..., np.ndarray], rows: np.ndarray, batches: list[np.ndarray], fit: CenterFit
) -> list[np.ndarray]:
    """`test(lines, rng=...)` for each batch of columns, as lines, on the fit's threads."""

    def run(batch: np.ndarray) -> np.ndarray:
        return test(rows[:, batch].T, rng=stream(fit.seed, "relevance", int(batch[0])))

    if len(batches) == 1:
        return [run(batches[0])]
    with single_threaded_blas(), ThreadPoolExecutor(thread_count(fit.n_jobs)) as pool:
        return list(pool.map(run, batches))


def _dependence(most: int, d: int, lines: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each line's effect, statistic and degrees of freedom, in a batch out of `d` columns."""
    basis, correlation = _rank_cosines(lines, most, rng)
    alpha = DEPENDENCE_ALPHA / d / max(len(lines) - 1, 1)  # Bonferroni, over pairs
    effects = _pair_effects(basis, correlation, alpha)
    return np.array([effects, *_component_test(correlation, lines.shape[1])])


def _rank_cosines(
    lines: np.ndarray, most: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal cosines of each column's ranks (d, most, n), and the rank correlations."""
    d, n = lines.shape
    turns = np.outer(np.arange(1, most + 1), np.arange(n) + 0.5) / n
    cosines = (np.sqrt(2 / n) * np.cos(np.pi * turns)).astype(np.float32)
    basis, scores = np.empty((d, most, n), np.float32), np.empty((d, n), np.float32)
    places, ranks = np.arange(n), np.empty(n, np.intp)
    for f, column in enumerate(np.ascontiguousarray(lines)):
        order = np.argsort(column)
        if (rises := np.diff(column[order]) > 0).all():
            ranks[order] = places
            scores[f] = 2 * ranks + 1
        else:
            value = np.cumsum(np.append(True, rises))  # 1 for the least, and so on
            counts = np.bincount(value)
            # Correlations use mid-ranks: random ones would swamp a column with few values.
            scores[f, order] = (2 * counts.cumsum() - counts)[value]
            # Ties are broken at random, so that ranks are uniform, as the chi-squared null assumes.
            tied = np.flatnonzero(counts[value] > 1)
            shuffled = rng.permutation(np.sort(order[tied]))
            order[tied] = shuffled[np.argsort(column[shuffled], kind="stable")]
            ranks[order] = places
        cosines.take(ranks, axis=1, out=basis[f], mode="clip")
    scores -= n
    scores /= np.maximum(np.linalg.norm(scores, axis=1, keepdims=True), 1)
    return basis, (scores @ scores.T).astype(np.float64)


def _pair_effects(basis: np.ndarray, correlation: np.ndarray, alpha: float) -> np.ndarray:
    """Each column's strongest dependence on another, of any shape; 0 if chance explains it."""
    d, most, n = basis.shape
    flat = basis.reshape(-1, n)
    squares = np.square(flat @ flat.T).reshape(d, most, d, most)
    orders = [count for count in COSINE_ORDERS if count <= most]
    tests = {count**2: np.einsum("iajb->ij", squares[:, :count, :, :count]) for count in orders}
    effects = np.zeros(d)
    for freedom, pairs in {1: correlation**2, **tests}.items():
        strongest = (pairs * (1 - np.eye(d))).max(axis=1)
        significant = chdtrc(freedom, strongest * (n - 1)) * (len(tests) + 1) < alpha
        effects = np.maximum(effects, significant * (strongest - freedom / n))
    return effects


def _component_test(correlation: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Regress each column on the leading principal components of the columns in other folds.

    This finds groups that are spread thinly over many columns. Gives a statistic that is
    chi-squared for noise, and its degrees of freedom.
    """
    d = len(correlation)
    statistic, freedom = np.zeros(d), np.ones(d)
    for fold in range(min(FOLDS, d)):
        held = np.arange(d) % FOLDS == fold
        spread, axes = np.linalg.eigh(correlation[~held][:, ~held])
        edge = (1 + np.sqrt(len(spread) / n)) ** 2  # the Marchenko-Pastur bound for noise
        real = spread >= np.clip(spread[-1], 0.5, edge)
        loadings = correlation[held][:, ~held] @ axes[:, real]
        statistic[held], freedom[held] = (n - 1) * loadings**2 @ (1 / spread[real]), real.sum() or 1
    return statistic, freedom


def _posterior(
    statistic: np.ndarray, freedom: np.ndarray, significant: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The chance that each column is informative, and its statistic's excess if it is.

    Informative columns inflate the statistic by a common factor. That factor and their share are
    fitted to all columns by EM (empirical Bayes), so a weak column counts if many are like it.
    """
    posterior = np.where(significant, 1.0, 0.5)
    for _ in range(EM_STEPS):
        share = (posterior.sum() + 0.5) / (len(posterior) + 1)
        factor = max(posterior @ statistic / (posterior @ freedom), 1.01)
        odds = logit(share) + (statistic * (1 - 1 / factor) - freedom * np.log(factor)) / 2
        posterior = np.where(significant, 1.0, expit(odds))
    kept = 1 - 1 / factor
    return posterior, kept * (kept * statistic + freedom)


def valley_chances(values: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each line of `values`, an approximate p-value for one mode, from its deepest valley."""
    values = np.array(values, np.float64, order="C")
    steps = np.diff(np.sort(values))
    least = steps.min(axis=1, where=steps > 0, initial=np.inf)
    varies = least < np.inf
    # Rounded values are spread over their step, or each would be a mode.
    rounded = varies & ~steps.all(axis=1)
    values[rounded] += rng.random(values[rounded].shape) * least[rounded, None]
    order, weights = np.argsort(values), weights / weights.max()
    values, mass, n = np.sort(values), weights[order].cumsum(axis=1), len(weights)
    efficiency, chances, size = (
        weights.sum() ** 2 / np.square(weights).sum() / n,
        np.ones(len(mass)),
        4,
    )
    while 4 * size <= n:
        # The density in half-overlapping windows of `size` rows, from the first row to the last.
        ends = np.linspace(0, n - 1, 2 * (n - 1) // size + 1).round().astype(np.intp)
        at, below = values.take(ends, axis=1), mass.take(ends, axis=1)
        density = (below[:, 2:] - below[:, :-2]) / np.maximum(at[:, 2:] - at[:, :-2], 1e-300)
        density += 1e-300
        left = np.maximum.accumulate(density, axis=1)
        right = np.maximum.accumulate(density[:, ::-1], axis=1)[:, ::-1]
        depth, freedom = (np.minimum(left, right) / density).max(axis=1), 2 * size * efficiency
        chance = fdtrc(freedom, freedom, depth) * (n / size) ** 2
        np.minimum(chances, chance, out=chances, where=varies & (depth > MIN_PEAK_RATIO))
        size *= 2
    return chances
