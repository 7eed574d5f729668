"""Feature weights: the `w` in the squared distance `sum(w * (x - c)**2)`."""

from functools import partial
from typing import Any

import numpy as np
from scipy.special import stdtrit

from shoalkit.clustering.base.center_fit import CenterFit
from shoalkit.clustering.prepare.relevance import relevance
from shoalkit.errors import InputError
from shoalkit.progress import stage
from shoalkit.runtime.data.rows import Layout

RULES = ("auto", "esd")
ESD_ALPHA = 0.05  # the usual significance level of Rosner's test
MAX_OUTLIER_SHARE = 0.2  # of a column; the test needs an upper bound, and this one is generous


def check_weights(given: Any, layout: Layout, n_features: int) -> Any:
    """A rule's name, or a weight for each column. A mapping leaves unnamed columns at 1."""
    refusal = partial(InputError, setting="feature_weights")
    if isinstance(given, str) and given in RULES:
        return given
    if given is None:
        return np.ones(n_features)
    if hasattr(given, "keys") and all(isinstance(name, str) for name in list(given.keys())):
        if absent := [
            name for name in list(given.keys()) if name not in (layout.features.names or ())
        ]:
            raise refusal(f"feature_weights names columns that the data lacks: {absent}")
        given = [given.get(name, 1) for name in layout.features.names or range(n_features)]
    try:
        weights = np.array(given, np.float64)
    except TypeError, ValueError:
        choices = "'auto', 'esd', None or a number for each column"
        raise refusal(f"feature_weights must be {choices}, not {given!r}") from None
    if weights.shape != (n_features,):
        raise refusal(
            f"feature_weights has the shape {weights.shape}, but there are {n_features} columns"
        )
    if not (valid := np.isfinite(weights) & (weights >= 0)).all():
        at = int(valid.argmin())
        raise refusal(
            f"the feature weight of {layout.column(at)} is {weights[at]}; "
            "weights must be finite and not negative"
        )
    if not weights.any():
        raise refusal("feature_weights are all 0, which leaves nothing to cluster by")
    return weights


def find_weights(rule: Any, fit: CenterFit) -> np.ndarray:
    """The weights for a checked setting, from a fit whose frame has none yet."""
    varies, rows = fit.stats.variance > 0, fit.stats.sample
    if not isinstance(rule, str):
        return rule * varies
    weights = varies.astype(np.float64)
    if varies.sum() > (rule == "auto"):
        with stage("Weighing columns"):
            rows = rows if varies.all() else rows[:, varies]
            if rule == "esd":
                weights[varies] = 1 - esd_outliers(rows.astype(np.float64)) / len(rows)
            else:
                weights[varies] = relevance(rows, varies, fit)
    return weights


def esd_statistics(rows: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Rosner's R for up to `most` outliers in each column, and their critical values."""
    (n, d), middle = rows.shape, len(rows) // 2
    values = np.sort(rows, axis=0)
    values -= values[middle].copy()
    # Sums run outwards from the median, so that taking an outlier away loses no precision.
    powers = np.array([values, values**2])
    outward = np.concatenate(
        [powers[:, :middle][:, ::-1].cumsum(axis=1)[:, ::-1], powers[:, middle:].cumsum(axis=1)], 1
    )
    columns, low, statistics = np.arange(d), np.zeros(d, np.intp), np.zeros((most, d))
    for i, left in enumerate(range(n, n - most, -1)):
        high = low + left - 1
        first, second = outward[:, low, columns] + outward[:, high, columns]
        below, above = first / left - values[low, columns], values[high, columns] - first / left
        spread = np.sqrt(np.maximum(second - first**2 / left, 0) / (left - 1))
        np.divide(np.maximum(below, above), spread, out=statistics[i], where=spread > 0)
        low += below > above
    sizes = n - np.arange(most)
    t = stdtrit(sizes - 2, 1 - ESD_ALPHA / (2 * sizes))
    return statistics, (sizes - 1) * t / np.sqrt((sizes - 2 + t**2) * sizes)


def esd_outliers(rows: np.ndarray) -> np.ndarray:
    """The number of outliers in each column, by the generalised ESD test."""
    statistics, critical = esd_statistics(rows, int(MAX_OUTLIER_SHARE * len(rows)))
    ranks = np.arange(1, len(critical) + 1)[:, None]
    return (ranks * (statistics > critical[:, None])).max(axis=0, initial=0)
