"""How finely to cut a sample: the likelihood of its partitions."""

import numpy as np

from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.selection.pieces import pieces_of

# The values are empirical, checked on the labelled sets of `python -m benchmarks auto_k`.
MIN_ROWS_PER_AXIS = 8  # with fewer rows, only spherical covariances are fitted
# Cutting uniform data into k equal parts raises the log-likelihood by log(k) a row, and the
# labels' entropy by log(k) too. Weighting the entropy above 1 breaks that tie towards fewer parts.
ENTROPY_WEIGHT = 1.05
# Times the mean variance, added to the diagonal. A column that is constant within clusters would
# otherwise give an infinite likelihood.
COVARIANCE_FLOOR = 1e-4


class Likelihood:
    """The integrated completed likelihood (ICL) of partitions, divided by the number of rows.

    Each cluster is a normal distribution. The best of three covariance models counts: spherical,
    tied or full. Higher is better. The sample must be in its principal components.
    """

    def __init__(self, sample: Sample) -> None:
        # Unequal weights leave fewer rows' worth of evidence: Kish's effective sample size.
        self._sample, self._rows_per_weight = (
            sample,
            sample.weights.sum() / (sample.weights @ sample.weights),
        )
        self._tiny = 1e-24 * sample.rows[:, 0].var(dtype=float) + 1e-300

    def __call__(self, labels: np.ndarray) -> float:
        pieces = pieces_of(self._sample, labels)
        mass = np.array([piece.weights.sum() for piece in pieces]) * self._rows_per_weight
        scatter = np.array([piece.scatter for piece in pieces]) * self._rows_per_weight
        n, d = mass.sum(), scatter.shape[1]
        k, count = len(mass), np.maximum(mass, 1)
        pooled = scatter.sum(axis=0) / max(n - k, 1)
        typical = np.trace(pooled) / d + self._tiny
        pooled += np.eye(d) * typical * COVARIANCE_FLOOR
        # Shrink towards the pooled covariance, so that a small cluster's is not singular.
        sizes = (np.trace(scatter, axis1=1, axis2=2) / d + typical) / count
        models = [(mass @ np.log(sizes) * d, k)]
        if n - k >= MIN_ROWS_PER_AXIS * d:
            shapes = (scatter + (d + 2) * pooled) / (count + d + 1)[:, None, None]
            models.append((n * np.linalg.slogdet(pooled)[1], d * (d + 1) / 2))
            models.append((mass @ np.linalg.slogdet(shapes)[1], k * d * (d + 1) / 2))
        lengths = [volume + np.log(n) * (shape + k * (d + 1)) for volume, shape in models]
        return float((ENTROPY_WEIGHT * mass @ np.log(mass / n) - min(lengths) / 2) / n)
